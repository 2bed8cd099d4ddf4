"""What a node's first result looks like, where ONNX's own inference gives up or is wrong."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import NodeProto

UNKNOWN = -(2**62) - 12345  # stands for a `?` in a shape that is held as a tensor
_KEEPS_ITS_RANK = re.compile(
    r"Pad|Slice|Resize|Tile|DFT|\w*Conv\w*|CenterCropPad|\w*Pool|MaxUnpool"
)

Shape = tuple[int | None, ...]


def improved(node: NodeProto, inputs: Sequence, inferred: Shape | None) -> Shape | None:
    """`inputs` has a `Value` for each operand, or None."""
    rule = _RULES.get(node.op_type)
    shape = rule(node, *inputs) if rule else None
    shape = inferred if shape is None else shape
    if shape is None and any(inputs) and (rank := _rank(node, [*filter(None, inputs)])) is not None:
        return (None,) * rank
    return shape


def _from_operand(node: NodeProto, *inputs: Any) -> Shape | None:
    """A shape that is known in part still gives the rank, and some of the sizes."""
    if inputs[-1].is_constant or (wanted := inputs[-1].partly) is None:
        return None
    sizes = [int(size) if size > 0 else None for size in wanted.flatten()]
    if node.op_type != "Expand":
        return tuple(sizes)
    old = inputs[0].shape or ()
    pairs = zip(
        [1] * (len(sizes) - len(old)) + [*old], [1] * (len(old) - len(sizes)) + sizes, strict=True
    )
    return tuple(a if b == 1 or (b is None and a != 1) else b for a, b in pairs)


def _resized(node: NodeProto, x: Any, _: Any = None, scales: Any = None, *__: Any) -> Shape | None:
    """Runtimes multiply in float32, where 10 × 0.9 is 9. ONNX's inference makes it 8."""
    if not (scales and scales.is_constant and scales.data.size):
        return None
    axes = next((a.ints for a in node.attribute if a.name == "axes"), range(len(x.shape)))
    shape = list(x.shape)
    for axis, scale in zip(axes, scales.data, strict=False):
        shape[axis] = shape[axis] and int(np.float32(shape[axis]) * scale)
    return tuple(shape)


def _padded(_: NodeProto, x: Any, pads: Any = None, *rest: Any) -> Shape | None:
    """Exporters compute all of the pads, though most of them are 0."""
    if not pads or pads.is_constant or pads.shape != (2 * len(x.shape),) or any(rest[1:]):
        return None
    if pads.partly is None:
        return None
    sides = zip(x.shape, *pads.partly.reshape(2, -1).tolist(), strict=True)
    return tuple(None if None in s or UNKNOWN in s or sum(s) < 0 else sum(s) for s in sides)


def _sliced(_: NodeProto, x: Any, *operands: Any) -> Shape | None:
    """The axes that it does not name keep their sizes."""
    axes = operands[2] if len(operands) > 2 else None
    if not (axes and axes.is_constant) or all(v.is_constant for v in operands if v):
        return None
    named = {axis % max(len(x.shape), 1) for axis in axes.data.flatten().tolist()}
    return tuple(None if dim in named else size for dim, size in enumerate(x.shape))


def _squeezed(node: NodeProto, x: Any, axes: Any = None) -> Shape | None:
    """Without axes no `?` may be 1, which the op's decomposition checks."""
    return None if axes or node.attribute else tuple(size for size in x.shape if size != 1)


_RULES: dict[str, Callable] = {
    **dict.fromkeys(["Reshape", "Expand", "ConstantOfShape"], _from_operand),
    **{"Resize": _resized, "Pad": _padded, "Slice": _sliced, "Squeeze": _squeezed},
}


def _rank(node: NodeProto, inputs: list) -> int | None:
    """Where ONNX gives up because it cannot tell the sizes."""
    kind, x, axes = node.op_type, inputs[0], inputs[-1]
    if kind.endswith("Window") or kind == "MelWeightMatrix":
        return 1 if kind.endswith("Window") else 2
    rank = len(x.shape or ())
    options = {attribute.name: attribute.i for attribute in node.attribute}
    count = math.prod(axes.shape) if len(inputs) == 2 and axes.is_small else None
    if kind.startswith("Reduce") and options.get("keepdims", 1):
        return rank
    if kind.startswith("Reduce") and count == 0:
        return rank * options.get("noop_with_empty_axes", 0)
    if count is not None and (kind.startswith("Reduce") or kind in ("Squeeze", "Unsqueeze")):
        return rank + count if kind == "Unsqueeze" else rank - count
    return rank if _KEEPS_ITS_RANK.fullmatch(kind) else None
