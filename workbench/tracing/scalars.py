"""Integer and boolean arithmetic on sizes, as ops of the torch dialect."""

import functools
from collections.abc import Callable, Mapping

import sympy
from torch_mlir import ir

from workbench.common.build import BOOL, INT, boolean, create, integer
from workbench.errors import Refusal


def size(tensor: ir.Value, dim: int) -> ir.Value:
    return create("torch.aten.size.int", INT, tensor, integer(dim))


def require(condition: ir.Value, message: str) -> None:
    attributes = {"message": ir.StringAttr.get(message)}
    ir.Operation.create("torch.runtime.assert", [], [condition], attributes)


def _fold(name: str, result: str) -> Callable[..., ir.Value]:
    return lambda *values: functools.reduce(
        lambda a, b: create(f"torch.{name}", result, a, b), values
    )


def as_integer(value: ir.Value) -> ir.Value:
    if str(value.type) not in (INT, BOOL):
        raise _cannot_check("a floating-point number")
    return value if str(value.type) == INT else create("torch.aten.Int.bool", INT, value)


def _cannot_check(what: str) -> Refusal:
    return Refusal(
        f"tracing made an assumption about {what}, which cannot be checked at run time: keep "
        "arithmetic on sizes to integers, or test a tensor with torch._assert_async"
    )


_add, _sub, _mul, _floordiv = (
    _fold(f"aten.{n}.int", INT) for n in ("add", "sub", "mul", "floordiv")
)

# By the name of the function in a traced graph.
OPERATIONS: dict[str, Callable[..., ir.Value]] = {
    **{name: _fold(f"aten.{name}.int", BOOL) for name in ("ne", "lt", "le", "gt", "ge")},
    # The other way round, the ONNX pipeline takes `size == 0` for false, and asserts that.
    "eq": lambda a, b: create("torch.aten.eq.int", BOOL, b, a),
    "add": _add,
    "sub": _sub,
    "mul": _mul,
    "floordiv": _floordiv,
    "sym_sum": _add,
    "neg": lambda a: _sub(integer(0), a),
    "mod": lambda a, b: _sub(a, _mul(_floordiv(a, b), b)),  # takes the divisor's sign, as in Python
    "sym_max": _fold("prim.max.int", INT),
    "sym_min": _fold("prim.min.int", INT),
    "and_": _fold("aten.__and__.bool", BOOL),
    "or_": _fold("aten.__or__.bool", BOOL),
    "sym_not": lambda a: OPERATIONS["eq"](as_integer(a), integer(0)),
    "sym_ite": lambda flag, a, b: _add(b, _mul(as_integer(flag), _sub(a, b))),
}

# By the name of the class in a sympy expression.
_SYMPY = {
    "Equality": "eq",
    "Unequality": "ne",
    "StrictLessThan": "lt",
    "LessThan": "le",
    "StrictGreaterThan": "gt",
    "GreaterThan": "ge",
    "Add": "add",
    "Mul": "mul",
    "FloorDiv": "floordiv",
    "CleanDiv": "floordiv",
    "Mod": "mod",
    "PythonMod": "mod",
    "Max": "sym_max",
    "Min": "sym_min",
    "And": "and_",
    "Or": "or_",
    "Not": "sym_not",
}


def evaluate(expression: sympy.Basic, values: Mapping[sympy.Basic, Callable]) -> ir.Value:
    kind = type(expression).__name__
    if expression in values:
        return values[expression]()
    if expression.is_Integer:
        return integer(int(expression))
    if expression in (sympy.true, sympy.false):
        return boolean(bool(expression))
    if kind in ("Pow", "PowByNatural") and expression.args[1].is_Integer and expression.args[1] > 0:
        return _mul(*[evaluate(expression.args[0], values)] * int(expression.args[1]))
    if kind not in _SYMPY:
        raise _cannot_check(f"`{kind}` of a size")
    return OPERATIONS[_SYMPY[kind]](*(evaluate(part, values) for part in expression.args))
