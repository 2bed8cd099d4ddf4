"""Repairs that the iree runner makes, of what IREE miscompiles or cannot compile."""

import re
from collections.abc import Iterable, Iterator

from torch_mlir import ir
from torch_mlir.dialects import arith, linalg, tensor

from workbench.common.build import create, index, producer_of, terminator_of
from workbench.worker.ir import fusion, mlir
from workbench.worker.repairs.values import dynamic_dims, dynamic_sizes, is_tensor

_FIXED_OPERANDS = {"scf.while": 0, "scf.for": 3, "scf.if": 1, "scf.condition": 1}  # not passed on
_VIEW = "!hal.buffer_view"
_FUSABLE = re.compile(r"tensor\.|linalg\.(generic|transpose|broadcast|copy)")
_ACCUMULATING = ("arith.addi", "arith.addf", "arith.muli", "arith.mulf")
_VIEWS = re.compile(r"tensor\.(extract_slice|collapse_shape|expand_shape|cast)")


def drop_checks_in_kernels(module: ir.Module) -> None:
    """IREE ignores them in the end, but first they keep its fusion from ever settling."""
    for check in mlir.walk(module, "cf.assert"):
        if check.parent.name == "linalg.generic":
            check.erase()


def keep_what_is_overwritten(module: ir.Module) -> None:
    for op, position, written in _reads_of_the_written(module):
        with ir.InsertionPoint(op), op.location:
            op.operands[position] = _fenced(op.operands[position])
            _keep_unchanged(written, op.block)


def may_read_the_overwritten(code: bytes) -> bool:
    """A job: whether this module needs the repair above."""
    with mlir.opened(code) as module:
        return any(True for _ in _reads_of_the_written(module))


def _reads_of_the_written(module: ir.Module) -> Iterator[tuple[ir.Operation, int, ir.Value]]:
    """Each op that writes in place, an operand that IREE may take from that buffer, and the buffer.

    IREE copies a slice over itself from front to back, and fuses a scatter's operands into it.
    It also writes into an argument that is returned as it came.
    """
    for op in mlir.walk(module, "tensor.insert_slice"):
        part, whole = op.operands[0], op.operands[1]
        if _base_of(part) == _base_of(whole):
            yield op, 0, whole
    for op in mlir.walk(module, "tm_tensor.scatter"):
        *read, table = op.operands
        sources = _fusable_into(table)
        yield from ((op, n, table) for n, x in enumerate(read) if sources & _fusable_into(x))
    for op in mlir.walk(module, "tensor.insert_slice", "tm_tensor.scatter"):
        base = _base_of(op.operands[1 if op.name == "tensor.insert_slice" else -1])
        results = terminator_of(op.block).operands
        if not producer_of(base) and base in map(_base_of, filter(is_tensor, results)):
            yield op, 0, base


def _fusable_into(x: ir.Value) -> set[ir.Value]:
    """`x`, and the tensors from which it is made by views and kernels without a reduction."""
    found, left = set(), [x]
    while left:
        producer = producer_of(x := left.pop())
        if x in found or (producer and producer.name == "tensor.empty"):
            continue
        found.add(x)
        if producer and _FUSABLE.match(producer.name) and not _reduces(producer):
            left += filter(is_tensor, mlir.read_by(producer))
    return found


def _reduces(op: ir.Operation) -> bool:
    return "reduction" in str(op.attributes.get("iterator_types", ""))


def _base_of(x: ir.Value) -> ir.Value:
    while (producer := producer_of(x)) and (_VIEWS.fullmatch(producer.name) or _copies(producer)):
        x = producer.operands[0]
    return x


def _copies(op: ir.Operation) -> bool:
    """IREE may find that the copy moves nothing, and drop it."""
    if not op.name.startswith("linalg.") or len(op.regions) != 1:
        return False
    body = op.regions[0].blocks[0]
    return is_tensor(op.operands[0]) and list(terminator_of(body).operands) == [body.arguments[0]]


def fence_constant_terms(module: ir.Module) -> None:
    """IREE adds a whole vector of terms only once if they fuse to a constant, as `x == x` does."""
    totals = [op for op in mlir.walk(module, "linalg.generic") if _reduces(op)]
    names = {f"total {number}": op for number, op in enumerate(totals)}
    if not totals:
        return
    copy = module.operation.clone(ip=False)
    for name, op in zip(names, filter(_reduces, mlir.walk(copy, "linalg.generic")), strict=True):
        end = terminator_of(op.regions[0].blocks[0])
        for step in filter(None, map(producer_of, end.operands)):
            step.location = ir.Location.name(name)
    fusion.fuse_elementwise(copy)
    mlir.run_passes(copy, "cse,canonicalize,cse,canonicalize")
    for step in mlir.walk(copy, *_ACCUMULATING):
        if not (
            found := [names[name] for name in mlir.origin(step.location).names if name in names]
        ):
            continue
        sources = (x for each in list(step.parent.operands)[:-1] for x in _fusable_into(each))
        if _reads_a_constant(step) or any(map(_fills, filter(None, map(producer_of, sources)))):
            for op in found:
                with ir.InsertionPoint(op), op.location:
                    op.operands[0] = _fenced(op.operands[0])


def _reads_a_constant(op: ir.Operation) -> bool:
    return any(maker.block != op.block for maker in filter(None, map(producer_of, op.operands)))


def _fills(op: ir.Operation) -> bool:
    return op.name == "linalg.generic" and _reads_a_constant(terminator_of(op.regions[0].blocks[0]))


