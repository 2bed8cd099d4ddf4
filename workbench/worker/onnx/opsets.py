"""A model in an opset that upstream's patterns take, wherever converting it changes nothing."""

import contextlib
from collections.abc import Mapping, Sequence

import onnx
import onnx.inliner
from onnx import helper

from workbench.errors import Refusal
from workbench.support.common.onnx_graph import (
    at_node,
    in_opset,
    onnx_graphs,
    onnx_name,
    onnx_nodes,
)
from workbench.worker.onnx import old_ops

OLDEST_OPSET = 17  # many of upstream's patterns refuse older ones
_TAKEN_DOMAINS = ("onnx", "torch", "aten", "prim", "prims")  # an op's name would be another's

OpsetRanges = Sequence[tuple[str, range]]


def modernised(
    model: onnx.ModelProto, as_they_are: OpsetRanges = (), is_inferred_again: bool = False
) -> onnx.ModelProto:
    """A node keeps its opset if `as_they_are` has that opset for its op."""
    if model.functions:
        _pass_defaults(model)
        model = onnx.inliner.inline_local_functions(model, convert_version=True)
    for part in [*model.opset_import, *onnx_nodes(model.graph)]:
        if part.domain == "ai.onnx":
            part.domain = ""
    for node in onnx_nodes(model.graph):  # the name becomes the op's location
        node.name = f"ONNX node {node.name or ', '.join(node.output)}"
        if node.domain.partition(".")[0] in _TAKEN_DOMAINS:
            summary = f"the domain {node.domain!r} has a meaning in MLIR already: rename it"
            raise Refusal(summary, [at_node(node)])
    inferred = onnx.shape_inference.infer_shapes(model, check_type=True, data_prop=True)
    # For Attention it gives 0 for a dynamic dimension, and passes that on to the nodes that follow.
    has_attention = any(onnx_name(node) == "onnx.Attention" for node in onnx_nodes(model.graph))
    model = model if has_attention and is_inferred_again else inferred
    if (opset := versions(model).get("", OLDEST_OPSET)) >= OLDEST_OPSET:
        return model
    kept = {name for name, opsets in as_they_are if opset in opsets}
    values = (v for g in onnx_graphs(model) for v in [*g.input, *g.value_info, *g.output])
    ranks = {value.name: len(value.type.tensor_type.shape.dim) for value in values}
    for graph in onnx_graphs(model)[::-1]:  # a copy of a node then has its subgraphs rewritten
        nodes = [new for node in graph.node for new in _for_the_converter(node, opset, kept, ranks)]
        if nodes != list(graph.node):
            del graph.node[:]
            graph.node.extend(nodes)
    has_scans = any(onnx_name(node) == "onnx.Scan" for node in onnx_nodes(model.graph))
    set_versions(model, versions(model) | {"": max(opset, 9) if has_scans else opset})
    with contextlib.suppress(RuntimeError, onnx.version_converter.ConvertError):  # of some ops
        model = onnx.version_converter.convert_version(model, OLDEST_OPSET)
        for node in onnx_nodes(model.graph):
            if node.domain == in_opset(OLDEST_OPSET):
                node.domain = ""
        model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    return model


def _pass_defaults(model: onnx.ModelProto) -> None:
    """The inliner does not look at the defaults of a function's attributes."""
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    calls = [
        (part, node, functions[key])
        for part in [model.graph, *model.functions]
        for node in onnx_nodes(part)
        if (key := (node.domain, node.op_type, node.overload)) in functions
    ]
    for _, node, function in calls:
        given = {attribute.name for attribute in node.attribute}
        node.attribute.extend(a for a in function.attribute_proto if a.name not in given)
    for part, node, function in calls:
        defaults = {attribute.name for attribute in function.attribute_proto}
        passed_on = {a.ref_attr_name for a in node.attribute if a.name in defaults} - {""}
        for outer in (call for _, call, called in calls if passed_on and called == part):
            if missing := passed_on - {attribute.name for attribute in outer.attribute}:
                summary = f"{min(missing)!r} is left out, and passed on to a function: give it"
                raise Refusal(summary, [at_node(outer)])


def _for_the_converter(
    node: onnx.NodeProto, opset: int, kept: set[str], ranks: dict[str, int]
) -> list[onnx.NodeProto]:
    """It passes over a node that has another domain."""
    if onnx_name(node) in kept and not any(a.HasField("g") for a in node.attribute):
        node.domain = node.domain or in_opset(opset)
        return [node]
    return old_ops.in_modern_form(node, opset, ranks.get(next(iter(node.input), ""), 0))


def versions(model: onnx.ModelProto) -> dict[str, int]:
    return {opset.domain: opset.version for opset in model.opset_import}


def set_versions(model: onnx.ModelProto, known: Mapping[str, int]) -> None:
    """The domains that the workbench has given to nodes are added."""
    used = {node.domain for node in onnx_nodes(model.graph)}
    added = {domain: version_of(domain, known) for domain in sorted(used)}
    del model.opset_import[:]
    model.opset_import.extend(helper.make_opsetid(*pair) for pair in (added | dict(known)).items())


def version_of(domain: str, known: Mapping[str, int]) -> int:
    own = domain.removeprefix(in_opset(""))
    return int(own) if own != domain else known.get(domain, 1)
