"""An ONNX op's function in eager mode. ONNX Runtime runs the other nodes, one at a time."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import onnx
import torch
from torch import Tensor

from workbench.checking.cases.onnx_models import attribute_value
from workbench.checking.oracle import references
from workbench.core import registry
from workbench.core.tracing import markers
from workbench.errors import Refusal, WorkbenchError
from workbench.support import tensors
from workbench.support.common.onnx_graph import onnx_inputs, onnx_name, onnx_nodes, reads
from workbench.support.common.targets import LINALG

MOST_NODES = 1000  # run for one case; each takes milliseconds

Values = dict[str, Any]


class _Reached(Exception):
    pass


def call(function: Callable, name: str, timeout: float | None, model: Any, *inputs: Tensor) -> list:
    if name == "onnx.Scan" and _opset(model, "") < 9:
        raise Refusal("eager mode has no Scan with a batch axis")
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
        if (name := onnx_name(node)) == self.name:
            self.has_called = True
            return self._by_function(self.function, node, values)
        inside = (inner for a in node.attribute for inner in onnx_nodes(a.g))
        if any(onnx_name(inner) == self.name for inner in inside):
            if not (function := registry.functions_for(LINALG.name).get(name)):
                raise Refusal(f"eager mode does not look into {name}")
            return self._by_function(function, node, values)
        return self._by_runtime(node, values)

    def _subgraph(self, graph: Any, outer: Values, *inputs: Tensor) -> list:
        if markers.current.get():  # `wb.loop` made no iteration, and asks only for the types
            return list(map(_blank, graph.output))
        self._count()
        return self.graph(graph, outer, *inputs)

    def _by_function(self, function: Callable, node: Any, values: Values) -> Sequence:
        attributes = {a.name: attribute_value(a) for a in node.attribute}
        for name, value in attributes.items():
            if isinstance(value, onnx.GraphProto):
                attributes[name] = functools.partial(self._subgraph, value, values)
        operands = [values[name] if name else None for name in node.input]
        if any(isinstance(operand, list) for operand in operands):
            raise Refusal("eager mode has no sequences")
        facts = {"opset": _opset(self.model, node.domain), "outputs": len(node.output)}
        returned = registry.on_node(onnx_name(node), function, operands, attributes, **facts)
        if returned is registry.FUNCTION_BODY:
            raise Refusal("the function leaves this node to ONNX's own, which is only compiled")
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


def _opset(model: Any, domain: str) -> int:
    domains = ("", "ai.onnx") if domain in ("", "ai.onnx") else (domain,)
    return max(
        (opset.version for opset in model.opset_import if opset.domain in domains), default=1
    )


def _blank(output: Any) -> Tensor:
    declared = output.type.tensor_type
    if not declared.HasField("shape"):
        raise Refusal(
            "after no iteration, eager mode needs the body to declare its results' shapes"
        )
    dtype = getattr(torch, onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type).name)
    return torch.zeros([dimension.dim_value for dimension in declared.shape.dim], dtype=dtype)
