"""Workarounds, in the torch dialect, for reductions."""

import math

import numpy as np
from torch_mlir import ir

from workbench.support.common import primitives
from workbench.support.common.build import boolean, integer
from workbench.support.common.signature import ValueType
from workbench.worker.ir import mlir
from workbench.worker.ir.expressions import Tensor, where
from workbench.worker.ir.kernels import LARGE
from workbench.worker.ir.values import (
    FLOATS,
    array,
    constant_of,
    dtype_of,
    literal,
    tensor_of,
    type_of,
)
from workbench.worker.workarounds.declaring import Phase, workaround

_SEARCHES = "aten.max.dim aten.min.dim"
_MOST_PLACES = 2**18  # which become a constant


@workaround(Phase.REWRITING, primitives.REDUCTIONS)
def trivial_reduction(op: ir.Operation) -> None:
    """A reduction of no elements or of rank 0 fails to lower, or fuses into a running total."""
    x, types = op.operands[0], [type_of(result) for result in op.results]
    if any(None in t.shape for t in types):
        return
    if 0 in type_of(x).shape:
        identity = int(mlir.op_name(op).startswith(("aten.prod", "aten.all")))
        made = [literal(identity, t.dtype, t.shape) for t in types]
    elif not type_of(x).shape and len(types) == 1:
        made = [tensor_of(x, types[0].dtype)]
    else:
        return
    for old, new in zip(op.results, made, strict=True):
        old.replace_all_uses_with(new)
    op.erase()


@workaround(Phase.REWRITING, _SEARCHES, on="tosa", reported=True)
def index_of_integer(op: ir.Operation) -> None:
    """`argmax` and `argmin` compare integers as float32, or crash."""
    if dtype_of(op.operands[0]) not in FLOATS:
        _find_by_comparing(op)


@workaround(Phase.REWRITING, _SEARCHES, on="stablehlo", reported=True)
def index_of_float(op: ir.Operation) -> None:
    """`max.dim` and `min.dim` pass over a NaN if their index is used."""
    if dtype_of(op.operands[0]) in FLOATS:
        _find_by_comparing(op)


@workaround(Phase.REWRITING, _SEARCHES, on="linalg", fault="IREE")
def index_by_vectors(op: ir.Operation) -> None:
    """A search that carries its index is not vectorised, and takes ten times as long."""
    shape, dim = type_of(op.operands[0]).shape, constant_of(op.operands[1])
    is_large = isinstance(dim, int) and math.prod(size or 0 for size in shape) >= LARGE
    if is_large and 16 <= (shape[dim] or 0) <= _MOST_PLACES:  # type: ignore[call-overload]
        _find_by_comparing(op)


def _find_by_comparing(op: ir.Operation) -> None:
    """The index is the least place that holds the best value. Then no op's own index is used."""
    x, dim, keepdim = Tensor(op.operands[0]), constant_of(op.operands[1]), op.operands[2]
    shape = type_of(x).shape
    if not mlir.is_used(op.results[1]) or not isinstance(dim, int) or None in shape or not shape:
        return
    dim, count = dim % len(shape), shape[dim] or 0
    kept = ValueType((*shape[:dim], 1, *shape[dim + 1 :]), dtype_of(x))
    best = _first_result(op.name, kept, x, integer(dim), boolean(True))
    along = np.arange(count, dtype=np.int32).reshape(
        [-1 if d == dim else 1 for d in range(len(shape))]
    )
    is_best = (x == best) | (x != x) if dtype_of(x) in FLOATS else x == best
    wanted = type_of(op.results[1])._replace(dtype="int32")
    candidates = where(is_best, array(along), count)
    first = _first_result("torch.aten.min.dim", wanted, candidates, integer(dim), keepdim)
    op.results[1].replace_all_uses_with(tensor_of(first, "int64"))


def _first_result(name: str, wanted: ValueType, *operands: ir.Value) -> Tensor:
    types = [ir.Type.parse(t.mlir) for t in (wanted, wanted._replace(dtype="int64"))]
    return Tensor(ir.Operation.create(name, types, list(operands)).results[0])
