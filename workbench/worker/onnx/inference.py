"""A copy of a model in which every value has a rank and a dtype, in subgraphs too.

ONNX's own inference gives up on what a loop carries, and exporters declare the sizes that they saw
on one trip. Here a body is inferred again until its carried types hold on every trip. An If whose
condition is known gives way to the branch that is taken, since the other may be invalid.
"""

import itertools
from collections import ChainMap
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, helper

from workbench.common.regions import (
    BRANCHES,
    NO_CONTAINERS,
    TRIP,
    at_node,
    onnx_inputs,
    require_alike,
    unlike,
)
from workbench.errors import Refusal, WorkbenchError, first_line
from workbench.worker.onnx import values
from workbench.worker.onnx.values import Value, ranked

_ARITHMETIC = {"Add", "Sub", "Mul", "Div", "Pow", "Max", "Min"}
_BROADCASTING = _ARITHMETIC | {"Where", "Equal", "Less", "Greater"}
_IF_NO_TRIPS = """g () => (result) {
  sizes = Shape(stacked)
  zero = Constant<value_int = 0>()
  trips = Gather(sizes, zero)
  none = Equal(trips, zero)
  result = If(none) <then_branch = t () => (a) { a = Identity(nothing) },
                     else_branch = e () => (b) { b = Identity(stacked) }>
}"""

Scope = ChainMap[str, Value]
Place = tuple  # of a node: its position in each graph around it


def with_types(model: onnx.ModelProto) -> onnx.ModelProto:
    declared = onnx_inputs(model.graph)
    for value in declared:
        if not value.type.HasField("tensor_type"):
            users = [at_node(node) for node in model.graph.node if value.name in node.input]
            raise Refusal(f"input {value.name!r}: {NO_CONTAINERS}", users[:1])
    inputs = {value.name: Value.declared(value.type) for value in declared}
    graph, _ = Inference(model).graph(model.graph, ChainMap(), inputs, ())
    return helper.make_model(
        graph, opset_imports=model.opset_import, ir_version=max(model.ir_version, 4)
    )


