"""Elementwise ops and products of a model or of pasted IR: upstream lets no `?` broadcast."""

import functools
import re
from collections.abc import Collection

from torch_mlir import ir

from workbench.support.common.build import BOOL, INT, cast, create, integer, producer_of
from workbench.worker.ir import mlir
from workbench.worker.ir.values import constant_of, type_of
from workbench.worker.workarounds.declaring import Phase, workaround

_ELEMENTWISE = re.compile(
    r"torch\.aten\.(add|r?sub|mul|div|pow|remainder|fmod|eq|ne|[lg][te]|maximum|minimum|where|atan2"
    r"|lerp|clamp|logical_\w+|bitwise_\w+|matmul|bmm)\b"
)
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
    for op in mlir.walk(module) if locations else ():
        if _ELEMENTWISE.match(op.name) and str(op.location) in locations:
            with ir.InsertionPoint(op), op.location:
                _stretch(op)


def _meetings(op: ir.Operation) -> dict[int, list[int]]:
    """By dimension, counted from the end, the operands whose sizes meet, if one is a `?`."""
    sizes: dict[int, dict[int, int | None]] = {}
    for position, operand in enumerate(op.operands if len(op.operands) > 1 else ()):
        for dim, size in enumerate(reversed(type_of(operand).shape), 1):
            if size != 1 and (dim > 2 or mlir.op_name(op) not in _PRODUCTS):
                sizes.setdefault(-dim, {})[position] = size
    return {dim: list(s) for dim, s in sizes.items() if len(s) > 1 and None in s.values()}


def _stretch(op: ir.Operation) -> None:
    message = {"message": ir.StringAttr.get(f"{mlir.op_name(op)}: the sizes do not broadcast")}
    wanted: dict[int, dict[int, ir.Value]] = {}  # by operand and dimension
    for dim, positions in _meetings(op).items():
        operands = [op.operands[position] for position in positions]
        sizes = [create("torch.aten.size.int", INT, x, integer(dim)) for x in operands]
        known = next((n for x in operands if (n := type_of(x).shape[dim]) is not None), None)
        common = functools.reduce(_unless_one, sizes) if known is None else integer(known)
        for position, x, size in zip(positions, operands, sizes, strict=True):
            if type_of(x).shape[dim] is None:
                fits = create("torch.aten.eq.int", BOOL, _unless_one(size, common), common)
                ir.Operation.create("torch.runtime.assert", [], [fits], message)
                wanted.setdefault(position, {})[dim] = common
    for position, changes in wanted.items():
        old = type_of(x := op.operands[position])
        dims = range(-len(old.shape), 0)
        sizes = [changes.get(dim) or integer(-1) for dim in dims]  # which keeps a size
        shape = [constant_of(changes[dim]) if dim in changes else old.shape[dim] for dim in dims]
        listed = create("torch.prim.ListConstruct", "!torch.list<int>", *sizes)
        result = old._replace(shape=tuple(shape)).mlir  # type: ignore[arg-type]
        op.operands[position] = create("torch.aten.broadcast_to", result, x, listed)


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
    sizes = {dim: create("torch.aten.size.int", INT, x, integer(dim)) for dim in changed}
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
