"""A long function as calls of short ones. MLIR and LLVM take more than linear time on each."""

from torch_mlir import ir
from torch_mlir.dialects import func

from workbench.common.build import producer_of
from workbench.worker.ir import mlir

_LONG, _PART = 6000, 600  # ops, with those in their regions


def split_long_function(module: ir.Module) -> None:
    (function,) = mlir.functions(module).values()
    blocks = function.regions[0].blocks
    if len(blocks) > 1 or len(mlir.walk(function)) < _LONG:
        return
    part: list[ir.Operation] = []
    size = 0
    for op in [op.operation for op in blocks[0].operations][:-1]:
        if not _is_made_again(op):
            part.append(op)
            size += len(mlir.walk(op))
        if size >= _PART:
            _outline(part, function, f"workbench_part_{len(module.body.operations)}")
            part, size = [], 0


def _is_made_again(op: ir.Operation | None) -> bool:
    """In each part that uses it, where it can be folded, or written to."""
    if op is None or len(op.regions) or len(op.results) != 1:
        return False
    return op.name == "tensor.empty" or "const" in op.name


def _outline(part: list[ir.Operation], home: ir.Operation, name: str) -> None:
    inside = dict.fromkeys(inner for op in part for inner in mlir.walk(op))
    made = [
        result
        for op in part
        for result in op.results
        if any(use.owner.operation not in inside for use in result.uses)
    ]
    function = func.FuncOp(name, ([], []), visibility="private", ip=ir.InsertionPoint(home))
    block, given, copies = function.add_entry_block(), [], {}

    def local(value: ir.Value) -> ir.Value:
        producer = producer_of(value)
        if (producer or value.owner.owner.operation) in inside:
            return value
        if value not in copies and producer and _is_made_again(producer):
            operands = list(map(local, producer.operands))
            copies[value] = (copy := producer.clone(ir.InsertionPoint(block))).result
            for position, operand in enumerate(operands):
                copy.operands[position] = operand
        elif value not in copies:
            given.append(value)
            copies[value] = block.add_argument(value.type, value.location)
        return copies[value]

    place = ir.Operation.create("func.return", ip=ir.InsertionPoint(part[0]))
    for op in part:
        for inner in mlir.walk(op):
            for position, operand in enumerate(inner.operands):
                inner.operands[position] = local(operand)
        block.append(op)
    signature = ir.FunctionType.get([x.type for x in given], [x.type for x in made])
    function.attributes["function_type"] = ir.TypeAttr.get(signature)
    call = func.CallOp(function, given, ip=ir.InsertionPoint(place))
    place.erase()
    for old, new in zip(made, call.results, strict=True):
        for use in [use for use in old.uses if use.owner.operation not in inside]:
            use.owner.operands[use.operand_number] = new
    func.ReturnOp(made, ip=ir.InsertionPoint(block))
