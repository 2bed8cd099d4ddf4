"""Workarounds made in the linalg that upstream produces."""

import re

from torch_mlir import ir
from torch_mlir.dialects import arith, linalg, tensor

from workbench.support.common.build import create, producer_of
from workbench.worker.ir import mlir
from workbench.worker.ir.values import dynamic_sizes
from workbench.worker.workarounds.declaring import Phase, workaround

_MOST_FACTORS = 16
_WINDOWED = "linalg.*conv_* linalg.pooling_* linalg.generic"
_STRIDED = re.compile(r"(d\d+) \* \d+ \+ (d\d+)(?: \* (\d+))?")  # the window, the tap, the dilation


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


@workaround(Phase.LOWERED, "linalg.matmul linalg.batch_matmul", on="linalg")
def product_in_int32(op: ir.Operation) -> None:
    """int32 is multiplied in 64 bits and then cut, which is slow, and too wide for IREE's tiles."""
    cuts = [use.owner.operation for use in op.result.uses]
    is_cut = len(cuts) == 1 and bool(mlir.walk(cuts[0], "arith.trunci"))
    if not is_cut or {str(x.type.element_type) for x in [*op.operands][:2]} != {"i32"}:
        return
    (a, b, _), (cut,) = op.operands, cuts
    with ir.InsertionPoint(cut):
        zeros = linalg.fill(arith.constant(a.type.element_type, 0), outs=[cut.operands[1]])
        product = getattr(linalg, op.name.removeprefix("linalg."))(a, b, outs=[zeros])
    product.owner.attributes["indexing_maps"] = op.attributes["indexing_maps"]  # or IREE crashes
    cut.result.replace_all_uses_with(product)
    cut.erase()
    op.erase()


@workaround(Phase.LOWERED, _WINDOWED, on="linalg", fault="IREE")
def crop_to_one_window(op: ir.Operation) -> None:
    """A single window that stops short of the input's end gives invalid IR."""
    if len(op.operands) < 3 or not len(op.results):
        return
    places, *others = ([*map(str, each.value.results)] for each in linalg.get_indexing_maps(op))
    if not any(windows := [_STRIDED.fullmatch(place) for place in places]):
        return
    image, *rest = op.operands
    pairs = zip(others, rest, strict=True)
    loops = {
        name: size for names, x in pairs for name, size in zip(names, x.type.shape, strict=True)
    }
    sizes = list(image.type.shape)
    for dim, window in enumerate(windows):
        if window and loops.get(window[1]) == 1 and min(loops[window[2]], sizes[dim]) > 0:
            sizes[dim] = (loops[window[2]] - 1) * int(window[3] or 1) + 1
    if sizes != list(image.type.shape):
        cropped, rank = ir.RankedTensorType.get(sizes, image.type.element_type), len(sizes)
        op.operands[0] = tensor.extract_slice(
            cropped, image, [], dynamic_sizes(image), [], [0] * rank, sizes, [1] * rank
        )