def angle_of_zeros(module: ir.Module) -> None:
    """IREE divides the operands of `atan2`: two zeros or infinities give NaN, and -0 no sign."""
    for op in mlir.walk(module, "math.atan2", "stablehlo.atan2"):
        y, x = op.operands
        with ir.InsertionPoint.after(op), op.location:
            signed = create("math.copysign", y.type, op.result, y)
        op.result.replace_all_uses_except(signed, producer_of(signed))
        with ir.InsertionPoint(op), op.location:
            height, width = (create("math.absf", x.type, each) for each in (y, x))
            is_edge = arith.cmpf(arith.CmpFPredicate.OEQ, arith.addf(x, x), x)
            is_vague = arith.andi(is_edge, arith.cmpf(arith.CmpFPredicate.OEQ, height, width))
            one = _ones_like(x)
            unit = create("math.copysign", x.type, one, x)
            op.operands[0] = arith.select(is_vague, arith.minimumf(height, one), height)
            op.operands[1] = arith.select(is_vague, unit, x)


def _ones_like(x: ir.Value) -> ir.Value:
    if not is_tensor(x):
        return arith.constant(x.type, 1.0)
    one = arith.constant(x.type.element_type, 1.0)
    return create("tensor.splat", x.type, one, *dynamic_sizes(x))


def fence_gathers(module: ir.Module) -> None:
    """IREE fuses a strided slice into a gather from it, and then cannot generate the code."""
    for read in mlir.walk(module, "tensor.extract"):
        table = read.operands[0]
        if read.parent.name == "linalg.generic" and producer_of(table):
            with ir.InsertionPoint(read.parent), read.location:
                read.operands[0] = _fenced(table)


def fence_operands(module: ir.Module) -> None:
    """IREE fuses what makes them into a scatter or a sum, and puts their `?` sizes on the stack."""
    for op in mlir.walk(module, "tm_tensor.scatter", "linalg.generic"):
        if op.name == "tm_tensor.scatter" or _reduces(op):
            with ir.InsertionPoint(op), op.location:
                for position, operand in enumerate(op.operands):
                    if is_tensor(operand) and not operand.type.has_static_shape:
                        op.operands[position] = _fenced(operand)


def _fenced(x: ir.Value) -> ir.Value:
    """IREE does not know that the two sides of a fence share a buffer, so neither is written to."""
    fence = create("util.optimization_barrier", x.type, x)
    fenced = create("flow.tensor.tie_shape", x.type, fence, *dynamic_sizes(x))
    for side in (x, fenced):
        _keep_unchanged(side, _block_of(side))
    return fenced


def gather_reflections(module: ir.Module) -> None:
    """A reflecting pad reads by a map such as `-d1 + 63`, of which IREE makes invalid tiles."""
    for op in mlir.walk(module, "linalg.generic"):
        if not (reflected := _reflected_dims(op)):
            continue
        source, body = op.operands[0], op.regions[0].blocks[0]
        with ir.InsertionPoint.at_block_begin(body), op.location:
            places = [linalg.IndexOp(dim).result for dim in range(source.type.rank)]
            for dim, last in reflected.items():
                places[dim] = create("arith.subi", "index", index(last), places[dim])
            body.arguments[0].replace_all_uses_with(tensor.extract(source, places))
        with ir.InsertionPoint(op), op.location:
            op.operands[1] = create("tensor.empty", source.type, *dynamic_sizes(source))
        identity = op.attributes["indexing_maps"][1]
        op.attributes["indexing_maps"] = ir.ArrayAttr.get([identity, identity])


def _reflected_dims(op: ir.Operation) -> dict[int, int]:
    """The last index of each dimension that is read backwards, if that is all that `op` does."""
    if len(op.operands) != 2 or op.operands[0].type != op.operands[1].type:
        return {}
    read, written = (each.value for each in op.attributes["indexing_maps"])
    if not _copies(op) or written != ir.AffineMap.get_identity(read.n_dims, op.context):
        return {}
    reflected = {}
    for dim, place in enumerate(map(str, read.results)):
        if backwards := re.fullmatch(rf"-d{dim} \+ (\d+)", place):
            reflected[dim] = int(backwards[1])
        elif place != f"d{dim}":
            return {}
    return reflected


def pass_values_by_list(module: ir.Module) -> None:
    """IREE miscompiles values that pass into and out of regions, without a word.

    It sizes the copy of a tensor that starts empty as 0, and its VM lets a 64-bit value on an edge
    overwrite a 32-bit one. So each edge stores its values in a list, tensors as buffer views, and
    the other end takes them out. The cost is that nothing carried is written in place.
    """
    for op in mlir.walk(module, *_FIXED_OPERANDS.keys() - {"scf.condition"}):
        if op.parent.name != "func.func" and not op.parent.name.startswith("scf."):
            continue  # part of one kernel
        blocks = [block for region in op.regions for block in region.blocks]
        senders = [op, *map(terminator_of, blocks)]
        with op.location:
            for value in filter(is_tensor, mlir.captured_by(op)):
                _keep_unchanged(value, _block_of(value))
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


def _block_of(value: ir.Value) -> ir.Block:
    producer = producer_of(value)
    return producer.block if producer else value.owner


def _send(sender: ir.Operation, slots: ir.Value) -> None:
    first = _FIXED_OPERANDS.get(sender.name, 0)
    for slot, position in enumerate(range(first, len(sender.operands))):
        value = sender.operands[position]
        if is_tensor(value):
            _keep_unchanged(value, sender.block)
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
            _keep_unchanged(item, block)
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


def _keep_unchanged(value: ir.Value, block: ir.Block) -> None:
    """IREE lets a tensor's last user write to it, though a view or a later trip needs it."""
    with ir.InsertionPoint(terminator_of(block)):
        create("util.optimization_barrier", value.type, value)
