"""Workarounds by globals, mainly for what IREE passes into and out of loops and branches."""

import itertools
from collections.abc import Iterator

from torch_mlir import ir
from torch_mlir.dialects import arith

from workbench.support.common.build import create, index, producer_of, terminator_of
from workbench.worker.ir import mlir
from workbench.worker.ir.elements import is_uniform
from workbench.worker.ir.values import is_tensor
from workbench.worker.workarounds.declaring import MODULE, Phase, workaround
from workbench.worker.workarounds.iree_buffers import copy_of, is_argument, views_of

_FIXED_OPERANDS = {"scf.while": 0, "scf.for": 3, "scf.if": 1, "scf.condition": 1}  # not passed on


@workaround(Phase.IREE_KERNELS, MODULE, on="linalg", fault="IREE")
def hide_constant_sizes(module: ir.Operation) -> None:
    """A `?` that proves constant, as the count of `x == x` does, is taken for 0 or is rejected."""
    reads = (op for op in mlir.walk(module, "tensor.extract") if _is_on_host(op))
    counts = [op for op in reads if str(op.result.type) == "i64" and is_uniform(op.operands[0])]
    for number, op in enumerate(counts):
        slot = _declare(f"carried_zero_{number}", op.result.type, module)
        with ir.InsertionPoint.after(op), op.location:
            zero = create("ml_program.global_load", op.result.type, **{"global": slot})
            doubled = arith.addi(zero, zero)  # which stays 0, though IREE cannot tell
            ir.Operation.create("ml_program.global_store", [], [doubled], {"global": slot})
            hidden = arith.addi(op.result, zero)
        op.result.replace_all_uses_except(hidden, hidden.owner.operation)


@workaround(Phase.IREE_BUFFERS, MODULE, fault="IREE")
def pass_values_by_globals(module: ir.Operation) -> None:
    """Values that pass into and out of regions are silently mis-sized or mixed up.

    IREE sizes the copy of a tensor that starts empty as 0, its VM lets a 64-bit value on an edge
    overwrite a 32-bit one, and it gets nested `scf` ops wrong. So the regions become blocks, and
    each edge stores its values in globals. The cost is that nothing carried is written in place.
    """
    ops = [op for op in mlir.walk(module, "scf.while", "scf.for", "scf.if") if _is_on_host(op)]
    if all(map(_is_plain, ops)):
        return
    names = (f"carried_{number}" for number in itertools.count())
    for op in ops:
        with op.location:
            for senders, receivers in _edges(op):
                slots = [_declare(next(names), x.type, module) for x in receivers[0][1]]
                for sender in senders:
                    _send(sender, slots)
                for place, values in receivers:
                    with _just_after(place):
                        _receive(values, slots)
    for end in (e for e in mlir.walk(module, "func.return") if any(map(is_tensor, e.operands))):
        with ir.InsertionPoint(end), end.location:
            _copy_results(end, _declare(next(names), ir.IndexType.get(), module))
    mlir.run_passes(module, "canonicalize,convert-scf-to-cf,canonicalize")


def _copy_results(end: ir.Operation, slot: ir.Attribute) -> None:
    """No tensor can be both stored and returned. With `slot`, no copy folds to a constant."""
    held = create("ml_program.global_load", "index", **{"global": slot})
    never = create("arith.ori", "index", held, index(-2))
    ir.Operation.create("ml_program.global_store", [], [never], {"global": slot})
    for position, result in enumerate(end.operands):
        end.operands[position] = copy_of(result, never) if is_tensor(result) else result


def _is_on_host(op: ir.Operation) -> bool:
    return op.parent.name == "func.func" or (
        op.parent.name in _FIXED_OPERANDS and _is_on_host(op.parent)
    )


def _is_plain(op: ir.Operation) -> bool:
    """IREE is correct on a branch or a counted loop that gives static tensors, unless nested."""
    is_static = all(is_tensor(x) and x.type.has_static_shape for x in op.results)
    is_simple = is_static and op.name != "scf.while" and op.parent.name == "func.func"
    return is_simple and not any(_is_shared(x, op) for x in _passed_on(op))


def _passed_on(op: ir.Operation) -> list[ir.Value]:
    """What may become a result: what a region yields, and the start of a loop that may not run."""
    yielded = [x for region in op.regions for x in terminator_of(region.blocks[0]).operands]
    if op.name == "scf.if":
        return yielded
    start, stop = (producer_of(x) for x in op.operands[:2])
    is_known = start and stop and start.name == stop.name == "arith.constant"
    return yielded if is_known else [*yielded, *op.operands[3:]]


def _is_shared(x: ir.Value, op: ir.Operation) -> bool:
    """IREE frees a result's buffer after its last use, though another tensor may be in it."""
    views, inside = views_of(x), {*mlir.walk(op), op}
    readers = (use.owner.operation for view in views for use in view.uses)
    others = (r for r in readers if r.name != "tensor.dim" and r not in inside)
    return not is_argument(x) and any(not {*other.results} & {*views} for other in others)


def _edges(op: ir.Operation) -> Iterator[tuple[list[ir.Operation], list[tuple]]]:
    """The ops that send the same values, and the places at which those arrive."""
    blocks = [block for region in op.regions for block in region.blocks]
    ends = [*map(terminator_of, blocks)]
    counters = 1 if op.name == "scf.for" else 0
    starts = [(block, [*block.arguments][counters:]) for block in blocks]
    after = op, [*op.results]
    if op.name == "scf.while":
        yield [op, ends[1]], [starts[0]]
        yield [ends[0]], [starts[1], after]
    elif op.name == "scf.for":
        yield [op, *ends], [*starts, after]
    else:
        yield ends, [after]


def _just_after(place: ir.Block | ir.Operation) -> ir.InsertionPoint:
    is_block = isinstance(place, ir.Block)
    return ir.InsertionPoint.at_block_begin(place) if is_block else ir.InsertionPoint.after(place)


def _declare(name: str, kind: ir.Type, module: ir.Operation) -> ir.Attribute:
    attributes = {
        "sym_name": ir.StringAttr.get(name),
        "sym_visibility": ir.StringAttr.get("private"),
        "type": ir.TypeAttr.get(kind),
        "is_mutable": ir.UnitAttr.get(),
    }
    place = ir.InsertionPoint(mlir.walk(module, "func.func")[0])
    ir.Operation.create("ml_program.global", attributes=attributes, ip=place)
    return ir.FlatSymbolRefAttr.get(name)


def _send(sender: ir.Operation, slots: list[ir.Attribute]) -> None:
    with ir.InsertionPoint(sender):
        for position, slot in enumerate(slots, _FIXED_OPERANDS.get(sender.name, 0)):
            value = sender.operands[position]
            if is_tensor(value) and is_argument(value):  # which IREE cannot store
                value = copy_of(value, -1)
            ir.Operation.create("ml_program.global_store", [], [value], {"global": slot})
            sender.operands[position] = index(0)  # which holds its place


def _receive(values: list[ir.Value], slots: list[ir.Attribute]) -> None:
    for value, slot in zip(values, slots, strict=True):
        value.replace_all_uses_with(
            create("ml_program.global_load", value.type, **{"global": slot})
        )
        value.set_type(ir.IndexType.get())
