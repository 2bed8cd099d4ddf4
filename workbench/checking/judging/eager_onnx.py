"""An ONNX op's function in eager mode. ONNX Runtime runs the other nodes, one at a time."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import onnx
import torch
from torch import Tensor

from workbench import registry, tensors
from workbench.checking.cases.onnx_models import attribute_value, reads
from workbench.checking.judging import references
from workbench.common.regions import onnx_inputs, onnx_nodes, require_modern_scans
from workbench.errors import Refusal, WorkbenchError
from workbench.targets import LINALG
from workbench.tracing import markers

MOST_NODES = 1000  # run for one case; each takes milliseconds

Values = dict[str, Any]


class _Reached(Exception):
    pass


def call(function: Callable, name: str, timeout: float | None, model: Any, *inputs: Tensor) -> list:
    require_modern_scans(model)
    run = _Run(function, name, timeout, onnx.shape_inference.infer_shapes(model))
    results = run.graph(run.model.graph, {}, *inputs)
    if not run.has_called:
        raise Refusal(f"on these inputs the model never reaches {name}")
    return results


def require_reached(name: str, timeout: float | None, model: Any, *inputs: Tensor) -> None:
    """For an op that lies only in subgraphs, which need not run."""

    def stop(*_: Any, **__: Any) -> None:
        raise _Reached

    with contextlib.suppress(_Reached):
        call(stop, name, timeout, model, *inputs)


class _Run:
    def __init__(self, function: Callable, name: str, timeout: float | None, model: Any) -> None:
        self.function, self.name, self.timeout, self.model = function, name, timeout, model
        self.has_called, self.nodes = False, 0

    def graph(self, graph: Any, outer: Values, *inputs: Tensor) -> list:
        values = outer | dict(zip((v.name for v in onnx_inputs(graph)), inputs, strict=True))
        for tensor in graph.initializer:
            values[tensor.name] = tensors.to_torch(onnx.numpy_helper.to_array(tensor))
        for node in graph.node:
            values.update(zip(node.output, self._node(node, values), strict=False))
        return [values.get(output.name) for output in graph.output]

    def _node(self, node: Any, values: Values) -> Sequence:
        if (name := f"onnx.{node.op_type}") == self.name:
            self.has_called = True
            return self._by_function(self.function, node, values)
        inside = (inner for a in node.attribute for inner in onnx_nodes(a.g))
        if any(f"onnx.{inner.op_type}" == self.name for inner in inside):
            return self._by_function(registry.functions_for(LINALG.name)[name], node, values)
        return self._by_runtime(node, values)

    def _subgraph(self, graph: Any, outer: Values, *inputs: Tensor) -> list:
        if markers.current.get():  # `wb.loop` made no trip, and asks only for the types
            return list(map(_blank, graph.output))
        self._count()
        return self.graph(graph, outer, *inputs)

    def _by_function(self, function: Callable, node: Any, values: Values) -> Sequence:
        attributes = {a.name: attribute_value(a) for a in node.attribute}
        for name, value in attributes.items():
            if isinstance(value, onnx.GraphProto):
                attributes[name] = functools.partial(self._subgraph, value, values)
        returned = function(*(values[x] if x else None for x in node.input), **attributes)
        if returned is NotImplemented:
            raise Refusal("the function leaves this node to upstream")
        return tensors.leaves(returned)

    def _by_runtime(self, node: Any, values: Values) -> Sequence:
        self._count()
        try:
            read = {name: tensors.to_numpy(values[name]) for name in reads(node)}
            results = references.onnx_node(self.model, node, read, self.timeout)
            return [x if x is None else tensors.to_torch(x) for x in results]
        except WorkbenchError as error:  # as for a sequence, which is not the function's fault
            raise Refusal(f"{node.op_type} cannot be run in eager mode: {error.summary}") from None

    def _count(self) -> None:
        self.nodes += 1
        if self.nodes > MOST_NODES:
            raise Refusal(f"eager mode stops after {MOST_NODES} nodes")


def _blank(output: Any) -> Tensor:
    declared = output.type.tensor_type
    if not declared.HasField("shape"):
        raise Refusal("after no trip, eager mode needs the body to declare its results' shapes")
    dtype = getattr(torch, onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type).name)
    return torch.zeros([dimension.dim_value for dimension in declared.shape.dim], dtype=dtype)
