"""Repairs made in the linalg that upstream produces."""

from torch_mlir import ir
from torch_mlir.dialects import arith

from workbench.common.records import Plan
from workbench.worker.ir import mlir


def finish(module: ir.Module, plan: Plan, dtypes: frozenset[str]) -> None:
    for op in mlir.walk(module, "linalg.generic") if plan.repairs else ():
        index_of_nan(op)


def index_of_nan(op: ir.Operation) -> None:
    """A search for an extreme and its index passes over a NaN, which torch takes for the extreme.

    `argmax` has one input, and keeps the first NaN. A pool has its window too, and keeps the last.
    """
    if len(op.results) != 2 or not mlir.walk(op, "arith.maximumf", "arith.minimumf"):
        return
    new, *_, best, _ = op.regions[0].blocks[0].arguments
    for beats in mlir.walk(op, "arith.cmpf"):
        if list(beats.operands) == [new, best] and mlir.is_used(op.results[1]):
            with ir.InsertionPoint.after(beats), beats.location:
                wins = arith.cmpf(arith.CmpFPredicate.UNO, new, new)
                if len(op.operands) == 3:
                    wins = arith.andi(wins, arith.cmpf(arith.CmpFPredicate.ORD, best, best))
                either = arith.ori(beats.result, wins)
            beats.result.replace_all_uses_except(either, either.owner.operation)
