"""The rules that loops and branches obey, whether they come from torch, ONNX or MLIR."""

from collections.abc import Iterator, Sequence
from typing import Any

from workbench.errors import Finding, Origin, Refusal, WorkbenchError

MAX_NESTING = 24  # protobuf itself gives up near 32
FOREVER = 2**63 - 1  # the count of a loop that has none
NO_CONTAINERS = "sequences and optionals are not supported: use tensors, which a loop may grow"
BRANCHES = ("result", "in one branch", "in the other")
TRIP = ("carried value", "before a trip", "after it")


def too_deep(*findings: Finding) -> Refusal:
    return Refusal(f"loops and branches nest more than {MAX_NESTING} deep: flatten some", findings)


def require_alike(a: Sequence, b: Sequence, words: tuple[str, str, str]) -> None:
    """Of two lists of types, each with a `shape` and a `dtype`. `words` is BRANCHES or TRIP."""
    what, here, there = words
    if len(a) != len(b):
        raise WorkbenchError(f"there are {len(a)} {what}(s) {here}, but {len(b)} {there}")
    for position, (x, y) in enumerate(zip(a, b, strict=True)):
        if (len(x.shape), x.dtype) != (len(y.shape), y.dtype):
            raise unlike(position, x, y, words)


def unlike(position: int, x: object, y: object, words: tuple[str, str, str]) -> Refusal:
    what, here, there = words
    rule = "sizes may differ, but rank and dtype may not"
    return Refusal(f"{what} {position} is {x} {here} and {y} {there}: {rule}")


def onnx_nodes(graph: Any, depth: int = 0) -> Iterator[Any]:
    """Of a graph or a function, and of its subgraphs."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                if depth == MAX_NESTING:
                    raise too_deep(at_node(node))
                yield from onnx_nodes(attribute.g, depth + 1)


def onnx_attributes(model: Any) -> list:
    nodes = [node for part in [model.graph, *model.functions] for node in onnx_nodes(part)]
    return [attribute for node in nodes for attribute in node.attribute]


def onnx_graphs(model: Any) -> list:
    return [model.graph, *(attribute.g for attribute in onnx_attributes(model))]


def onnx_constants(model: Any) -> list:
    held = [attribute.t for attribute in onnx_attributes(model) if attribute.HasField("t")]
    return [*(tensor for graph in onnx_graphs(model) for tensor in graph.initializer), *held]


def onnx_inputs(graph: Any) -> list:
    """Less those that only declare a constant."""
    constants = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in constants]


def require_modern_scans(model: Any) -> None:
    is_old = any(o.domain in ("", "ai.onnx") and o.version < 9 for o in model.opset_import)
    if is_old and (scans := [n for n in onnx_nodes(model.graph) if n.op_type == "Scan"]):
        message = "Scan had a batch axis before opset 9, which is not supported: use a later opset"
        raise Refusal(message, [at_node(scans[0])])


def at_node(node: Any) -> Finding:
    return Finding(f"onnx.{node.op_type}", Origin(names=(node.name,) if node.name else ()))
