"""The type that each value of a model would have in IR, also behind a node that cannot import."""

import contextlib
from collections import ChainMap
from typing import Any

import onnx

from workbench.support.common.onnx_graph import onnx_inputs
from workbench.support.common.records import Known
from workbench.worker.onnx.inference import Inference
from workbench.worker.onnx.opsets import modernised
from workbench.worker.onnx.values import Value


def survey(serialized: bytes, seen: dict[str, onnx.TypeProto]) -> dict[str, Known]:
    """Of the inputs and of what the outermost nodes make. `seen` has the types of one run."""
    model = onnx.load_from_string(serialized)
    with contextlib.suppress(Exception):  # the node at fault then fails alone
        model = modernised(model)
    inference = _Undeterred(model, seen)
    inputs = {}
    for value in onnx_inputs(model.graph):
        if (declared := Value.declared(value.type)).shape is None:
            declared = inference.as_seen(value.name, is_static=False)
        if declared.shape is not None:
            inputs[value.name] = declared
            inference.note(value.name, declared, True)
    del model.graph.output[:]
    inference.graph(model.graph, ChainMap(), inputs, ())
    return inference.known


class _Undeterred(Inference):
    def __init__(self, model: onnx.ModelProto, seen: dict[str, onnx.TypeProto]) -> None:
        super().__init__(model)
        self.seen, self.known = seen, dict[str, Known]()
        self.results = {value.name: Value.declared(value.type) for value in model.graph.output}

    def _node(self, node: Any, new: Any, scope: Any, declared: dict, *where: Any) -> list:
        if where[0] != tuple(node.output):  # it lies in another node
            return super()._node(node, new, scope, declared, *where)
        declared.update({name: self.results[name] for name in node.output if name in self.results})
        try:
            found, is_inferred = super()._node(node, new, scope, declared, *where), True
        except Exception:
            shapes = [getattr(scope.get(name), "shape", None) for name in node.input if name]
            is_static = all(shape is not None and None not in shape for shape in shapes)
            found = [new.named(self.as_seen(name, is_static)) for name in node.output]
            is_inferred = False
        for name, value in zip(node.output, found, strict=False):
            self.note(name, value, is_inferred)
        return found

    def as_seen(self, name: str, is_static: bool) -> Value:
        value = Value.declared(self.seen.get(name, onnx.TypeProto()))
        return (
            value
            if is_static or not value.shape
            else value._replace(shape=(None,) * len(value.shape))
        )

    def note(self, name: str, value: Any, is_inferred: bool) -> None:
        if name and isinstance(value, Value) and value.dtype and value.shape is not None:
            holds_sizes = value.is_small and value.dtype == onnx.TensorProto.INT64
            self.known[name] = Known(value.info().type, is_inferred, value.is_constant, holds_sizes)
