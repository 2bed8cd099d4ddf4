"""Walking an ONNX graph and its subgraphs."""

from collections.abc import Callable, Iterator
from typing import Any

from workbench.errors import Diagnostic, Origin
from workbench.support.common.regions import MAX_NESTING, too_deep

OWN_DOMAIN = "workbench"  # of the ops that stand for those on sequences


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


def at_node(node: Any) -> Diagnostic:
    return Diagnostic(onnx_name(node), Origin(names=(node.name,) if node.name else ()))
