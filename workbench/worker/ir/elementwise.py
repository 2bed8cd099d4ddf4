"""The elementwise ops of the torch dialect, TOSA and StableHLO, and a copy of them in linalg."""

import re
from collections.abc import Mapping

from torch_mlir import ir

from workbench.errors import WorkbenchError
from workbench.support.common import primitives
from workbench.support.common.build import producer_of
from workbench.support.common.signature import ValueType
from workbench.support.common.targets import LINALG, TARGETS
from workbench.worker.ir import isolate, mlir

MOVES = re.compile(
    r"(torch|torch\.aten|tosa|stablehlo)\.(reshape|view|(un)?flatten|(un)?squeeze|transpose|permute"
    r"|broadcast_in_dim|broadcast_to|clone|tensor_static_info_cast)(\.(?!dtype).*)?"
)
_ARITHMETIC = re.compile(
    r"(tosa|stablehlo)\.(abs|add|sub(tract)?|mul(tiply)?|(int)?div(ide)?|negate|m(ax|in)imum|clamp"
    r"|cast|convert|select|compare|equal|greater.*|(logical_|bitwise_)?(and|x?or|not)|.*shift.*"
    r"|floor|ceil|exp.*|log|logistic|sigmoid|tanh|erf|sine?|cos(ine)?|r?sqrt|reciprocal|pow(er)?)"
)
_IN_TORCH = primitives.ELEMENTWISE | {"aten.where.self", "aten.to.dtype"}
_OPTIONS = re.compile(r"torch\.(constant\..*|prim\.ListConstruct)|tosa\.const_shape")


def tensor_type(x: ir.Value) -> ValueType | None:
    """None unless it is a tensor of real numbers that has elements. Only torch's may have a `?`."""
    text = str(x.type)
    found = ValueType.parse(text) or (None if "?" in text else ValueType.parse_builtin(text))
    is_plain = found and not found.scalar and 0 not in found.shape and "complex" not in found.dtype
    return found if is_plain else None


def is_one(op: ir.Operation) -> bool:
    """A move counts too, unless it is to sizes that only the run knows."""
    is_move = MOVES.fullmatch(op.name)
    if not (is_move or mlir.op_name(op) in _IN_TORCH or _ARITHMETIC.fullmatch(op.name)):
        return False
    types = [tensor_type(x) for x in (*op.operands, op.result) if "tensor<" in str(x.type)]
    takes_sizes = is_move and re.search("view|reshape|flatten", op.name)
    return all(kind and not (takes_sizes and None in kind.shape) for kind in types)


def in_linalg(
    ops: list[ir.Operation], returned: list[ir.Value], numbers: Mapping[ir.Value, int]
) -> ir.Module | None:
    """What they take from other ops is an argument, one for each number. None if lowering fails."""
    copied: dict[ir.Operation, None] = {}
    arguments: dict[ir.Value, None] = {}

    def add(op: ir.Operation) -> None:
        for x in op.operands:
            if (maker := producer_of(x)) in copied:
                continue
            if maker and _is_an_option(maker):
                add(maker)
            else:
                arguments[x] = None
        copied[op] = None

    for op in ops:
        add(op)
    module = isolate.module_of([*copied], [*arguments], returned, ops[0])
    function = module.body.operations[0]
    function.attributes["torch.assume_strict_symbolic_shapes"] = ir.UnitAttr.get()  # no gathers
    firsts: dict[int, ir.Value] = {}
    for x, argument in zip(arguments, function.arguments, strict=True):
        if (first := firsts.setdefault(numbers[x], argument)) != argument:
            argument.replace_all_uses_with(first)
    dialect = TARGETS[ops[0].name.partition(".")[0]]
    try:
        mlir.run_passes(module, ",".join(dialect.to_linalg) or LINALG.pipeline)
    except WorkbenchError:
        return None
    return module


def _is_an_option(op: ir.Operation) -> bool:
    """Or a constant with one value throughout."""
    held = op.attributes.get("value") or op.attributes.get("values")
    return bool(_OPTIONS.fullmatch(op.name) or getattr(held, "is_splat", False))
