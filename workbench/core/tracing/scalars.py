"""Arithmetic on sizes and other numbers, as ops of the torch dialect."""

import functools
from collections.abc import Callable, Mapping

import sympy
from torch_mlir import ir

from workbench.errors import Refusal
from workbench.support.common.build import (
    BOOL,
    FLOAT,
    INT,
    boolean,
    create,
    integer,
    producer_of,
    real,
    require,
)

_FLOAT_TENSOR, _INT_TENSOR = "!torch.vtensor<[],f64>", "!torch.vtensor<[],si64>"


def _fold(name: str, result: str) -> Callable[..., ir.Value]:
    return lambda *values: functools.reduce(
        lambda a, b: create(f"torch.{name}", result, a, b), values
    )


def as_number(value: ir.Value) -> ir.Value:
    return create("torch.aten.Int.bool", INT, value) if str(value.type) == BOOL else value


def _as_float(value: ir.Value) -> ir.Value:
    is_float = str(value.type) == FLOAT
    return value if is_float else create("torch.aten.Float.Scalar", FLOAT, as_number(value))


def _by_tensors(name: str, is_whole: bool = False) -> Callable[..., ir.Value]:
    """For what upstream, or IREE, does only on tensors."""

    def operation(*values: ir.Value) -> ir.Value:
        tensors = [as_tensor(value) for value in values]
        result = create(f"torch.aten.{name}", _FLOAT_TENSOR, *tensors)
        if not is_whole:
            return create("torch.aten.Float.Tensor", FLOAT, result)
        int64 = integer(4)  # as in c10::ScalarType
        whole = create("torch.prims.convert_element_type", _INT_TENSOR, result, int64)
        return create("torch.aten.Int.Tensor", INT, whole)

    return operation


def as_tensor(number: ir.Value) -> ir.Value:
    result = _FLOAT_TENSOR if str(number.type) == FLOAT else _INT_TENSOR
    return create("torch.prim.NumToTensor.Scalar", result, number)


_add, _sub, _mul = (_fold(f"aten.{name}.int", INT) for name in ("add", "sub", "mul"))


def _floordiv(a: ir.Value, b: ir.Value) -> ir.Value:
    """A division by zero traps. IREE checks its assertions later, so the divisor is changed too."""
    maker = producer_of(b)
    if not (maker and maker.name == "torch.constant.int"):
        require(OPERATIONS["ne"](b, integer(0)), "a size or a number is divided by zero")
        b = _add(b, as_number(OPERATIONS["eq"](b, integer(0))))
    return create("torch.aten.floordiv.int", INT, a, b)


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
    "sym_not": lambda a: OPERATIONS["eq"](as_number(a), integer(0)),
    "sym_ite": lambda flag, a, b: _add(b, _mul(as_number(flag), _sub(a, b))),
}

_ON_FLOATS: dict[str, Callable[..., ir.Value]] = {
    **{name: _fold(f"aten.{name}.float", FLOAT) for name in ("add", "sub", "mul")},
    **{name: _fold(f"aten.{name}.float", BOOL) for name in ("eq", "gt", "ge")},
    "ne": lambda a, b: OPERATIONS["sym_not"](_ON_FLOATS["eq"](a, b)),
    "lt": lambda a, b: _ON_FLOATS["gt"](b, a),
    "le": lambda a, b: _ON_FLOATS["ge"](b, a),
    "truediv": _fold("aten.div.float", FLOAT),
    "neg": lambda a: create("torch.aten.neg.float", FLOAT, a),
    "sym_float": lambda a: a,
    **{name: _by_tensors(name, is_whole=True) for name in ("trunc", "ceil", "floor")},
    "sym_sqrt": _by_tensors("sqrt"),
    "pow": _by_tensors("pow.Tensor_Tensor"),
    "sym_max": _by_tensors("maximum"),
    "sym_min": _by_tensors("minimum"),
}


def operation(name: str, is_integral: bool) -> Callable[..., ir.Value] | None:
    """`is_integral` is of the operands."""
    if is_integral and (name in OPERATIONS or name == "pow"):
        return OPERATIONS.get(name)
    on_floats = _ON_FLOATS.get(name.removeprefix("_"))
    return on_floats and (lambda *values: on_floats(*map(_as_float, values)))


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
    "ToFloat": "sym_float",
    "IntTrueDiv": "truediv",
    "FloatTrueDiv": "truediv",
    "TruncToInt": "trunc",
    "FloorToInt": "floor",
    "CeilToInt": "ceil",
    "OpaqueUnaryFn_sqrt": "sym_sqrt",
    "FloatPow": "pow",
}


def evaluate(expression: sympy.Basic, values: Mapping[sympy.Basic, Callable]) -> ir.Value:
    kind = type(expression).__name__
    if expression in values:
        return values[expression]()
    if expression.is_Integer:
        return integer(min(int(expression), 2**63 - 1))  # torch compares sizes with larger limits
    if expression.is_Float:
        return real(float(expression))
    if expression in (sympy.true, sympy.false):
        return boolean(bool(expression))
    if kind in ("Pow", "PowByNatural") and expression.args[1].is_Integer and expression.args[1] > 0:
        return _mul(*[evaluate(expression.args[0], values)] * int(expression.args[1]))
    operands = [evaluate(part, values) for part in expression.args]
    is_integral = all(str(operand.type) != FLOAT for operand in operands)
    if found := operation(_SYMPY.get(kind, ""), is_integral):
        return found(*operands)
    raise Refusal(
        f"tracing made an assumption about `{kind}` of a size, which cannot be checked at run "
        "time: keep to plain arithmetic on sizes, or test a tensor with torch._assert_async"
    )
