"""Sums of many floats. Upstream adds them one by one, and so stops counting at 2²⁴.

Every mean, variance, norm and softmax is written with these sums.
"""

import functools
import math
import operator
from collections.abc import Iterable

from torch_mlir import ir

from workbench.support.common.build import boolean, create, integer, none, producer_of
from workbench.worker.ir.expressions import aten
from workbench.worker.ir.values import constant_of, dtype_of, sliced, tensor_of, type_of
from workbench.worker.workarounds.declaring import Phase, workaround
from workbench.worker.workarounds.long_rows import LANES, by_slices, has_long_rows

_SUMS = "aten.sum aten.sum.dim_IntList"
SHORT = 128  # terms that may be added one by one
_MOST_PARTS = 32


@workaround(Phase.TORCH, _SUMS)
def sum_in_blocks(op: ir.Operation) -> ir.Value | None:
    """A long sum of floats is added one by one, and loses its digits."""
    if not (dims := _reduced_dims(op)):
        return None
    x, dtype, keep = op.operands[0], dtype_of(op.result), _keeps_dims(op)
    sizes = [type_of(x).shape[dim] for dim in dims]
    known = [size for size in sizes if size is not None]
    if 0 in sizes or (known == sizes and math.prod(known) <= _most_terms(x, dims[-1])):
        return None
    if known == sizes:
        total = functools.reduce(lambda x, dim: _along(x, dim, keep), reversed(dims), x)
    elif dtype == "float32":
        total = tensor_of(_sum(tensor_of(x, "float64"), dims, keep), dtype)
    else:
        return None
    total.set_type(op.result.type)
    return total


def _most_terms(x: ir.Value, dim: int) -> int:
    """The rows of a large tensor are cut sooner, since only then are they added as vectors."""
    return 4 * LANES - 1 if has_long_rows(x, dim) else SHORT


def _reduced_dims(op: ir.Operation) -> list[int]:
    """Empty unless `op` adds floats over constant dimensions."""
    if dtype_of(op.result) not in ("float32", "float64"):
        return []
    rank = len(type_of(op.operands[0]).shape)
    if op.name == "torch.aten.sum" or str(op.operands[1].type) == "!torch.none":
        return list(range(rank))
    listed = producer_of(op.operands[1])
    if not (rank and listed and listed.name == "torch.prim.ListConstruct"):
        return []
    dims = [dim % rank for dim in map(constant_of, listed.operands) if isinstance(dim, int)]
    return sorted(dims or range(rank)) if len(dims) == len(listed.operands) else []


def _keeps_dims(op: ir.Operation) -> bool:
    return len(type_of(op.result).shape) == len(type_of(op.operands[0]).shape)


def _along(x: ir.Value, dim: int, keep: bool) -> ir.Value:
    """The parts are added to each other, elementwise, which vectorises without reassociation."""
    if (length := type_of(x).shape[dim] or 0) <= _most_terms(x, dim):
        return _sum(x, [dim], keep)
    counts = range(min(length // LANES, _MOST_PARTS), 3, -1)
    unit = LANES if has_long_rows(x, dim) else 1
    if count := next((count for count in counts if length % (count * unit) == 0), 0):
        return _along(_sum(_unflattened(x, dim, (count, length // count)), [dim], False), dim, keep)
    if has_long_rows(x, dim):
        return by_slices(x, operator.add, lambda part: _sum(part, [dim], keep))
    whole = length - length % counts[0]
    rest = _sum(sliced(x, dim, whole, length), [dim], keep)
    return aten("add.Tensor", _along(sliced(x, dim, 0, whole), dim, keep), rest)


def _unflattened(x: ir.Value, dim: int, sizes: tuple[int, int]) -> ir.Value:
    result = _with(x, dim, *sizes)
    if None in (shape := type_of(x).shape):
        return create("torch.aten.unflatten.int", result, x, integer(dim), _list(sizes))
    return create("torch.aten.view", result, x, _list([*shape[:dim], *sizes, *shape[dim + 1 :]]))


def _sum(x: ir.Value, dims: list[int], keep: bool) -> ir.Value:
    sizes = enumerate(type_of(x).shape)
    shape = tuple(1 if dim in dims else size for dim, size in sizes if keep or dim not in dims)
    result = type_of(x)._replace(shape=shape).mlir
    return create("torch.aten.sum.dim_IntList", result, x, _list(dims), boolean(keep), none())


def _with(x: ir.Value, dim: int, *sizes: int) -> str:
    """The type of `x`, with those sizes in the place of that dimension."""
    shape = type_of(x).shape
    return type_of(x)._replace(shape=(*shape[:dim], *sizes, *shape[dim + 1 :])).mlir


def _list(numbers: Iterable) -> ir.Value:
    return create("torch.prim.ListConstruct", "!torch.list<int>", *map(integer, numbers))
