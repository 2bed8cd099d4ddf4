"""The old ops to which ONNX's converter gives another meaning, or on which it stops."""

from typing import Any

from onnx import NodeProto, helper

from workbench.errors import Refusal
from workbench.support.common.onnx_graph import at_node, onnx_name
from workbench.worker.onnx.rewrites import Nodes, untyped


def in_modern_form(node: NodeProto, opset: int, rank: int) -> list[NodeProto]:
    """`rank` is that of its first operand, or 0 if that is not known."""
    opsets, rewrite = _REWRITES.get(onnx_name(node), ((), None))
    if not rewrite or opset not in opsets:
        return [node]
    attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    rewrite(nodes := Nodes(node, 17), rank, *node.input, **attributes)
    nodes.made[-1].output[:] = node.output
    return nodes.made


def _over_rows(nodes: Nodes, rank: int, x: str, axis: int = 1) -> None:
    """A softmax went over `axis` and all that follow it."""
    if axis in (-1, rank - 1):
        nodes.add(nodes.node.op_type, x, axis=-1)
    else:
        rows = nodes.add(nodes.node.op_type, nodes.add("Flatten", x, axis=axis), axis=1)
        nodes.add("Reshape", rows, nodes.add("Shape", x), allowzero=1)


def _prelu(nodes: Nodes, rank: int, x: str, slope: str, **_: Any) -> None:
    """It had a slope for each channel."""
    shape = nodes.add("Constant", value_ints=[-1, *[1] * (rank - 2)])
    nodes.add("PRelu", x, nodes.add("Reshape", slope, shape) if rank > 2 else slope)


def _broadcasting(
    nodes: Nodes, rank: int, a: str, b: str, axis: int | None = None, **_: Any
) -> None:
    """The sizes of `b` met those of `a` from `axis` on, and not at the end."""
    if axis is not None and rank:
        ones, start, end = (
            nodes.add("Constant", value_ints=n) for n in ([1] * rank, [0], [rank - axis % rank])
        )
        sizes = nodes.add("Concat", nodes.add("Shape", b), ones, axis=0)
        b = nodes.add("Reshape", b, nodes.add("Slice", sizes, start, end), allowzero=1)
    elif axis:
        raise Refusal(
            "an old `axis` needs the rank of the first operand: declare it", [at_node(nodes.node)]
        )
    nodes.add(nodes.node.op_type, a, b)


def _pad(nodes: Nodes, _: int, x: str, *, pads: list[int], value: float = 0, **mode: Any) -> None:
    """The converter makes its value a float32, whatever it pads."""
    constant = nodes.add("CastLike", nodes.add("Constant", value_float=float(value)), x)
    nodes.add("Pad", x, nodes.add("Constant", value_ints=pads), constant, **mode)


def _upsample(
    nodes: Nodes, _: int, x: str, factors: str = "", *, scales: Any = None, **rest: Any
) -> str:
    factors = factors or nodes.add("Constant", value_floats=scales)
    modes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"} | rest
    return nodes.add("Resize", x, "", factors, **modes)


def _resize(nodes: Nodes, rank: int, x: str, scales: str, mode: bytes = b"nearest") -> None:
    """ONNX Runtime took the next element along an axis that shrinks, and else the one before."""
    if mode == b"nearest":
        one = nodes.add("Constant", value_float=1.0)
        x = _upsample(nodes, rank, x, nodes.add("Min", scales, one), nearest_mode="ceil")
        scales = nodes.add("Max", scales, one)
    _upsample(nodes, rank, x, scales, mode=mode)


def _scan(nodes: Nodes, _: int, lengths: str, *operands: str, **attributes: Any) -> None:
    """It had a batch axis, and a length for each item. That is one Scan inside another."""
    if "directions" in attributes:
        attributes["scan_input_directions"] = attributes.pop("directions")
    states, inner = len(operands) - attributes["num_scan_inputs"], Nodes(nodes.node, 18)
    scanned = [*operands, *filter(None, [lengths])]
    given, results = inner.names(len(scanned)), inner.names(len(nodes.node.output))
    items = given[: len(operands)]
    if lengths:
        zero = inner.add("Constant", value_ints=[0])
        length = inner.add("Unsqueeze", given[-1], zero)
        missing = inner.add("Sub", inner.add("Shape", items[-1], end=1), length)
        items[states:] = [inner.add("Slice", x, zero, length, zero) for x in items[states:]]
    inner.made.append(helper.make_node("Scan", items, results, nodes.node.name, **attributes))
    if lengths:
        pads = inner.add("Concat", zero, missing, axis=0)
        results[states:] = [inner.add("Pad", y, pads, "", zero) for y in results[states:]]
    body = helper.make_graph(inner.made, "item", untyped(given), untyped(results))
    nodes.add("Scan", *scanned, body=body, num_scan_inputs=len(scanned))
    nodes.made[-1].domain = ""  # so that the converter reaches the nodes of its body


_BINARY = ("Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Greater", "Less")
_REWRITES: dict[str, tuple[Any, Any]] = {
    **{f"onnx.{op}": (range(13), _over_rows) for op in ("Hardmax", "Softmax", "LogSoftmax")},
    **{f"onnx.{op}": (range(7), _broadcasting) for op in _BINARY},
    "onnx.Pad": (range(2, 11), _pad),
    "onnx.PRelu": (range(7), _prelu),
    "onnx.Upsample": (range(7, 11), _upsample),
    "onnx.Resize": (range(11), _resize),
    "onnx.Scan": (range(9), _scan),
}
