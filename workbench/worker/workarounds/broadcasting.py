"""Elementwise ops and products of a model or of pasted IR: upstream lets no `?` broadcast."""

import functools
import re
from collections.abc import Collection

from torch_mlir import ir

from workbench.support.common import primitives
from workbench.support.common.build import (
    BOOL,
    INT,
    cast,
    create,
    integer,
    producer_of,
    require,
    size_of,
)
from workbench.worker.ir import mlir
from workbench.worker.ir.values import constant_of, type_of
from workbench.worker.workarounds.declaring import Phase, workaround

_ELEMENTWISE = re.compile(
    r"torch\.aten\.(add|r?sub|mul|div|pow|remainder|fmod|eq|ne|[lg][te]|maximum|minimum|where|atan2"
    r"|lerp|clamp|logical_\w+|bitwise_\w+|matmul|bmm)\b"
)
_KEEPING_SIZES = primitives.ELEMENTWISE | {"aten.where.self", "aten.to.dtype"}
_SHORTCUT, _MOST_SHORTCUTS = "a broadcast that may be idle", 50
_PRODUCTS = ("onnx.MatMul", "aten.matmul", "aten.bmm")  # only their batches broadcast


def places(module: ir.Operation, alike: Collection[str]) -> frozenset[str]:
    """The locations of the ops at which a `?` meets another size, less the nodes in `alike`."""
    strict = "torch.assume_strict_symbolic_shapes"
    functions = [f for f in mlir.walk(module, "func.func") if strict not in f.attributes]
    ops = (op for function in functions for op in mlir.walk(function) if _meetings(op))
    return frozenset(
        str(op.location) for op in ops if not {*mlir.origin(op.location).names} & {*alike}
    )


def stretch_ones(module: ir.Module, locations: Collection[str]) -> None:
    settled = _Settled()
    for op in mlir.walk(module) if locations else ():
        if _ELEMENTWISE.match(op.name) and str(op.location) in locations:
            with ir.InsertionPoint(op), op.location:
                _stretch(op, settled)
        if mlir.op_name(op) in _KEEPING_SIZES:
            settled.note(op)


class _Settled:
    """Which sizes have been broadcast with which, so that a chain of ops settles that once."""

    def __init__(self) -> None:
        self._met: dict[tuple[ir.Value, int], frozenset] = {}
        self.stretched: dict[tuple, ir.Value] = {}

    def met(self, x: ir.Value, dim: int) -> frozenset:
        """The sizes whose broadcast is that of `x` in this dimension, counted from the end."""
        shape = type_of(x).shape
        if len(shape) < -dim or shape[dim] == 1:
            return frozenset()
        return self._met.get((x, dim), frozenset([shape[dim] or (x, dim)]))

    def note(self, op: ir.Operation) -> None:
        for dim in range(-len(type_of(op.result).shape), 0):
            self._met[op.result, dim] = frozenset().union(*(self.met(x, dim) for x in op.operands))

    def note_stretch(self, x: ir.Value, new: ir.Value, dims: dict[int, frozenset]) -> None:
        for dim in range(-len(type_of(new).shape), 0):
            self._met[new, dim] = dims.get(dim) or self.met(x, dim)


def _meetings(op: ir.Operation) -> dict[int, list[int]]:
    """By dimension, counted from the end, the operands whose sizes meet, if one is a `?`."""
    sizes: dict[int, dict[int, int | None]] = {}
    for position, operand in enumerate(op.operands if len(op.operands) > 1 else ()):
        for dim, size in enumerate(reversed(type_of(operand).shape), 1):
            if size != 1 and (dim > 2 or mlir.op_name(op) not in _PRODUCTS):
                sizes.setdefault(-dim, {})[position] = size
    return {dim: list(s) for dim, s in sizes.items() if len(s) > 1 and None in s.values()}


