"""The rules that loops and branches obey, whether they come from torch, ONNX or MLIR."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from workbench.errors import Finding, Origin, Refusal, WorkbenchError

MAX_NESTING = 24  # protobuf itself gives up near 32
FOREVER = 2**63 - 1  # the count of a loop that has none
OWN_DOMAIN = "workbench"  # of the ops that stand for those on sequences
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


def rename(graph: Any, new_name: Callable[[str], str]) -> None:
    """Its values, and those of its subgraphs."""
    for value in [*graph.input, *graph.output, *graph.initializer, *graph.value_info]:
        value.name = new_name(value.name)
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = list(map(new_name, names))
        for attribute in node.attribute:
            if attribute.HasField("g"):
                rename(attribute.g, new_name)


def reads(node: Any) -> list[str]:
    """The values that a node takes from its graph, also for its subgraphs."""
    names = [*node.input]
    for graph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        names += captured(graph)
    return [name for name in dict.fromkeys(names) if name]


def captured(graph: Any) -> list[str]:
    own = {value.name for value in [*graph.input, *graph.initializer]}
    own.update(name for node in graph.node for name in node.output)
    used = [*(name for node in graph.node for name in reads(node)), *(v.name for v in graph.output)]
    return [name for name in dict.fromkeys(used) if name not in own]


def in_opset(version: object) -> str:
    """The domain of a standard node that has another opset than its model."""
    return f"ai.onnx@{version}"


def onnx_name(node: Any) -> str:
    """`onnx.Gelu`, or `com.microsoft.Gelu`."""
    is_standard = node.domain in ("", "ai.onnx") or node.domain.startswith(in_opset(""))
    return f"{'onnx' if is_standard else node.domain}.{node.op_type}"


def at_node(node: Any) -> Finding:
    return Finding(onnx_name(node), Origin(names=(node.name,) if node.name else ()))