class Inference:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.opsets = {opset.domain: opset.version for opset in model.opset_import}
        self.numbers = itertools.count()
        # Kept from pass to pass, or each level of nesting would multiply the passes.
        self.carried: dict[Place, list[Value]] = {}
        self.trusts_sizes = True  # until the first loop or branch

    def graph(
        self, old: GraphProto, outer: Scope, inputs: dict[str, Value], place: Place
    ) -> tuple[GraphProto, list[Value]]:
        new, scope = GraphProto(name=old.name or "main"), outer.new_child()
        for name, value in inputs.items():
            scope[name] = self._named(ranked(value, name))
            new.input.append(scope[name].info())
            if value.is_constant:
                scope[name] = self._constant(new, value)
        results = self._nodes(old, new, scope, place)
        for value in results:
            self._output(new, value)
        return new, results

    def _nodes(self, old: GraphProto, new: GraphProto, scope: Scope, place: Place) -> list[Value]:
        """Append those of `old` to `new`, under new names, so that none shadows another."""
        if old.sparse_initializer:
            raise Refusal("sparse initializers are not supported: store them dense")
        for tensor in old.initializer:
            scope.maps[0].setdefault(tensor.name, self._initializer(new, tensor))
        declared = {v.name: Value.declared(v.type) for v in [*old.value_info, *old.output]}
        for position, node in enumerate(old.node):
            try:
                found = self._node(node, new, scope, declared, (*place, position))
            except WorkbenchError as error:
                error.findings.append(at_node(node))
                raise
            except NotImplementedError:
                raise Refusal(NO_CONTAINERS, [at_node(node)]) from None
            except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
                summary = f"a node is invalid ({first_line(error)})"
                raise WorkbenchError(summary, [at_node(node)]) from None
            scope.update(zip(node.output, found, strict=False))
        return [_lookup(scope, value.name) for value in old.output]

    def _node(
        self, node: NodeProto, new: GraphProto, scope: Scope, declared: dict, place: Place
    ) -> list[Value]:
        inputs: list[Any] = [_lookup(scope, name) if name else None for name in node.input]
        attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        kind = "" if node.domain else node.op_type
        if kind == "Constant" and isinstance(attributes.get("value"), TensorProto):
            return [self._initializer(new, attributes["value"])]
        _require_certain_ranks(kind, inputs)
        copy = NodeProto(op_type=node.op_type, domain=node.domain, name=node.name)
        copy.input.extend(value.name if value else "" for value in inputs)
        copy.output.extend(name and f"v{next(self.numbers)}" for name in node.output)
        copy.attribute.extend(a for a in node.attribute if not a.HasField("g"))
        with_subgraphs = {"If": self._if, "Loop": self._loop, "Scan": self._scan}.get(kind)
        if with_subgraphs:
            self.trusts_sizes = False
        if kind == "If" and inputs[0].is_constant and inputs[0].data.size == 1:
            taken = "then_branch" if inputs[0].data.item() else "else_branch"
            return self._nodes(attributes[taken], new, scope.new_child(), (*place, taken))
        if with_subgraphs:
            found, graphs = with_subgraphs(inputs, attributes, scope, place)
            copy.attribute.extend(helper.make_attribute(*pair) for pair in graphs.items())
        elif len(copy.attribute) < len(node.attribute):
            raise Refusal("only Loop, If and Scan may have subgraphs")
        else:
            found = values.results(copy, inputs, self.opsets)
        if len(found) < len(node.output):
            raise WorkbenchError(f"it has {len(node.output)} outputs, but gives {len(found)}")
        if found and all(value.is_constant for value in found):
            return [self._constant(new, value) for value in found]
        found = [
            ranked(self._merged(value, declared.get(old)), old)._replace(name=name)
            if name
            else value
            for value, old, name in zip(found, node.output, copy.output, strict=False)
        ]
        for doubt in (value.doubt for value in found if value.doubt):
            doubt.findings.append(at_node(node))
        new.node.append(copy)
        new.value_info.extend(value.info() for value in found if value.name)
        if kind == "Loop":
            for position in range(max(len(inputs) - 2, 0), len(found)):
                row = Value.declared(attributes["body"].output[position + 1].type)
                if found[position].name:
                    inner = (*place, position, "rows")
                    found[position] = self._as_declared(found[position], row, new, inner)
        return found

    def _merged(self, inferred: Value, declared: Value | None) -> Value:
        if declared is None:
            return inferred
        shape = declared.shape
        if shape is not None and not self.trusts_sizes and inferred.dtype:
            shape = (None,) * len(shape)
        if inferred.shape is not None:
            agree = shape is not None and len(shape) == len(inferred.shape)
            pairs = zip(inferred.shape, shape if agree and shape else inferred.shape, strict=True)
            shape = tuple(b if a is None else a for a, b in pairs)
        return inferred._replace(dtype=inferred.dtype or declared.dtype, shape=shape)

    def _if(self, inputs: list, attributes: dict, scope: Scope, place: Place) -> tuple:
        names = ["then_branch", "else_branch"]
        branches = [self.graph(attributes[name], scope, {}, (*place, name)) for name in names]
        graphs, results = zip(*branches, strict=True)
        doubts = {}
        for position, pair in enumerate(zip(*results, strict=False)):
            # Exporters mix scalars and [1]. That is harmless if the result is only broadcast.
            if {value.shape for value in pair} == {(), (1,)}:
                doubts[position] = unlike(position, pair[0], pair[1], BRANCHES)
                side = 0 if pair[0].shape == () else 1
                results[side][position] = self._reshaped(graphs[side], position, pair[side], (1,))
        joined = _joined(results[0], results[1], BRANCHES)
        joined = [value._replace(doubt=doubts.get(i)) for i, value in enumerate(joined)]
        return joined, dict(zip(names, graphs, strict=True))

    def _loop(self, inputs: list, attributes: dict, scope: Scope, place: Place) -> tuple:
        body = attributes["body"]
        count, condition, *carried = inputs + [None] * (2 - len(inputs))
        shapes = [(1,) if Value.declared(v.type).shape else () for v in body.input[:2]]
        trip = Value(TensorProto.INT64, shapes[0])
        going = Value(TensorProto.BOOL, shapes[-1], np.full(shapes[-1], True))  # as it runs
        graph, carried, results = self._settled(body, [trip, going], carried, [], scope, place)
        going, *rest = results
        rows = rest[len(carried) :]
        runs_out = all(v is None or (v.is_constant and np.all(v.data)) for v in (condition, going))
        length = max(count.data.item(), 0) if runs_out and count and count.is_constant else None
        return [*carried, *(_stacked(row, length, 0) for row in rows)], {"body": graph}

    def _scan(self, inputs: list, attributes: dict, scope: Scope, place: Place) -> tuple:
        split = len(inputs) - attributes["num_scan_inputs"]
        axes = attributes.get("scan_input_axes", [0] * len(inputs))
        lengths, slices = [], []
        for value, axis in zip(inputs[split:], axes, strict=False):
            shape = list(value.shape)
            lengths.append(shape.pop(_axis(axis, len(shape))))
            slices.append(Value(value.dtype, tuple(shape)))
        body = attributes["body"]
        graph, states, results = self._settled(body, [], inputs[:split], slices, scope, place)
        length = next((n for n in lengths if n is not None), None)
        output_axes = attributes.get("scan_output_axes", [0] * len(results))
        pairs = zip(results[split:], output_axes, strict=False)
        return [*states, *(_stacked(row, length, axis) for row, axis in pairs)], {"body": graph}

    def _settled(
        self, body: GraphProto, first: list, carried: list, last: list, scope: Scope, place: Place
    ) -> tuple[GraphProto, list[Value], list[Value]]:
        """The body, the types that it carries, and its results."""
        if len(body.input) != (given := len(first + carried + last)) or None in carried:
            raise WorkbenchError(f"its body takes {len(body.input)} input(s), but is given {given}")
        before = _joined(self.carried.get(place, carried), carried, TRIP)
        while True:
            inputs = dict(zip((v.name for v in body.input), first + before + last, strict=True))
            graph, results = self.graph(body, scope, inputs, place)
            after = results[1 if first else 0 :][: len(carried)]  # a Loop's condition leads
            joined = _joined(before, after, TRIP)
            if joined == before:
                return graph, before, results
            self.carried[place] = before = joined

    def _as_declared(self, stacked: Value, row: Value, new: GraphProto, place: Place) -> Value:
        """With no trips, only the body's declaration can give the sizes of a scan output."""
        found, wanted = (stacked.shape or ())[1:], row.shape or ()
        pairs = list(zip(found, wanted, strict=False))
        if len(found) != len(wanted) or not any(a is None and b for a, b in pairs):
            return stacked
        shape = [0, *(b or 0 if a is None else a for a, b in pairs)]
        choice = onnx.parser.parse_graph(_IF_NO_TRIPS)
        nothing = helper.make_tensor("nothing", stacked.dtype, shape, b"", raw=True)
        choice.initializer.append(nothing)
        return self._nodes(choice, new, ChainMap({}, {"stacked": stacked}), place)[0]

    def _reshaped(self, body: GraphProto, position: int, row: Value, wanted: tuple) -> Value:
        shape = self._constant(body, Value(TensorProto.INT64, (len(wanted),), np.array(wanted)))
        reshaped = self._named(Value(row.dtype, wanted))
        name = f"the shape of output {position} of {body.name}"
        body.node.append(helper.make_node("Reshape", [row.name, shape.name], [reshaped.name], name))
        body.value_info.append(body.output[position])
        body.output[position].CopyFrom(reshaped.info())
        return reshaped

    def _output(self, graph: GraphProto, value: Value) -> None:
        """ONNX wants each output to be made by a node of its own."""
        if value.doubt:
            raise value.doubt
        copy = self._named(value)
        graph.node.append(helper.make_node("Identity", [value.name], [copy.name]))
        graph.output.append(copy.info())

    def _initializer(self, graph: GraphProto, tensor: TensorProto) -> Value:
        value = Value.constant(tensor)
        if value.is_constant:
            return self._constant(graph, value)
        value = self._named(value)
        graph.initializer.append(tensor)
        graph.initializer[-1].name = value.name
        return value

    def _constant(self, graph: GraphProto, value: Value) -> Value:
        value = self._named(value)
        graph.initializer.append(value.tensor())
        return value

    def _named(self, value: Value) -> Value:
        return value._replace(name=f"v{next(self.numbers)}")


