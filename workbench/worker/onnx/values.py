"""What is known of an ONNX value before the model runs, and how one node adds to that."""

import contextlib
import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from workbench.errors import NoReference, Refusal, WorkbenchError
from workbench.support.common.onnx_graph import OWN_DOMAIN, onnx_name
from workbench.worker.onnx import shape_rules
from workbench.worker.onnx.opsets import version_of
from workbench.worker.onnx.shape_rules import UNKNOWN, Shape

SMALL = 64  # elements of a value that is worth knowing
_MOVING = {"Identity", "Gather", "Slice", "Concat", "Squeeze", "Unsqueeze", "Reshape", "Transpose"}
_COMPUTING = {
    *("Abs", "Add", "Div", "Max", "Min", "Mod", "Mul", "Neg", "Sub", "Cast", "CastLike"),
    *("And", "Not", "Or", "Xor", "Where", "IsInf", "IsNaN"),
    *("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
    *("Constant", "ConstantOfShape", "Expand", "Range", "Split"),
    *("ReduceMax", "ReduceMin", "ReduceProd", "ReduceSum"),
}
_FOLDED = {getattr(TensorProto, name) for name in ("FLOAT", "DOUBLE", "INT32", "INT64", "BOOL")}


class InvalidNode(WorkbenchError):
    """It cannot run on operands of these types."""


class Value(NamedTuple):
    dtype: int
    shape: Shape | None
    data: np.ndarray | None = None
    name: str = ""

    @staticmethod
    def declared(proto: onnx.TypeProto) -> "Value":
        tensor = proto.tensor_type
        sizes = (d.dim_value if d.HasField("dim_value") else -1 for d in tensor.shape.dim)
        shape = tuple(None if size < 0 else size for size in sizes)
        return Value(tensor.elem_type, shape if tensor.HasField("shape") else None)

    @staticmethod
    def constant(tensor: TensorProto) -> "Value":
        small = math.prod(tensor.dims) <= SMALL and tensor.data_type in _FOLDED
        data = numpy_helper.to_array(tensor) if small else None
        return Value(tensor.data_type, tuple(tensor.dims), data)

    @property
    def is_constant(self) -> bool:
        return self.data is not None and not (self.data.dtype == np.int64 and UNKNOWN in self.data)

    @property
    def is_small(self) -> bool:
        return self.shape is not None and None not in self.shape and math.prod(self.shape) <= SMALL  # type: ignore[arg-type]

    @property
    def partly(self) -> np.ndarray | None:
        """Its data, with UNKNOWN for each integer that is."""
        if self.data is None and self.is_small and self.dtype == TensorProto.INT64:
            return np.full(self.shape, UNKNOWN)  # type: ignore[arg-type]
        return self.data

    def info(self) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(self.name, self.dtype, self.shape)

    def tensor(self) -> TensorProto:
        assert self.data is not None
        return helper.make_tensor(self.name, self.dtype, self.data.shape, self.data.flatten())

    def __str__(self) -> str:
        sizes = ",".join("?" if size is None else str(size) for size in self.shape or ())
        return f"{TensorProto.DataType.Name(self.dtype).lower()}[{sizes}]"


def ranked(value: Value, name: str) -> Value:
    """The importer would take an unknown rank for rank 0."""
    if value.shape is None or not value.dtype:
        raise WorkbenchError(
            f"the rank of {name!r} cannot be inferred; give its shape in the graph's value_info"
        )
    return value


def axis_of(axis: int, rank: int) -> int:
    if axis not in range(-rank, rank):
        raise WorkbenchError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def results(
    node: onnx.NodeProto, inputs: Sequence[Value | None], opsets: Mapping[str, int]
) -> list[Value]:
    """By ONNX's own inference, and its reference implementation where the inputs are known."""
    given = [value for value in inputs if value]
    if node.op_type == "Range":  # runtimes take [1] for a scalar here, and ONNX's functions use it
        given = [
            Value(v.dtype, (), v.data if v.data is None else v.data.reshape(()), v.name)
            for v in given
        ]
    if not onnx_name(node).startswith("onnx."):
        return _inferred(node, given, version_of(node.domain, opsets), opsets)
    version = version_of(node.domain, opsets)
    if node.op_type.endswith("Pool"):
        version = max(version, 22)  # before, ONNX counted a window that starts in the padding
    if node.domain:
        node = copy.deepcopy(node)
        node.domain = ""
    outputs = _inferred(node, given, version, {"": version})
    if node.op_type == "Dropout":  # of an old mask ONNX says nothing
        outputs[1:] = [Value(mask.dtype or given[0].dtype, given[0].shape) for mask in outputs[1:]]
    if node.op_type == "MeanVarianceNormalization":  # nor of this, with its default axes
        outputs = [Value(given[0].dtype, given[0].shape)]
    if node.op_type == "Attention" and any(
        None in (v.shape or ()) for v in given
    ):  # it gives 0 for a `?`
        ranks = [len(given[0].shape or ()), 4, 4, 4]
        dtypes = [given[n].dtype for n in (0, 1, 2, 0)]
        outputs = [
            Value(dtype, tuple(n or None for n in value.shape or [0] * rank))
            for value, rank, dtype in zip(outputs, ranks, dtypes, strict=False)
        ]
    shape = shape_rules.improved(node, inputs, outputs[0].shape)
    outputs[0] = outputs[0]._replace(shape=shape)
    if all(value.is_small and value.dtype in _FOLDED for value in outputs):
        for position, data in enumerate(_evaluate(node, given, {"": version})):
            if data.shape == outputs[position].shape:
                outputs[position] = outputs[position]._replace(data=data)
    return outputs


def _inferred(
    node: onnx.NodeProto, given: list[Value], version: int, opsets: Mapping[str, int]
) -> list[Value]:
    types = {}
    if onnx.defs.has(node.op_type, version, node.domain):
        types = onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(node.op_type, version, node.domain),
            node,
            {value.name: value.info().type for value in given},
            {value.name: value.tensor() for value in given if value.is_constant},
            opset_imports=[helper.make_opsetid(*pair) for pair in opsets.items()],
        )
    elif node.domain not in ("", OWN_DOMAIN):
        types = _by_the_runtime(node, given, opsets)
    if any(t.WhichOneof("value") not in (None, "tensor_type") for t in types.values()):
        raise Refusal("it gives a value that is no tensor: leave the node out of the model")
    return [Value.declared(types.get(name, onnx.TypeProto())) for name in node.output]


