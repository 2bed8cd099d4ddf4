"""A target's loops and branches in `scf`, which both runners take."""

from torch_mlir import ir

from workbench.support.common.build import create, index, terminator_of
from workbench.worker.ir import mlir
from workbench.worker.regions import blocks

_LOOPS, _BRANCHES = ("stablehlo.while", "tosa.while_loop"), ("stablehlo.if", "tosa.cond_if")


def to_scf(module: ir.Module) -> None:
    for op in mlir.walk(module, *_LOOPS, *_BRANCHES):
        with ir.InsertionPoint(op), op.location:
            made = _loop(op) if op.name in _LOOPS else _branch(op)
        for old, new in zip(op.results, made.results, strict=True):
            old.replace_all_uses_with(new)
        op.erase()


def _loop(op: ir.Operation) -> ir.Operation:
    test, body = (region.blocks[0] for region in op.regions)
    made, end = blocks.like(op, "scf.while", op.operands), terminator_of(test)
    with ir.InsertionPoint(end):
        ir.Operation.create(end.name, [], [_truth(end.operands[0]), *test.arguments])
    end.erase()
    blocks.move(test, made.regions[0], "scf.condition")
    blocks.move(body, made.regions[1], "scf.yield")
    return made


def _branch(op: ir.Operation) -> ir.Operation:
    condition, *given = op.operands
    made = blocks.like(op, "scf.if", [_truth(condition)])
    for old, new in zip(op.regions, made.regions, strict=True):
        blocks.move(old.blocks[0], new, "scf.yield", given)
    return made


def _truth(condition: ir.Value) -> ir.Value:
    return create("tensor.extract", "i1", condition, *[index(0)] * condition.type.rank)
