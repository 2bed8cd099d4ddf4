"""Values whose operators emit ops, so that a workaround's arithmetic reads as arithmetic."""

import itertools
import re
from collections.abc import Callable

from torch_mlir import ir

from workbench.support.common.build import create, integer
from workbench.support.common.signature import ValueType
from workbench.worker.ir.values import FLOATS, dtype_of, literal, retyped, tensor_of, type_of


def aten(name: str, *given: ir.Value | float) -> "Tensor":
    """An elementwise op on tensors of one dtype, after any condition. A number takes that dtype."""
    tensors = [x for x in given if isinstance(x, ir.Value) and ValueType.parse(x.type)]
    dtype = dtype_of(tensors[-1])
    operands = [x if isinstance(x, ir.Value) else literal(x, dtype) for x in given]
    if name in ("add.Tensor", "sub.Tensor"):
        operands.append(integer(1))
    meetings = itertools.zip_longest(*(type_of(x).shape[::-1] for x in tensors), fillvalue=1)
    shape = tuple(_broadcast(*sizes) for sizes in meetings)[::-1]
    result = ValueType(shape, "bool" if re.match(r"(eq|ne|[lg][te])\.", name) else dtype)
    return Tensor(create(f"torch.aten.{name}", result.mlir, *operands))


def _broadcast(*sizes: int | None) -> int | None:
    return next((n for n in sizes if n not in (1, None)), None if None in sizes else 1)


def _operator(name: str) -> Callable[..., "Tensor"]:
    return lambda *operands: aten(name, *operands)


class Tensor(ir.Value):
    """Of the torch dialect. `&`, `|` and `^` are for bools."""

    __add__, __sub__ = _operator("add.Tensor"), _operator("sub.Tensor")
    __mul__, __truediv__ = _operator("mul.Tensor"), _operator("div.Tensor")
    __mod__, __pow__ = _operator("remainder.Tensor"), _operator("pow.Tensor_Tensor")
    __lt__, __gt__, __ge__ = _operator("lt.Tensor"), _operator("gt.Tensor"), _operator("ge.Tensor")
    __eq__, __ne__ = _operator("eq.Tensor"), _operator("ne.Tensor")
    __and__, __or__ = _operator("logical_and"), _operator("logical_or")
    __xor__, __neg__, __abs__ = _operator("logical_xor"), _operator("neg"), _operator("abs")
    floor, ceil = _operator("floor"), _operator("ceil")


where = _operator("where.self")


def has_minus(x: Tensor) -> Tensor:
    """The reciprocal tells -0.0 from 0.0."""
    return (x < 0) | (aten("div.Tensor", 1, x) < 0)


def wide_operands(op: ir.Operation) -> list[Tensor]:
    """The first two, in the result's dtype, and then in 32 bits or more."""
    dtype = dtype_of(op.result)
    wide = dtype if dtype.endswith("64") else "float32" if dtype in FLOATS else "int32"
    return [Tensor(tensor_of(tensor_of(x, dtype), wide)) for x in op.operands[:2]]


def narrowed(op: ir.Operation, x: ir.Value) -> Tensor:
    """What was made of `wide_operands`, in the type of the result."""
    x.set_type(retyped(op.result, dtype_of(x)))
    return Tensor(tensor_of(x, dtype_of(op.result)))
