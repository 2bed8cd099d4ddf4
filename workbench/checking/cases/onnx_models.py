"""ONNX models as cases: fitting one to its inputs, and cutting one from another."""

import copy
import itertools
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import torch
from onnx import numpy_helper

from workbench.support import tensors
from workbench.support.common.onnx_graph import (
    onnx_attributes,
    onnx_constants,
    onnx_graphs,
    onnx_inputs,
    onnx_name,
    onnx_nodes,
    rename,
)
from workbench.support.common.signature import numpy_dtype
from workbench.support.sources.load import onnx_model, parse_onnx

_BY_AXIS = re.compile(r"axes|pads|starts|ends|steps|roi|scales|sizes?|repeats|split|\w*shape")
# The attribute that names the type in which an op computes.
_IN_FLOAT32_BY_DEFAULT = {
    **{f"{name}Window": "output_datatype" for name in ("Blackman", "Hamming", "Hann")},
    **dict.fromkeys(["GroupNormalization", "RMSNormalization"], "stash_type"),
}


def model_holding(source: Any, name: str) -> Any:
    """The model that `source` is, names or spells in ONNX's text form, if it holds that op."""
    if isinstance(source, str) and "=>" in source:
        source = parse_onnx(source)
    model = onnx_model(source)
    ops = map(onnx_name, onnx_nodes(model.graph)) if model else []
    return model if name in ops else None


def has_subgraphs(model: Any) -> bool:
    return any(attribute.HasField("g") for node in model.graph.node for attribute in node.attribute)


def element_type(dtype: torch.dtype) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(numpy_dtype(tensors.dtype_name(dtype)))


def retyped(model: Any, old: Sequence[torch.dtype], new: torch.dtype) -> Any:
    """A copy that has `new` wherever it declares, holds or casts to one of `old`."""
    model, element, elements = copy.deepcopy(model), element_type(new), [*map(element_type, old)]
    for node in onnx_nodes(model.graph):
        name = _IN_FLOAT32_BY_DEFAULT.get(node.op_type)
        given = [attribute for attribute in node.attribute if attribute.name == name]
        if name and not given and torch.float32 in old:
            node.attribute.append(onnx.helper.make_attribute(name, element))
        for attribute in given:
            attribute.i = element if attribute.i in elements else attribute.i
    for attribute in onnx_attributes(model):
        if attribute.name in ("value_float", "value_floats") and torch.float32 in old:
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
    is_retyped, fixed = False, settings(model)
    coordinates = {n.input[1] for n in model.graph.node if n.op_type in ("GatherND", "ScatterND")}
    for value, x in zip(onnx_inputs(model.graph), inputs, strict=True):
        element = element_type(x.dtype)
        declared = value.type.tensor_type
        is_retyped |= (element, x.dim()) != (declared.elem_type, len(declared.shape.dim))
        is_free = dynamic and value.name not in fixed
        shape = [None if is_free and size >= 2 else size for size in x.shape]
        if value.name in coordinates:  # their number decides a rank
            shape[-1:] = x.shape[-1:]
        value.type.CopyFrom(onnx.helper.make_tensor_type_proto(element, shape))
    del model.graph.value_info[:]
    for value in model.graph.output:
        for dimension in value.type.tensor_type.shape.dim:
            dimension.Clear()
        if is_retyped:
            value.ClearField("type")
    return model


def with_results(model: Any, results: Sequence[torch.Tensor]) -> Any:
    """A copy that declares the types of `results`, which upstream's importer cannot infer."""
    model = copy.deepcopy(model)
    for value, y in zip(model.graph.output, results, strict=True):
        value.type.CopyFrom(onnx.helper.make_tensor_type_proto(element_type(y.dtype), y.shape))
    return model


def settings(model: Any) -> set[str]:
    """The operands with a value for each axis or result, whose length no model leaves open."""
    found = set()
    for node in (n for n in model.graph.node if not n.domain and onnx.defs.has(n.op_type)):
        formals = zip(node.input, onnx.defs.get_schema(node.op_type).inputs, strict=False)
        found |= {*node.input} if node.op_type == "ConstantOfShape" else set()
        found |= {name for name, formal in formals if _BY_AXIS.fullmatch(formal.name)}
    return found


def type_for(value: Any, sized: bool = True) -> onnx.TypeProto:
    """Of an array, or of a list of them."""
    if isinstance(value, list):
        element = type_for(value[0] if value else np.float32(0), sized=False)
        return onnx.helper.make_sequence_type_proto(element)
    element_number = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
    return onnx.helper.make_tensor_type_proto(element_number, value.shape if sized else None)


def of_nodes(
    model: Any, nodes: Sequence, inputs: Mapping, outputs: Mapping, constants: Mapping = {}
) -> Any:
    """Some of a model's nodes, given types and arrays by name. Equal parts give equal models."""
    numbers = itertools.count()
    made = [name for node in nodes for name in node.output if name]
    kinds = {"x": inputs, "c": constants, "y": made}
    names = {old: f"{kind}{n}" for kind, olds in kinds.items() for n, old in enumerate(olds)}
    graph = onnx.GraphProto(name="main", node=nodes)
    for declared, types in [(graph.input, inputs), (graph.output, outputs)]:
        declared.extend(onnx.ValueInfoProto(name=name, type=t) for name, t in types.items())
    for name, x in constants.items():  # not as raw data, which ONNX's text form may leave out
        element = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        graph.initializer.append(onnx.helper.make_tensor(name, element, x.shape, x.flatten()))
    rename(graph, defaultdict(lambda: f"t{next(numbers)}", names | {"": ""}).__getitem__)
    _drop_labels(graph)
    used = {(node.domain, node.op_type) for node in onnx_nodes(graph)}
    has_calls = any((function.domain, function.name) in used for function in model.functions)
    domains = {"", "ai.onnx", *(domain for domain, _ in used)}
    return onnx.ModelProto(
        graph=graph,
        ir_version=max(model.ir_version, 4),
        opset_import=[o for o in model.opset_import if has_calls or o.domain in domains],
        functions=model.functions if has_calls else [],
    )


def _drop_labels(graph: Any) -> None:
    for node in onnx_nodes(graph):
        for field in ("name", "doc_string", "metadata_props"):
            node.ClearField(field)
        for attribute in node.attribute:
            if attribute.HasField("g"):
                attribute.g.name = attribute.name


def attribute_value(attribute: onnx.AttributeProto) -> Any:
    return _python_value(onnx.helper.get_attribute_value(attribute))


def _python_value(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_python_value, value))
    if isinstance(value, onnx.TensorProto):
        return tensors.to_torch(numpy_helper.to_array(value))
    return value.decode() if isinstance(value, bytes) else value
