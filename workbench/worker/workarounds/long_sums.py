"""Sums of many floats. Upstream adds them one by one, and so stops counting at 2²⁴.

Every mean, variance, norm and softmax is written with these sums.
"""

import math
from collections.abc import Iterable

from torch_mlir import ir

from workbench.support.common.build import boolean, create, integer, none, producer_of, real
from workbench.worker.ir.values import constant_of, dtype_of, tensor_of, type_of
from workbench.worker.workarounds.declaring import Phase, workaround

_SUMS = "aten.sum aten.sum.dim_IntList"
SHORT = 128  # terms that may be added one by one
_PARTS = range(32, 3, -1)  # into how many a longer dimension is cut


@workaround(Phase.TORCH, _SUMS, on="linalg")
def sum_in_blocks(op: ir.Operation, has_float64: bool = True) -> ir.Value | None:
    """A long sum of floats is added one by one, and loses its digits."""
    if not (dims := _reduced_dims(op)):
        return None
    x, dtype = op.operands[0], dtype_of(op.result)
    sizes = [type_of(x).shape[dim] for dim in dims]
    known = [size for size in sizes if size is not None]
    if 0 in sizes or (known == sizes and math.prod(known) <= SHORT):
        return None
    if known == sizes and (not has_float64 or all(n <= SHORT or _parts(n) for n in known)):
        for dim in reversed(dims[1:]):
            x = _along(x, dim, keep=_keeps_dims(op))
        total = _along(x, dims[0], keep=_keeps_dims(op))
    elif dtype == "float32":  # the length is dynamic, or has no small factor
        total = tensor_of(_sum(tensor_of(x, "float64"), dims, _keeps_dims(op)), dtype)
    else:
        return None
    total.set_type(op.result.type)
    return total


@workaround(Phase.TORCH, _SUMS, on="tosa stablehlo")
def sum_in_padded_blocks(op: ir.Operation) -> ir.Value | None:
    """A long sum of floats loses its digits, and these targets may lack float64."""
    return sum_in_blocks(op, has_float64=False)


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


def _parts(length: int) -> int:
    return next((count for count in _PARTS if length % count == 0), 0)


def _along(x: ir.Value, dim: int, keep: bool) -> ir.Value:
    """The parts are added to each other, elementwise, which vectorises without reassociation."""
    while (length := type_of(x).shape[dim] or 0) > SHORT:
        if not (count := _parts(length)):
            count = _PARTS[0]
            pads = [0, 0] * (len(type_of(x).shape) - 1 - dim) + [0, -length % count]
            length += pads[-1]
            x = create("torch.aten.constant_pad_nd", _with(x, dim, length), x, _list(pads), real(0))
        sizes = count, length // count
        x = _sum(_unflattened(x, dim, sizes), [dim], keep=False)
    return _sum(x, [dim], keep)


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
