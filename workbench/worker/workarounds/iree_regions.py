"""The workaround of the iree runner for loops and branches."""

from collections.abc import Iterable

from torch_mlir import ir

from workbench.support.common.build import create, index, terminator_of
from workbench.worker.ir import mlir
from workbench.worker.ir.values import dynamic_dims, dynamic_sizes, is_tensor
from workbench.worker.workarounds.declaring import MODULE, Phase, workaround
from workbench.worker.workarounds.iree_buffers import keep_unchanged

_FIXED_OPERANDS = {"scf.while": 0, "scf.for": 3, "scf.if": 1, "scf.condition": 1}  # not passed on
_VIEW = "!hal.buffer_view"


@workaround(Phase.IREE_BUFFERS, MODULE, fault="IREE")
def pass_values_by_list(module: ir.Operation) -> None:
    """Values that pass into and out of regions are silently mis-sized or mixed up.

    IREE sizes the copy of a tensor that starts empty as 0, and its VM lets a 64-bit value on an
    edge overwrite a 32-bit one. So each edge stores its values in a list, tensors as buffer views,
    and the other end takes them out. The cost is that nothing carried is written in place.
    """
    for op in mlir.walk(module, *_FIXED_OPERANDS.keys() - {"scf.condition"}):
        if op.parent.name != "func.func" and not op.parent.name.startswith("scf."):
            continue  # part of one kernel
        blocks = [block for region in op.regions for block in region.blocks]
        senders = [op, *map(terminator_of, blocks)]
        with op.location:
            for value in filter(is_tensor, mlir.captured_by(op)):
                keep_unchanged(value)
            with ir.InsertionPoint(op):
                count = index(max(len(sender.operands) for sender in senders))
                slots = create("util.list.create", "!util.list<?>", count)
                ir.Operation.create("util.list.resize", [], [slots, count])
            for sender in senders:
                with ir.InsertionPoint(sender):
                    _send(sender, slots)
            for block in blocks:
                with ir.InsertionPoint.at_block_begin(block):
                    counters = 1 if op.name == "scf.for" else 0
                    _receive(list(block.arguments)[counters:], slots, block)
            with ir.InsertionPoint.after(op):
                _receive(op.results, slots, op.block)


def _send(sender: ir.Operation, slots: ir.Value) -> None:
    first = _FIXED_OPERANDS.get(sender.name, 0)
    for slot, position in enumerate(range(first, len(sender.operands))):
        value = sender.operands[position]
        if is_tensor(value):
            keep_unchanged(value, sender.block)
            sizes, encoding = dynamic_sizes(value), ir.TypeAttr.get(value.type)
            value = create("hal.tensor.export", _VIEW, value, *sizes, source_encoding=encoding)
        ir.Operation.create("util.list.set", [], [slots, index(slot), value])
        sender.operands[position] = index(0)  # which holds its place


def _receive(values: Iterable[ir.Value], slots: ir.Value, block: ir.Block) -> None:
    for slot, value in enumerate(values):
        kind = _VIEW if is_tensor(value) else value.type
        item = create("util.list.get", kind, slots, index(slot))
        if is_tensor(value):
            item = _imported(item, value.type)
            keep_unchanged(item, block)
        value.replace_all_uses_with(item)
        value.set_type(ir.IndexType.get())


def _imported(view: ir.Value, tensor_type: ir.Type) -> ir.Value:
    size = ir.IndexType.get()
    sizes = [
        create("hal.buffer_view.dim", size, view, index=ir.IntegerAttr.get(size, dim))
        for dim in dynamic_dims(tensor_type)
    ]
    attributes = {
        "target_encoding": ir.TypeAttr.get(tensor_type),
        "operandSegmentSizes": ir.DenseI32ArrayAttr.get([1, len(sizes), 0, 0]),
    }
    return create("hal.tensor.import", tensor_type, view, *sizes, **attributes)
