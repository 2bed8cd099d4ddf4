"""ONNX models as cases: fitting one to its inputs, and inputs to it."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import torch
from onnx import numpy_helper

from workbench import tensors
from workbench.checking.cases import vary
from workbench.checking.cases.draw import Draw
from workbench.common.regions import (
    onnx_attributes,
    onnx_constants,
    onnx_graphs,
    onnx_inputs,
    onnx_nodes,
)
from workbench.common.signature import numpy_dtype
from workbench.compiler.load import onnx_model, parse_onnx
from workbench.errors import WorkbenchError, first_line


def model_holding(source: Any, name: str) -> Any:
    """The model that `source` is, names or spells in ONNX's text form, if it holds that op."""
    if isinstance(source, str) and "=>" in source:
        try:
            source = parse_onnx(source)
        except WorkbenchError as error:
            raise WorkbenchError(f"a case is not valid ONNX text ({first_line(error)})") from None
    model = onnx_model(source)
    ops = [f"onnx.{node.op_type}" for node in onnx_nodes(model.graph)] if model else []
    return model if name in ops else None


def has_subgraphs(model: Any) -> bool:
    return any(attribute.HasField("g") for node in model.graph.node for attribute in node.attribute)


def element_type(dtype: torch.dtype) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(numpy_dtype(tensors.dtype_name(dtype)))


def retyped(model: Any, old: Sequence[torch.dtype], new: torch.dtype) -> Any:
    """A copy that has `new` wherever it declares, holds or casts to one of `old`."""
    model, element, elements = copy.deepcopy(model), element_type(new), [*map(element_type, old)]
    for attribute in onnx_attributes(model):
        if attribute.name in ("value_float", "value_floats"):
            value = np.array(onnx.helper.get_attribute_value(attribute), np.float32)
            attribute.CopyFrom(onnx.helper.make_attribute("value", numpy_helper.from_array(value)))
        elif attribute.name in ("to", "dtype") and attribute.i in elements:
            attribute.i = element
    for tensor in onnx_constants(model):
        if tensor.data_type in elements:
            array = numpy_helper.to_array(tensor).astype(numpy_dtype(tensors.dtype_name(new)))
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    for value in (v for g in onnx_graphs(model) for v in [*g.input, *g.output, *g.value_info]):
        if value.type.tensor_type.elem_type in elements:
            value.type.tensor_type.elem_type = element
    return model


def fitted(model: Any, inputs: Sequence[torch.Tensor], dynamic: bool = False) -> Any:
    """A copy that declares the types of `inputs`, and leaves the sizes of its outputs open.

    A model with subgraphs stays as it is, since they declare types too.
    """
    if has_subgraphs(model):
        return model
    model = copy.deepcopy(model)
    is_retyped = False
    for value, x in zip(onnx_inputs(model.graph), inputs, strict=True):
        element = element_type(x.dtype)
        declared = value.type.tensor_type
        is_retyped |= (element, x.dim()) != (declared.elem_type, len(declared.shape.dim))
        shape = [None if dynamic and size >= 2 else size for size in x.shape]
        value.type.CopyFrom(onnx.helper.make_tensor_type_proto(element, shape))
    del model.graph.value_info[:]
    for value in model.graph.output:
        for dimension in value.type.tensor_type.shape.dim:
            dimension.Clear()
        if is_retyped:
            value.ClearField("type")
    return model


def random_inputs(model: Any, draw: Draw, first: bool) -> tuple:
    """Integers are small, since they are mostly counts and indices. The first case is tame."""
    named: dict[str, int] = {}
    inputs = []
    for value in onnx_inputs(model.graph):
        declared = value.type.tensor_type
        name = declared.elem_type and onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type).name
        if not declared.HasField("shape") or getattr(torch, name or "", None) not in draw.dtypes:
            raise WorkbenchError(f"cannot make up the input {value.name!r}: pass inputs")
        shape = []
        for dimension in declared.shape.dim:
            size = 2 if first else draw.choice([0, 1, 2, 3, 3, 5, 8])
            size = named.setdefault(dimension.dim_param, size) if dimension.dim_param else size
            fixed = dimension.HasField("dim_value") and dimension.dim_value >= 0
            shape.append(dimension.dim_value if fixed else size)
        dtype = getattr(torch, name)
        if not dtype.is_floating_point:
            low, high = (1, 1) if first else (0, draw.choice([1, 3, 6]))
            inputs.append(draw.integers(shape, low, high).to(dtype))
        elif first or draw.integer(0, 2):
            inputs.append((draw.integers(shape, 1 if first else -64, 64) / 32).to(dtype))
        else:
            inputs.append(vary.awkward(draw, shape, dtype))
    return tuple(inputs)


def attribute_value(attribute: onnx.AttributeProto) -> Any:
    return _python_value(onnx.helper.get_attribute_value(attribute))


def _python_value(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_python_value, value))
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value).tolist()
    return value.decode() if isinstance(value, bytes) else value
