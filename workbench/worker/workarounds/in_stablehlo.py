"""Workarounds for slices, convolutions and products on StableHLO."""

import functools
import itertools
import re

import numpy as np
from torch_mlir import ir

from workbench.support.common.build import BOOL, INT, create, integer, producer_of
from workbench.worker.ir.values import constant_of
from workbench.worker.workarounds.declaring import Phase, workaround


@workaround(Phase.CONVERTING, "aten.slice.Tensor", on="stablehlo")
def slice_to_zero(op: ir.Operation) -> None:
    """An end that turns out to be 0 is taken for the length. Then the start goes there too."""
    x, dim, start, end, _ = op.operands
    is_positive = isinstance(known := constant_of(end), int) and known > 0
    if str(end.type) != INT or is_positive or "?" not in str(op.result.type):
        return
    back = create("torch.aten.neg.int", INT, create("torch.aten.size.int", INT, x, dim))
    start = start if str(start.type) == INT else integer(0)
    for name, bound in (("eq", integer(0)), ("le", back)):
        holds = create(f"torch.aten.{name}.int", BOOL, end, bound)
        is_zero = create("torch.aten.Int.bool", INT, holds)
        far = create("torch.aten.mul.int", INT, is_zero, integer(2**60))
        start = create("torch.aten.add.int", INT, start, far)
    op.operands[2] = start


@workaround(Phase.JIT_INPUT, "stablehlo.convolution", on="stablehlo", fault="StableHLO")
def convolve_tap_by_tap(op: ir.Operation) -> ir.Value | None:
    """A kernel is dilated with zeros, which spread a NaN of the input over the gaps."""
    gaps = list(op.attributes.get("rhs_dilation") or [1])
    image, kernel = op.operands
    if max(gaps) == 1 or not kernel.type.has_static_shape:
        return None
    layout = re.findall(r"\[(.*?)\]", str(op.attributes["dimension_numbers"]))[1].split(", ")
    dims = [layout.index(str(axis)) for axis in range(len(gaps))]
    spans = [kernel.type.shape[dim] if gap > 1 else 1 for dim, gap in zip(dims, gaps, strict=True)]
    kept = {name: op.attributes[name] for name in op.attributes if name != "rhs_dilation"}

    def term(taps: tuple[int, ...]) -> ir.Value:
        starts, ends = np.zeros(len(layout), np.int64), np.array(kernel.type.shape)
        padding = np.array(kept["padding"]) + np.zeros((len(gaps), 2), np.int64)
        for axis in np.flatnonzero(np.array(gaps) > 1):
            starts[dims[axis]], ends[dims[axis]] = taps[axis], taps[axis] + 1
            padding[axis] -= taps[axis] * gaps[axis], (spans[axis] - 1 - taps[axis]) * gaps[axis]
        options = kept | {"padding": ir.DenseElementsAttr.get(padding)}
        return create(op.name, op.result.type, image, _slice(kernel, starts, ends), **options)

    terms = map(term, itertools.product(*map(range, spans)))
    return functools.reduce(functools.partial(create, "stablehlo.add", op.result.type), terms)


@workaround(Phase.LOWERED, "stablehlo.convolution", on="stablehlo", fault="IREE")
def convolve_groups_tap_by_tap(op: ir.Operation) -> ir.Value | None:
    """IREE dilates a kernel with zeros too, if there are groups of several channels."""
    groups = op.attributes["feature_group_count"].value
    return convolve_tap_by_tap(op) if 1 < groups < op.operands[0].type.shape[1] else None


def _slice(x: ir.Value, starts: np.ndarray, ends: np.ndarray) -> ir.Value:
    result = ir.RankedTensorType.get((ends - starts).tolist(), x.type.element_type)
    lists = {"start_indices": starts, "limit_indices": ends, "strides": np.ones_like(ends)}
    given = {name: ir.DenseI64ArrayAttr.get(values.tolist()) for name, values in lists.items()}
    return create("stablehlo.slice", result, x, **given)


@workaround(Phase.IREE_INPUT, "stablehlo.multiply", on="stablehlo", fault="IREE")
def product_with_a_mask(op: ir.Operation) -> None:
    """A product with a cast of bools becomes a choice, in which 0 times a NaN is 0."""
    for position, factor in enumerate(op.operands):
        x = factor
        while (maker := producer_of(x)) and re.search("convert|broadcast|reshape", maker.name):
            x = maker.operands[0]
        if str(x.type.element_type) == "i1" and isinstance(factor.type.element_type, ir.FloatType):
            op.operands[position] = create("stablehlo.abs", factor.type, factor)
