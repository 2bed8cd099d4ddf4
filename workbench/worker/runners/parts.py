"""A long function as calls of short ones. MLIR and LLVM take more than linear time on each."""

from torch_mlir import ir
from torch_mlir.dialects import func

from workbench.support.common.build import producer_of
from workbench.worker.ir import isolate, mlir

_LONG, _PART = 6000, 600  # ops, with those in their regions


def split_long_function(module: ir.Module) -> None:
    (function,) = mlir.functions(module).values()
    blocks = function.regions[0].blocks
    if len(blocks) > 1 or len(mlir.walk(function)) < _LONG:
        return
    part: list[ir.Operation] = []
    size = 0
    for op in [op.operation for op in blocks[0].operations][:-1]:
        if not isolate.is_made_again(op):
            part.append(op)
            size += len(mlir.walk(op))
        if size >= _PART:
            _outline(part, function, f"workbench_part_{len(module.body.operations)}")
            part, size = [], 0
    if part:  # or it might write to a result that shares its buffer with another, unseen
        _outline(part, function, "workbench_last_part")


def _outline(part: list[ir.Operation], home: ir.Operation, name: str) -> None:
    inside = {inner: None for op in part for inner in mlir.walk(op)}
    own = {result for op in inside for result in op.results}
    own.update(x for op in inside for region in op.regions for b in region for x in b.arguments)
    # Found before any edit, since an op's hash changes with its operands.
    later_uses = [
        (result, use.owner, use.operand_number)
        for op in part
        for result in op.results
        for use in result.uses
        if use.owner.operation not in inside
    ]
    made = list(dict.fromkeys(result for result, _, _ in later_uses))
    function = func.FuncOp(name, ([], []), visibility="private", ip=ir.InsertionPoint(home))
    block, given, copies = function.add_entry_block(), [], {x: x for x in own}

    def local(value: ir.Value) -> ir.Value:
        if (
            value not in copies
            and (producer := producer_of(value))
            and isolate.is_made_again(producer)
        ):
            operands = list(map(local, producer.operands))
            copies[value] = (copy := producer.clone(ir.InsertionPoint(block))).result
            for position, operand in enumerate(operands):
                copy.operands[position] = operand
        elif value not in copies:
            given.append(value)
            copies[value] = block.add_argument(value.type, value.location)
        return copies[value]

    placeholder = ir.Operation.create("func.return", ip=ir.InsertionPoint(part[0]))
    for op in part:
        for inner in mlir.walk(op):
            for position, operand in enumerate(inner.operands):
                inner.operands[position] = local(operand)
        block.append(op)
    func.ReturnOp(made, ip=ir.InsertionPoint(block))
    signature = ir.FunctionType.get([x.type for x in given], [x.type for x in made])
    function.attributes["function_type"] = ir.TypeAttr.get(signature)
    results = func.CallOp(function, given, ip=ir.InsertionPoint(placeholder)).results
    placeholder.erase()
    returned = dict(zip(made, results, strict=True))
    for result, user, position in later_uses:
        user.operands[position] = returned[result]
