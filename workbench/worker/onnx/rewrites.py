"""Other spellings of a graph's loops and branches, in which their values have types."""

import copy
import itertools
from collections.abc import Collection, Sequence
from typing import Any

import onnx
from onnx import GraphProto, NodeProto, ValueInfoProto, helper

from workbench.support.common.onnx_graph import OWN_DOMAIN, in_opset, onnx_name, reads, rename

WIDENED = "widened"  # an attribute of an If: how many nodes were moved into it


class Nodes:
    """Those that are to stand for `node`, in the form that they have in `opset`."""

    def __init__(self, node: NodeProto, opset: int) -> None:
        self.node, self.domain = node, in_opset(opset)
        self.made: list[NodeProto] = []
        self._numbers = itertools.count()

    def names(self, count: int) -> list[str]:
        start = f"{self.node.output[:]} in {self.domain}"
        return [f"{start}, {next(self._numbers)}" for _ in range(count)]

    def add(self, kind: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        outputs = [output] if output else self.names(1)
        self.made.append(helper.make_node(kind, inputs, outputs, self.node.name, **attributes))
        self.made[-1].domain = self.domain
        return outputs[0]


def with_its_reader(
    nodes: Sequence[NodeProto], unlike: Collection[str], results: Collection[str]
) -> list[NodeProto] | None:
    """The first node is an If. The next one that reads an `unlike` result moves into each branch.

    None if nothing would change. `results` are those of the graph.
    """
    branching, *later = nodes
    end = next((n + 1 for n, node in enumerate(later) if {*reads(node)} & {*unlike}), 0)
    before, moved, made = [], [], [name for name in branching.output if name]
    for node in later[:end]:
        if {*reads(node)} & {*made}:
            moved.append(node)
            made += filter(None, node.output)
        else:
            before.append(node)
    needed = {*results, *(name for node in later[end:] for name in reads(node))}
    outputs = [name for name in made if name in needed]
    if outputs == list(branching.output):
        return None
    if not outputs:
        return [*before, *later[end:]]
    attributes = {a.name: helper.get_attribute_value(a) for a in branching.attribute}
    count = attributes.pop(WIDENED, 0) + len(moved)
    for name, old in attributes.items():
        attributes[name] = branch = copy.deepcopy(old)
        _mark_own_names(branch, f"in {name} {count}")
        pairs = zip(branch.output, branching.output, strict=False)
        branch.node.extend(helper.make_node("Identity", [v.name], [outer]) for v, outer in pairs)
        branch.node.extend(moved)
        del branch.output[:]
        branch.output.extend(untyped(outputs))
    attributes[WIDENED] = count
    wider = helper.make_node("If", branching.input, outputs, branching.name, **attributes)
    return [*before, wider, *later[end:]]


def _mark_own_names(graph: GraphProto, mark: str) -> None:
    """Or they might hide those of the nodes that are moved in."""
    own = {tensor.name for tensor in graph.initializer}
    own.update(name for node in graph.node for name in node.output if name)
    rename(graph, lambda name: f"{name} {mark}" if name in own else name)


def appended(body: GraphProto, position: int) -> NodeProto | None:
    """The node that appends to that carried value, if an iteration does nothing else with it."""
    before, after = body.input[position + 2].name, body.output[position + 1].name
    users = [node for node in body.node if {before, after} & {*reads(node)}]
    results = [value.name for value in body.output]
    if len(users) != 1 or before in results or results.count(after) != 1:
        return None
    (node,) = users
    is_append = onnx_name(node) == "onnx.SequenceInsert" and not any(node.input[2:])
    return node if is_append and (node.input[0], node.output[0]) == (before, after) else None


def with_rows_in_place_of(body: GraphProto, positions: Sequence[int]) -> GraphProto:
    """What the body appends to those carried sequences becomes its last scan outputs."""
    new, nodes = copy.deepcopy(body), [appended(body, position) for position in positions]
    for position in reversed(positions):
        del new.input[position + 2], new.output[position + 1]
    for node in filter(None, nodes):
        new.node.remove(node)
        new.output.extend(untyped([node.input[1]]))
    return new


def is_only_stacked(name: str, graph: GraphProto) -> bool:
    users = [node for node in graph.node if name in reads(node)]
    stacking = helper.make_attribute("new_axis", 1)
    are_stacks = all(stacking in node.attribute for node in users)
    return bool(users) and are_stacks and all(value.name != name for value in graph.output)


def map_as_loop(node: NodeProto, are_sequences: Sequence[bool]) -> GraphProto:
    """Of a SequenceMap: a graph without inputs, which has the node's results."""
    body, outer, inner = helper.get_node_attr_value(node, "body"), Nodes(node, 17), Nodes(node, 18)
    operands = [
        outer.add("Identity", name) for name in node.input
    ]  # the body's names may hide them
    triples = list(zip(operands, body.input, are_sequences, strict=True))
    count, *others = [outer.add("SequenceLength", x) for x, _, is_one in triples if is_one]
    for other in others:
        operand, message = [outer.add("Equal", count, other)], "the sequences differ in length"
        check = helper.make_node(
            "Require", operand, [], node.name, None, OWN_DOMAIN, message=message
        )
        outer.made.append(check)
    iteration, going, *olds = inner.names(2 + len(body.output))
    for x, value, is_sequence in triples:
        inner.add(
            *(("SequenceAt", x, iteration) if is_sequence else ("Identity", x)), output=value.name
        )
    inner.made += body.node
    pairs = zip(olds, body.output, strict=True)
    news = [inner.add("SequenceInsert", old, value.name) for old, value in pairs]
    ends = untyped([iteration, going, *olds]), untyped([going, *news])
    step = helper.make_graph(inner.made, body.name, *ends, body.initializer)
    step.value_info.extend([*body.input, *body.value_info, *body.output])
    empty = [outer.add("SequenceEmpty", dtype=onnx.TensorProto.UNDEFINED) for _ in olds]
    loop = helper.make_node("Loop", [count, "", *empty], news, node.name, body=step)
    return helper.make_graph([*outer.made, loop], node.name, [], untyped(news))


def untyped(names: Sequence[str]) -> list[ValueInfoProto]:
    return [ValueInfoProto(name=name) for name in names]
