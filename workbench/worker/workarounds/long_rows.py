"""Reducing the rows of a large tensor by whole vectors, whatever their length."""

import functools
import math
import operator
from collections.abc import Callable

from torch_mlir import ir

from workbench.support.common.build import create, producer_of
from workbench.worker.ir import mlir
from workbench.worker.ir.expressions import Tensor
from workbench.worker.ir.kernels import LARGE
from workbench.worker.ir.values import constant_of, dtype_of, sliced, type_of
from workbench.worker.workarounds.declaring import Phase, workaround

LANES = 16
_CHEAP = "aten.to.dtype", "aten.abs", "aten.mul.Tensor", "aten.sub.Tensor"


@workaround(Phase.TORCH, "aten.prod.dim_int", on="linalg", fault="IREE")
def multiply_by_vectors(op: ir.Operation) -> ir.Value | None:
    """The elements of a row are multiplied one by one, which takes ten times as long."""
    (x, dim, *options), last = op.operands, len(type_of(op.operands[0]).shape) - 1
    is_plain = dtype_of(x) == dtype_of(op.result) == "float32" and constant_of(dim) in (-1, last)
    if not (is_plain and has_long_rows(x, last)):
        return None
    return by_slices(x, operator.mul, lambda y: create(op.name, op.result.type, y, dim, *options))


def has_long_rows(x: ir.Value, dim: int) -> bool:
    """Whether `dim` is the last dimension of a large tensor, and a static one of some vectors."""
    shape = type_of(x).shape
    is_long = dim == len(shape) - 1 >= 0 and (shape[-1] or 0) >= 4 * LANES
    return is_long and math.prod(1 if size is None else size for size in shape) >= LARGE


def by_slices(x: ir.Value, step: Callable, reduced: Callable) -> Tensor:
    """`step` joins two tensors, and `reduced` finishes short rows.

    IREE copies a slice to reshape it, but reads it in place for an elementwise op.
    """
    if (length := type_of(x).shape[-1] or 0) < 4 * LANES:
        return Tensor(reduced(x))
    width = max(length // LANES**2, 1) * LANES
    parts = [Tensor(_part(x, end - width, end)) for end in range(width, length + 1, width)]
    total = by_slices(functools.reduce(step, parts), step, reduced)
    if not (rest := length % width):
        return total
    return step(total, by_slices(_part(x, length - rest, length), step, reduced))


def _part(x: ir.Value, start: int, end: int, depth: int = 4) -> ir.Value:
    """Terms such as squares are computed for each part, so that the whole is never stored."""
    maker, (*others, length) = producer_of(x), type_of(x).shape
    operands = [*maker.operands] if maker and mlir.op_name(maker) in _CHEAP else []
    if not (depth and maker and operands) or any(None in type_of(y).shape for y in operands):
        return sliced(x, len(others), start, end)
    parts = {y: y for y in operands}
    parts |= {y: _part(y, start, end, depth - 1) for y in parts if length in type_of(y).shape[-1:]}
    result = type_of(x)._replace(shape=(*others, end - start))
    return create(maker.name, result.mlir, *map(parts.get, operands))