def _stretch(op: ir.Operation, settled: _Settled) -> None:
    operands, meetings = list(op.operands), _meetings(op)
    every = {
        dim: frozenset().union(*(settled.met(operands[n], dim) for n in positions))
        for dim, positions in meetings.items()
    }
    for position, x in enumerate(operands):
        own = (d for d in meetings if position in meetings[d] and type_of(x).shape[d] is None)
        if dims := {dim: every[dim] for dim in own if settled.met(x, dim) != every[dim]}:
            if (key := (x, op.block, *dims.items())) not in settled.stretched:
                others = {dim: [operands[n] for n in meetings[dim]] for dim in dims}
                settled.stretched[key] = _stretched(x, others, mlir.op_name(op))
                settled.note_stretch(x, settled.stretched[key], dims)
            op.operands[position] = settled.stretched[key]


def _stretched(x: ir.Value, meetings: dict[int, list[ir.Value]], name: str) -> ir.Value:
    shape, wanted = [*type_of(x).shape], [integer(-1) for _ in type_of(x).shape]  # which keeps one
    for dim, operands in meetings.items():
        sizes = {y: size_of(y, dim) for y in operands}
        known = next((n for y in operands if (n := type_of(y).shape[dim]) is not None), None)
        common = functools.reduce(_unless_one, sizes.values()) if known is None else integer(known)
        fits = create("torch.aten.eq.int", BOOL, _unless_one(sizes[x], common), common)
        require(fits, f"{name}: the sizes do not broadcast")
        shape[dim], wanted[dim] = known, common
    listed = create("torch.prim.ListConstruct", "!torch.list<int>", *wanted)
    return create("torch.aten.broadcast_to", type_of(x)._replace(shape=(*shape,)).mlir, x, listed)


@workaround(Phase.CONVERTING, "aten.broadcast_to", on="linalg", fault="IREE")
def skip_if_idle(op: ir.Operation) -> ir.Value | None:
    """Mostly no `?` is 1, yet the op after such a broadcast takes eight times as long."""
    listed = producer_of(op.operands[1])
    x = op.operands[0]
    if not listed or len(listed.operands) != len(shape := type_of(x).shape):
        return None
    changed = {dim: size for dim, size in enumerate(listed.operands) if constant_of(size) != -1}
    if not changed or any(shape[dim] is not None for dim in changed):
        return None
    sizes = {dim: size_of(x, dim) for dim in changed}
    same = [create("torch.aten.eq.int", BOOL, sizes[dim], size) for dim, size in changed.items()]
    is_idle = functools.reduce(functools.partial(create, "torch.aten.__and__.bool", BOOL), same)
    choice = ir.Operation.create("torch.prim.If", [op.result.type], [is_idle], regions=2)
    choice.location = ir.Location.name(_SHORTCUT, op.location)
    for region, make in zip(
        choice.regions, [lambda: cast(x, op.result.type), lambda: op.clone().result], strict=True
    ):
        with ir.InsertionPoint(region.blocks.append()):
            ir.Operation.create("torch.prim.If.yield", [], [make()])
    return choice.result


def drop_shortcuts(module: ir.Module) -> None:
    """For the jit, whose time to free buffers grows with the square of the number of branches."""
    found = [
        op for op in mlir.walk(module, "scf.if") if _SHORTCUT in mlir.origin(op.location).names
    ]
    for op in found if len(found) > _MOST_SHORTCUTS else ():
        *body, end = op.regions[1].blocks[0].operations
        for inner in body:
            inner.move_before(op)
        for old, new in zip(op.results, end.operands, strict=True):
            old.replace_all_uses_with(new)
        op.erase()


def _unless_one(a: ir.Value, b: ir.Value) -> ir.Value:
    """`b if a == 1 else a`."""
    is_one = create("torch.aten.Int.bool", INT, create("torch.aten.eq.int", BOOL, a, integer(1)))
    change = create("torch.aten.mul.int", INT, is_one, create("torch.aten.sub.int", INT, b, a))
    return create("torch.aten.add.int", INT, a, change)
