"""Repairs made in the linalg that upstream produces."""

from torch_mlir import ir
from torch_mlir.dialects import arith

from workbench.common.records import Plan
from workbench.worker.ir import mlir


def finish(module: ir.Module, plan: Plan, dtypes: frozenset[str]) -> None:
    for op in mlir.walk(module, "linalg.generic") if plan.repairs else ():
        index_of_nan(op)


def index_of_nan(op: ir.Operation) -> None:
    """The search for an extreme and its index passes over a NaN. torch takes the first one."""
    is_search = (len(op.operands), len(op.results)) == (3, 2) and mlir.is_used(op.results[1])
    if not is_search or not mlir.walk(op, "arith.maximumf", "arith.minimumf"):
        return
    new, best, _ = op.regions[0].blocks[0].arguments
    for beats in mlir.walk(op, "arith.cmpf"):
        with ir.InsertionPoint.after(beats), beats.location:
            is_nan = arith.cmpf(arith.CmpFPredicate.UNO, new, new)
            is_first = arith.cmpf(arith.CmpFPredicate.ORD, best, best)
            either = arith.ori(beats.result, arith.andi(is_nan, is_first))
        beats.result.replace_all_uses_except(either, either.owner.operation)