def _by_the_runtime(node: onnx.NodeProto, given: list[Value], opsets: Mapping[str, int]) -> dict:
    """ONNX Runtime has ops of its own. It gives an unknown rank as rank 0, so that is not taken."""
    from workbench.worker.onnx.runtime import session

    operands = {value.name: value for value in given}.values()
    graph = helper.make_graph(
        [node], "alone", [v.info() for v in operands if not v.is_constant], []
    )
    graph.initializer.extend(value.tensor() for value in operands if value.is_constant)
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in node.output if name)
    imports = [helper.make_opsetid(domain, opsets.get(domain, 17)) for domain in ("", node.domain)]
    model = helper.make_model(graph, ir_version=9, opset_imports=imports)
    types = {}
    with contextlib.suppress(NoReference, AttributeError):
        for output in session(model.SerializeToString()).get_outputs():
            dtype = getattr(TensorProto, output.type.removeprefix("tensor(")[:-1].upper())
            is_known = output.shape or not any(value.shape for value in given)
            types[output.name] = helper.make_tensor_type_proto(
                dtype, output.shape if is_known else None
            )
    return types


def _evaluate(node: onnx.NodeProto, inputs: list[Value], opsets: Mapping[str, int]) -> list:
    from onnx.reference import ReferenceEvaluator

    if node.op_type in ("Shape", "Size"):
        sizes = [UNKNOWN if size is None else size for size in inputs[0].shape or ()]
        if node.op_type == "Size":
            return [] if UNKNOWN in sizes else [np.array(math.prod(sizes), np.int64)]
        limits = {attribute.name: attribute.i for attribute in node.attribute}
        return [np.array(sizes[limits.get("start") : limits.get("end")], np.int64)]
    moves = node.op_type in _MOVING
    if node.op_type == "Cast" and inputs[0].dtype == helper.get_node_attr_value(node, "to"):
        moves = True
    feeds: dict[str, Any] = {}
    for position, value in enumerate(inputs):
        if node.op_type == "CastLike" and position == 1 and value.dtype in _FOLDED:
            feeds.setdefault(value.name, np.zeros((), helper.tensor_dtype_to_np_dtype(value.dtype)))
        elif moves and (position == 0 or node.op_type == "Concat"):
            feeds[value.name] = value.partly
        elif value.is_constant and (moves or node.op_type in _COMPUTING):
            feeds[value.name] = value.data
        else:
            return []
    if any(data is None for data in feeds.values()) or not (moves or node.op_type in _COMPUTING):
        return []
    # What cannot be computed, such as a division by zero, is left for the run to meet.
    with contextlib.suppress(Exception), np.errstate(all="raise"):
        return list(map(np.asarray, ReferenceEvaluator(node, opsets=dict(opsets)).run(None, feeds)))
    return []
