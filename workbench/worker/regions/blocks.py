"""Moving a block into a region of a new op."""

from collections.abc import Sequence

from torch_mlir import ir

from workbench.support.common.build import terminator_of


def like(op: ir.Operation, name: str, operands: Sequence[ir.Value]) -> ir.Operation:
    """With the result types of `op`, and two empty regions."""
    return ir.Operation.create(
        name, [r.type for r in op.results], list(operands), regions=2
    ).operation


def move(block: ir.Block, region: ir.Region, end: str, outer: Sequence[ir.Value] = ()) -> None:
    """It ends with an op named `end`, and reads `outer` in the place of its arguments."""
    old = terminator_of(block)
    ir.Operation.create(end, [], list(old.operands), loc=old.location, ip=ir.InsertionPoint(old))
    old.erase()
    for position, value in reversed(list(enumerate(outer))):
        block.arguments[position].replace_all_uses_with(value)
        block.erase_argument(position)
    block.append_to(region)


def while_first_holds(op: ir.Operation, name: str, body: ir.Block, end: str) -> ir.Operation:
    loop = like(op, name, op.operands)
    test = loop.regions[0].blocks.append(*(value.type for value in op.operands))
    ir.Operation.create(end, [], [test.arguments[0]], ip=ir.InsertionPoint(test))
    move(body, loop.regions[1], end)
    return loop
