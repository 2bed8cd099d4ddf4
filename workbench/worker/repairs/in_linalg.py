"""Repairs made in the linalg that upstream produces."""

from torch_mlir import ir
from torch_mlir.dialects import arith

from workbench.common.build import create, producer_of
from workbench.common.records import Plan
from workbench.worker.ir import mlir

_MOST_FACTORS = 16


def finish(module: ir.Module, plan: Plan, dtypes: frozenset[str]) -> None:
    for op in mlir.walk(module, "linalg.generic") if plan.repairs else ():
        index_of_nan(op)
    for op in mlir.walk(module, "math.fpowi") if plan.repairs else ():
        high_power(op)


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


def high_power(op: ir.Operation) -> None:
    """Squaring again and again doubles the error each time, and takes 32 bits of the exponent."""
    x, exponent = op.operands
    maker = producer_of(exponent)
    held = maker.attributes.get("value") if maker else None
    if held is not None and abs(held.value) <= _MOST_FACTORS:
        return
    with ir.InsertionPoint(op), op.location:
        power = create("math.powf", x.type, x, arith.sitofp(x.type, exponent))
    op.result.replace_all_uses_with(power)
    op.erase()
