"""Making a graph in which every value has a type, and a name of its own."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper

from workbench.support.common.onnx_graph import OWN_DOMAIN, in_opset, onnx_name
from workbench.worker.onnx import values
from workbench.worker.onnx.values import Value

_RANDOM = re.compile("Random|Bernoulli|Multinomial|Dropout")


class Builder:
    def __init__(self, name: str, numbers: Iterator[int], opsets: Mapping[str, int]) -> None:
        self.graph, self.numbers, self.opsets = GraphProto(name=name or "main"), numbers, opsets
        self.place = ""  # the name of the model's node for which nodes are being made
        # Exporters write much of a graph many times.
        self._constants: dict[tuple, Value] = {}
        self._made: dict[tuple, list[Value]] = {}

    def named(self, value: Value) -> Value:
        return value._replace(name=f"v{next(self.numbers)}")

    def input(self, value: Value) -> Value:
        value = self.named(value)
        self.graph.input.append(value.info())
        return self.constant(value) if value.is_constant else value

    def output(self, value: Value) -> None:
        """ONNX wants each output to be made by a node of its own."""
        copy = self.named(value)
        self.graph.node.append(helper.make_node("Identity", [value.name], [copy.name]))
        self.graph.output.append(copy.info())

    def constant(self, value: Value) -> Value:
        assert value.data is not None
        if (key := (value.dtype, value.shape, value.data.tobytes())) not in self._constants:
            self._constants[key] = self.named(value)
            self.graph.initializer.append(self._constants[key].tensor())
        return self._constants[key]

    def array(self, data: Any, dtype: int = TensorProto.INT64) -> Value:
        data = np.asarray(data, helper.tensor_dtype_to_np_dtype(dtype))
        return self.constant(Value(dtype, data.shape, data))

    def initializer(self, tensor: TensorProto) -> Value:
        value = Value.constant(tensor)
        if value.is_constant:
            return self.constant(value)
        value = self.named(value)
        self.graph.initializer.append(tensor)
        self.graph.initializer[-1].name = value.name
        return value

    def node(self, kind: str, domain: str, inputs: Sequence, wanted: Sequence) -> NodeProto:
        """A node that is yet to be added. It has an output wherever `wanted` is true."""
        names = [value.name if value else "" for value in inputs]
        made = [f"v{next(self.numbers)}" if is_wanted else "" for is_wanted in wanted]
        return NodeProto(op_type=kind, domain=domain, name=self.place, input=names, output=made)

    def add(self, node: NodeProto, results: Sequence[Value]) -> list[Value]:
        if results and all(value.is_constant for value in results):
            return list(map(self.constant, results))
        named = [v._replace(name=name) for v, name in zip(results, node.output, strict=False)]
        if _is_repeatable(node):
            options = (attribute.SerializeToString() for attribute in node.attribute)
            types = (value.shape if value.name else "unused" for value in named)
            key = node.domain, node.op_type, (*node.input,), (*options,), (*types,)
            if self._made.setdefault(key, named) is not named:
                return self._made[key]
        self.graph.node.append(node)
        self.graph.value_info.extend(value.info() for value in named if value.name)
        return named

    def op(self, kind: str, *inputs: Value | None, **attributes: Any) -> Value:
        """A standard op, in the form that it has in opset 18."""
        node = self._with(attributes, self.node(kind, in_opset(18), inputs, [True]))
        return self.add(node, values.results(node, inputs, self.opsets))[0]

    def own(self, kind: str, inputs: Sequence, *results: Value, **attributes: Any) -> list[Value]:
        """An op of the workbench's, which the sequences notebook decomposes."""
        node = self.node(kind, OWN_DOMAIN, inputs, [True] * len(results))
        return self.add(self._with(attributes, node), [v._replace(data=None) for v in results])

    def require(self, condition: Value, message: str) -> None:
        if not (condition.is_constant and np.all(condition.data)):
            self.own("Require", [condition], message=message)

    @staticmethod
    def _with(attributes: Mapping[str, Any], node: NodeProto) -> NodeProto:
        node.attribute.extend(helper.make_attribute(*pair) for pair in attributes.items())
        return node


def _is_repeatable(node: NodeProto) -> bool:
    is_plain = not any(attribute.HasField("g") for attribute in node.attribute)
    return is_plain and onnx_name(node).startswith("onnx.") and not _RANDOM.match(node.op_type)
