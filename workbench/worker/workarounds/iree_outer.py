"""The workaround for a reduction whose result meets itself along another dimension."""

import re

from torch_mlir import ir

from workbench.support.common import primitives
from workbench.support.common.build import producer_of
from workbench.worker.ir import mlir
from workbench.worker.ir.values import concatenated, constant_of, sliced, type_of
from workbench.worker.workarounds.declaring import MODULE, Phase, workaround

_TOTALS = primitives.REDUCTIONS | primitives.CONTRACTIONS
_IN_PLACE = primitives.ELEMENTWISE | {
    *("aten.where.self", "aten.broadcast_to", "aten.real", "aten.imag", "aten.complex"),
    *("aten.to.dtype", "aten.view.dtype", "prims.convert_element_type"),
}
_RESHAPES = re.compile(r"aten\.(view$|_unsafe_view|reshape|(un)?(squeeze|flatten))")

# For each reduction that a tensor is made from, the dimensions along which it varies, from the end.
# A reduction goes by the sizes of its result, since IREE may find two of them to be one.
Places = dict[tuple, frozenset[int]]


@workaround(Phase.TORCH, MODULE, fault="IREE")
def split_outer_products(module: ir.Operation) -> None:
    """`s[:, None] + s` of a sum `s` is fused into that sum, and reads totals that are not done."""
    places: dict[ir.Value, Places] = {}
    for op in mlir.walk(module):
        if (name := op.name.removeprefix("torch.")) in _TOTALS:
            for x in op.results:
                sizes = tuple(type_of(x).shape[dim] for dim in _long_dims(x))
                places[x] = {sizes: frozenset(_long_dims(x))}
        elif len(op.results) == 1 and any(x in places for x in op.operands):
            if name in _IN_PLACE:
                places[op.result] = _merged(op, places)
            elif (moved := _moved(name, op)) is not None:
                found, whole = places.get(op.operands[0], {}), frozenset(_long_dims(op.result))
                places[op.result] = {
                    total: frozenset(moved[dim] for dim in dims) if dims <= moved.keys() else whole
                    for total, dims in found.items()
                }


def _merged(op: ir.Operation, places: dict[ir.Value, Places]) -> Places:
    merged: Places = {}
    for position, x in enumerate(op.operands):
        own = places.get(x, {})
        is_crossed = any(dims and merged.get(total, dims) != dims for total, dims in own.items())
        if is_crossed and 0 not in type_of(x).shape and (dims := _long_dims(x)):
            with ir.InsertionPoint(op), op.location:
                op.operands[position] = _in_two_parts(x, dims[0] % len(type_of(x).shape))
        else:
            merged = own | merged
    return merged


def _long_dims(x: ir.Value) -> list[int]:
    shape = type_of(x).shape
    return [dim for dim in range(-len(shape), 0) if shape[dim] != 1]


def _moved(name: str, op: ir.Operation) -> dict[int, int] | None:
    """Where each dimension of its operand goes, as far as that is known."""
    x, rank = op.operands[0], len(type_of(op.result).shape)
    if _RESHAPES.match(name):
        old, new = _long_dims(x), _long_dims(op.result)
        return dict(zip(old, new, strict=True)) if len(old) == len(new) else {}
    if name == "aten.permute" and (listed := producer_of(op.operands[1])):
        order: list = [*map(constant_of, listed.operands)]
        return {} if None in order else {d % rank - rank: n - rank for n, d in enumerate(order)}
    if name == "aten.transpose.int" and rank:
        pair: list = [*map(constant_of, op.operands[1:])]
        a, b = ((dim or 0) % rank - rank for dim in pair)
        return {dim: dim for dim in range(-rank, 0)} | {a: b, b: a}
    if name not in primitives.MOVES:
        return None
    # A slice or a pad may prove to move nothing.
    return {dim: dim for dim in range(-rank, 0) if rank == len(type_of(x).shape)}


def _in_two_parts(x: ir.Value, dim: int) -> ir.Value:
    """IREE fuses nothing across a concatenation."""
    parts = [sliced(x, dim, 0, 1), sliced(x, dim, 1, type_of(x).shape[dim] or 2**63 - 1)]
    return concatenated(parts, dim, x.type)
