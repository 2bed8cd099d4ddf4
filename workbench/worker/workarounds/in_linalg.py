"""Workarounds made in the linalg that upstream produces."""

from torch_mlir import ir
from torch_mlir.dialects import arith

from workbench.support.common.build import create, producer_of
from workbench.worker.ir import mlir
from workbench.worker.workarounds.declaring import Phase, workaround

_MOST_FACTORS = 16


@workaround(Phase.LOWERED, "linalg.generic", on="linalg")
def index_of_nan(op: ir.Operation) -> None:
    """`argmax` and `max.dim` pass over a NaN, where torch takes the first one."""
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


@workaround(Phase.LOWERED, "math.fpowi", on="linalg")
def high_power(op: ir.Operation) -> ir.Value | None:
    """Repeated squaring doubles the error each time, and takes 32 bits of the exponent."""
    x, exponent = op.operands
    maker = producer_of(exponent)
    held = maker.attributes.get("value") if maker else None
    if held is not None and abs(held.value) <= _MOST_FACTORS:
        return None
    return create("math.powf", x.type, x, arith.sitofp(x.type, exponent))
