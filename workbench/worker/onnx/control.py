"""The types of loops and branches.

ONNX's own inference gives up on what a loop carries, and exporters declare the sizes that they saw
on one iteration. Here a body is inferred again until its carried types hold on all. An If whose
condition is known is replaced by the branch that is taken, since the other may be invalid.
"""

from collections import ChainMap
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, helper

from workbench.errors import Refusal, WorkbenchError
from workbench.support.common.onnx_graph import onnx_name
from workbench.support.common.regions import BRANCHES, ITERATION, require_alike
from workbench.worker.onnx import rewrites
from workbench.worker.onnx.builder import Builder
from workbench.worker.onnx.containers import (
    STACKED,
    Container,
    Held,
    converted,
    joined,
    mapped,
    tensors_of,
)
from workbench.worker.onnx.sequences import ContainerOps
from workbench.worker.onnx.values import InvalidNode, Value, axis_of

_SIDES = ("then_branch", "else_branch")
_IF_NO_ITERATIONS = """g () => (result) {
  sizes = Shape(stacked)
  zero = Constant<value_int = 0>()
  iterations = Gather(sizes, zero)
  none = Equal(iterations, zero)
  result = If(none) <then_branch = t () => (a) { a = Identity(nothing) },
                     else_branch = e () => (b) { b = Identity(stacked) }>
}"""

Scope = ChainMap[str, Held]
Place = tuple  # of a node: its outputs, after those of each node around it


class Control:
    def __init__(self, inference: Any) -> None:
        self.inference = inference
        # Kept from pass to pass, or each level of nesting would multiply the passes.
        self.carried: dict[Place, list[Held]] = {}
        self.ragged: set[Place] = set()  # carried sequences whose elements may differ in shape
        self.loops = 0  # around the node at hand

    def node(
        self,
        node: NodeProto,
        inputs: list,
        attributes: dict,
        new: Builder,
        scope: Scope,
        place: Place,
        old: GraphProto,
    ) -> list[Held]:
        name = onnx_name(node)
        if name == "onnx.If":
            found = self._if(inputs[0], attributes, new, scope, place)
        elif name == "onnx.Loop":
            stacks = [rewrites.is_only_stacked(output, old) for output in node.output]
            found = self._appending_loop(inputs, attributes["body"], stacks, new, scope, place)
        elif name == "onnx.Scan":
            found = self._scan(inputs, attributes, new, scope, place)
        elif name == "onnx.SequenceMap":
            loop = rewrites.map_as_loop(node, [isinstance(value, Container) for value in inputs])
            found = self.inference.nodes(loop, new, scope.new_child(), place)
        else:
            raise Refusal("only Loop, If, Scan and SequenceMap may have subgraphs")
        if len(found) < len(node.output):
            raise WorkbenchError(f"it has {len(node.output)} outputs, but gives {len(found)}")
        return found

    def _if(self, condition: Any, graphs: dict, new: Builder, scope: Scope, place: Place) -> list:
        def inlined(side: str) -> list[Held]:
            return self.inference.nodes(graphs[side], new, scope.new_child(), (*place, side))

        if condition.is_constant and condition.data.size == 1:
            return inlined(_SIDES[not condition.data.item()])
        branches = {}
        for side, other in (_SIDES, _SIDES[::-1]):
            try:
                branches[side] = self.inference.graph(graphs[side], scope, {}, (*place, side))
            except InvalidNode as error:
                if not (graphs.get(rewrites.WIDENED) or self.loops):
                    raise
                # What follows takes only the other branch's rank, or later iterations change types.
                holds = condition if side == _SIDES[1] else new.op("Not", condition)
                new.require(holds, f"in or after the {side.replace('_', ' ')}, {error.summary}")
                return inlined(other)
        types = joined(branches[_SIDES[0]][1], branches[_SIDES[1]][1], BRANCHES)
        graphs = {side: _closed(inner, made, types) for side, (inner, made) in branches.items()}
        return _added(new, "If", [condition], graphs, types)

    def _appending_loop(
        self, inputs: list, body: GraphProto, stacks: list, new: Builder, scope: Scope, place: Place
    ) -> list[Held]:
        """What an iteration only appends to a sequence is a scan output, so nothing is copied."""
        count, condition, *carried = inputs + [None] * (2 - len(inputs))
        _require_inputs(body, [count, condition], carried)
        if len(body.output) <= len(carried):
            require_alike(carried, body.output[1:], ITERATION)
        while True:
            lists = [
                n
                for n in range(len(carried))
                if rewrites.appended(body, n) and (*place, n) not in self.ragged
            ]
            others = [value for n, value in enumerate(carried) if n not in lists]
            step = rewrites.with_rows_in_place_of(body, lists) if lists else body
            graph, types, results = self._loop_body(step, others, scope, (*place, *lists))
            rows = results[len(results) - len(lists) :]
            pairs = zip(lists, rows, strict=True)
            ragged = [n for n, row in pairs if None in row.shape and not any(stacks[n : n + 1])]
            if not ragged:
                break
            self.ragged.update((*place, n) for n in ragged)
        going, rows = results[0], results[1 + len(others) :]
        runs_out = all(v is None or (v.is_constant and np.all(v.data)) for v in (condition, going))
        length = max(count.data.item(), 0) if runs_out and count and count.is_constant else None
        operands = [count, condition, *_as_tensors(others, types, new)]
        stacked = [_stacked(row, length, 0) for row in rows]
        found = _added(new, "Loop", operands, {"body": graph}, [*types, *stacked])
        for n in range(len(others), len(found)):
            row = Value.declared(step.output[n + 1].type)
            found[n] = self._as_declared(found[n], row, new, (*place, n, "rows"))
        found, stacked = found[: len(found) - len(lists)], found[len(found) - len(lists) :]
        for n, tensor in zip(lists, stacked, strict=True):
            more = Container(STACKED, (tensor,), tensor.dtype)
            found.insert(n, ContainerOps(new).extend(carried[n], more))
        return found

    def _loop_body(self, body: GraphProto, carried: list, scope: Scope, place: Place) -> tuple:
        shapes = [(1,) if Value.declared(v.type).shape else () for v in body.input[:2]]
        iteration = Value(TensorProto.INT64, shapes[0])
        going = Value(TensorProto.BOOL, shapes[-1], np.full(shapes[-1], True))  # as it runs
        return self._settled(body, [iteration, going], carried, [], scope, place)

    def _scan(self, inputs: list, options: dict, new: Builder, scope: Scope, place: Place) -> list:
        split, body = len(inputs) - options["num_scan_inputs"], options["body"]
        _require_inputs(body, [], inputs)
        axes = options.get("scan_input_axes", [0] * len(inputs))
        lengths, slices = [], []
        for value, axis in zip(inputs[split:], axes, strict=False):
            shape = list(value.shape)
            lengths.append(shape.pop(axis_of(axis, len(shape))))
            slices.append(Value(value.dtype, tuple(shape)))
        graph, states, results = self._settled(body, [], inputs[:split], slices, scope, place)
        length = next((n for n in lengths if n is not None), None)
        output_axes = options.get("scan_output_axes", [0] * len(results))
        pairs = zip(results[split:], output_axes, strict=False)
        types = [*states, *(_stacked(row, length, axis) for row, axis in pairs)]
        return _added(new, "Scan", inputs, options | {"body": graph}, types)

    def _settled(
        self, body: GraphProto, first: list, carried: list, last: list, scope: Scope, place: Place
    ) -> tuple[GraphProto, list[Held], list[Any]]:
        """The body, the types that it carries, and its results."""
        before, start = joined(self.carried.get(place, carried), carried, ITERATION), len(first[:1])
        while True:
            inputs = dict(zip((v.name for v in body.input), first + before + last, strict=True))
            self.loops += 1
            try:
                new, results = self.inference.graph(body, scope, inputs, place)
            finally:
                self.loops -= 1
            end = start + len(carried)  # a Loop's condition leads
            shared = joined(before, results[start:end], ITERATION)
            if shared == before:
                types = [*results[:start], *before, *results[end:]]
                return _closed(new, results, types), before, results
            self.carried[place] = before = shared

    def _as_declared(self, stacked: Value, row: Value, new: Builder, place: Place) -> Value:
        """With no iterations, only the body's declaration can give the sizes of a scan output."""
        found, wanted = (stacked.shape or ())[1:], row.shape or ()
        pairs = list(zip(found, wanted, strict=False))
        if len(found) != len(wanted) or not any(a is None and b for a, b in pairs):
            return stacked
        shape = [0, *(b or 0 if a is None else a for a, b in pairs)]
        choice = onnx.parser.parse_graph(_IF_NO_ITERATIONS)
        nothing = helper.make_tensor("nothing", stacked.dtype, shape, b"", raw=True)
        choice.initializer.append(nothing)
        return self.inference.nodes(choice, new, ChainMap({}, {"stacked": stacked}), place)[0]


def _require_inputs(body: GraphProto, first: list, rest: list) -> None:
    if len(body.input) != (given := len(first + rest)) or None in rest:
        raise WorkbenchError(f"its body takes {len(body.input)} input(s), but is given {given}")


def _as_tensors(values: Sequence[Held], types: Sequence[Held], new: Builder) -> list[Value]:
    return tensors_of([converted(*pair, new) for pair in zip(values, types, strict=True)])


def _closed(new: Builder, results: Sequence[Held], types: Sequence[Held]) -> GraphProto:
    for tensor in _as_tensors(results, types, new):
        new.output(tensor)
    return new.graph


def _added(new: Builder, kind: str, operands: list, attributes: dict, types: list) -> list[Any]:
    node = new.node(kind, "", operands, results := tensors_of(types))
    node.attribute.extend(helper.make_attribute(*pair) for pair in attributes.items())
    made = iter(new.add(node, results))
    return [mapped(lambda _: next(made), value_type) for value_type in types]


def _stacked(row: Any, length: int | None, axis: int) -> Value:
    if isinstance(row, Container):
        raise WorkbenchError(f"a scan output must be a tensor, and not {row}")
    shape = list(row.shape)
    shape.insert(axis_of(axis, len(shape) + 1), length)
    return Value(row.dtype, tuple(shape))