def _lookup(scope: Scope, name: str) -> Value:
    if name not in scope:
        raise WorkbenchError(f"{name!r} is used before any node makes it")
    return scope[name]


def _joined(a: Sequence[Value], b: Sequence[Value], words: tuple[str, str, str]) -> list[Value]:
    """With a `?` for each size in which they differ."""
    require_alike(a, b, words)
    sizes = (zip(x.shape or (), y.shape or (), strict=True) for x, y in zip(a, b, strict=True))
    shapes = (tuple(m if m == n else None for m, n in pairs) for pairs in sizes)
    return [Value(x.dtype, shape) for x, shape in zip(a, shapes, strict=True)]


def _require_certain_ranks(kind: str, inputs: list[Value | None]) -> None:
    given = [value for value in inputs[: 1 if kind == "CastLike" else None] if value]
    if kind not in _BROADCASTING or not any(value.shape and not value.doubt for value in given):
        for value in given:
            if value.doubt:
                raise value.doubt


def _stacked(row: Value, length: int | None, axis: int) -> Value:
    shape = list(row.shape or ())
    shape.insert(_axis(axis, len(shape) + 1), length)
    return Value(row.dtype, tuple(shape))


def _axis(axis: int, rank: int) -> int:
    if axis not in range(-rank, rank):
        raise WorkbenchError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank
