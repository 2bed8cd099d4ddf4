"""A copy of a model that holds only tensors, each with a rank and a dtype, in subgraphs too."""

import itertools
from collections import ChainMap
from collections.abc import Mapping
from typing import Any

import onnx
from onnx import GraphProto, NodeProto, TensorProto, helper

from workbench.errors import Refusal, WorkbenchError, first_line
from workbench.support.common.containers import Containers
from workbench.support.common.onnx_graph import at_node, onnx_inputs, onnx_name
from workbench.worker.onnx import containers, opsets, rewrites, sequences, values
from workbench.worker.onnx.builder import Builder
from workbench.worker.onnx.containers import Container, Held, UnlikeRanks
from workbench.worker.onnx.control import Control, Place, Scope
from workbench.worker.onnx.values import InvalidNode, Value, ranked

_MOST_MOVED, _MOST_MOVES = 32, 1000  # nodes into one If; and into all that lie in one outer node


def with_types(
    model: onnx.ModelProto, known: Mapping[str, Value] = {}
) -> tuple[onnx.ModelProto, Containers]:
    """Also what its inputs and results stand for. `known` has more to say about some inputs."""
    inputs = {v.name: containers.declared(v.type) for v in onnx_inputs(model.graph)} | dict(known)
    new, results = Inference(model).graph(model.graph, ChainMap(), inputs, ())
    results = [containers.converted(v, containers.at_the_boundary(v), new) for v in results]
    for tensor in containers.tensors_of(results):
        new.output(tensor)
    typed = helper.make_model(new.graph, ir_version=max(model.ir_version, 4))
    opsets.set_versions(typed, opsets.versions(model))
    kinds = (tuple(map(containers.kind_of, side)) for side in (inputs.values(), results))
    return typed, Containers(*kinds)


class Inference:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.opsets = opsets.versions(model)
        self.numbers = itertools.count()
        self.control = Control(self)
        self.trusts_sizes = True  # until the first loop or branch
        self.moves = 0

    def graph(
        self, old: GraphProto, outer: Scope, inputs: Mapping[str, Held], place: Place
    ) -> tuple[Builder, list[Held]]:
        """The new graph is left without outputs, whose form may depend on other graphs."""
        new, scope = Builder(old.name, self.numbers, self.opsets), outer.new_child()
        for name, value in inputs.items():
            for tensor in containers.tensors_of([value]):
                ranked(tensor, name)
            scope[name] = containers.mapped(new.input, value)
        return new, self.nodes(old, new, scope, place)

    def nodes(self, old: GraphProto, new: Builder, scope: Scope, place: Place) -> list[Held]:
        """Append those of `old` to `new`, under new names, so that none shadows another."""
        if old.sparse_initializer:
            raise Refusal("sparse initializers are not supported: store them dense")
        for tensor in old.initializer:
            scope.maps[0].setdefault(tensor.name, new.initializer(tensor))
        declared = {v.name: Value.declared(v.type) for v in [*old.value_info, *old.output]}
        waiting = list(old.node)[::-1]
        while waiting:
            node, new.place = waiting[-1], waiting[-1].name
            try:
                found = self._node(node, new, scope, declared, (*place, *node.output), old)
            except WorkbenchError as error:
                wider = (
                    self._widened(waiting, error, old) if isinstance(error, UnlikeRanks) else None
                )
                if wider is not None:
                    waiting = wider[::-1]
                    continue
                error.findings.append(at_node(node))
                raise
            except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
                summary = f"a node is invalid ({first_line(error)})"
                raise InvalidNode(summary, [at_node(node)]) from None
            scope.update(zip(waiting.pop().output, found, strict=False))
            self.moves *= bool(place)
        return [_lookup(scope, value.name) for value in old.output]

    def _widened(self, waiting: list, error: UnlikeRanks, old: GraphProto) -> list | None:
        """Branches of unlike ranks take in the nodes that follow, until the ranks agree again."""
        node, self.moves = waiting[-1], self.moves + 1
        moved = next((a.i for a in node.attribute if a.name == rewrites.WIDENED), 0)
        if onnx_name(node) != "onnx.If" or moved >= _MOST_MOVED or self.moves > _MOST_MOVES:
            return None
        unlike = node.output if error.findings else [node.output[error.position]]  # of an inner If
        return rewrites.with_its_reader(waiting[::-1], unlike, [value.name for value in old.output])

    def _node(
        self,
        node: NodeProto,
        new: Builder,
        scope: Scope,
        declared: dict,
        place: Place,
        old: GraphProto,
    ) -> list[Held]:
        inputs: list[Any] = [_lookup(scope, name) if name else None for name in node.input]
        attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        name = onnx_name(node)
        if name == "onnx.Constant" and isinstance(attributes.get("value"), TensorProto):
            return [new.initializer(attributes["value"])]
        if name in sequences.METHODS:
            shape = declared[node.output[0]].shape if node.output[0] in declared else None
            ops = sequences.ContainerOps(new, shape)
            return [sequences.METHODS[name](ops, *inputs, **attributes)]  # type: ignore[operator]
        if name == "onnx.Identity" and isinstance(inputs[0], Container):
            return inputs
        if any(attribute.HasField("g") for attribute in node.attribute):
            self.trusts_sizes = False
            return self.control.node(node, inputs, attributes, new, scope, place, old)
        if held := [value for value in inputs if isinstance(value, Container)]:
            raise InvalidNode(f"it takes tensors, and not {held[0]}")
        if name == "onnx.Squeeze" and any(axes and axes.shape == (0,) for axes in inputs[1:]):
            del inputs[1:]  # as in ONNX Runtime, an empty list of axes stands for all
        if name == "onnx.GatherND" and inputs[1].shape[-1:] == (None,):
            result = declared.get(node.output[0])
            inputs[1] = _with_depth(new, inputs, result, attributes.get("batch_dims", 0))
        if name == "onnx.Squeeze" and not (any(inputs[1:]) or attributes):
            x, rank = inputs[0], declared.get(node.output[0], inputs[0]).shape
            if rank is not None and None in x.shape and len(rank) < len(x.shape) - x.shape.count(1):
                return [
                    *new.own("Squeeze", [x], x._replace(shape=(None,) * len(rank)), rank=len(rank))
                ]
        if name == "onnx.STFT" and len(inputs[0].shape) == 2:  # as PyTorch exports a real signal
            inputs[0] = new.op("Unsqueeze", inputs[0], new.array([2]))
        copy = new.node(node.op_type, node.domain, inputs, node.output)
        copy.attribute.extend(node.attribute)
        found = [
            ranked(self._merged(value, declared.get(output)), output) if output else value
            for value, output in zip(
                values.results(copy, inputs, self.opsets), node.output, strict=True
            )
        ]
        return [*new.add(copy, found)]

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


def _with_depth(new: Builder, operands: list, result: Value | None, batch_dims: int) -> Value:
    """The indices of a GatherND, with the last size that the rank of its result implies."""
    x, indices = operands
    if result is None or result.shape is None:
        return indices
    outer = len(indices.shape) - 1
    depth = outer + len(x.shape) - batch_dims - len(result.shape)
    fits = new.op("Equal", new.op("Shape", indices, start=-1), new.array([depth]))
    new.require(fits, f"the rank of the result needs indices of {depth} coordinate(s)")
    return new.op("Reshape", indices, new.array([0] * outer + [depth]))


def _lookup(scope: Scope, name: str) -> Held:
    if name not in scope:
        raise WorkbenchError(f"{name!r} is used before any node makes it")
    return scope[name]
