"""The function by which ONNX defines an op, as the trace for one use of that op."""

from typing import Any

import onnx
import onnx.inliner
from onnx import FunctionProto, NodeProto, helper

from workbench.errors import NoLowering, WorkbenchError, first_line
from workbench.support.common.build import bytecode
from workbench.support.common.onnx_graph import in_opset, onnx_nodes
from workbench.support.common.records import IN_A_BODY, Constant, Site
from workbench.support.common.signature import numpy_dtype
from workbench.worker.ir import mlir
from workbench.worker.onnx import opsets, read
from workbench.worker.onnx.inference import with_types
from workbench.worker.onnx.values import Value


def expanded(site: Site) -> bytes:
    """A module of one function of the site's operands."""
    operands = {f"x{n}": _value(x) for n, x in enumerate(site.operands) if x is not None}
    try:
        model = _model(site, operands)
    except WorkbenchError:
        raise
    except Exception as error:
        raise NoLowering(f"ONNX's function does not apply ({first_line(error)})") from None
    with mlir.context():
        return bytecode(read.imported(with_types(model, operands)[0]))


def _model(site: Site, operands: dict[str, Value]) -> onnx.ModelProto:
    schema = onnx.defs.get_schema(site.name.removeprefix("onnx."), site.opset)
    names = [f"x{n}" if x is not None else "" for n, x in enumerate(site.operands)]
    outputs = [f"y{n}" for n, result in enumerate(site.results) if result]
    made = [f"y{n}" if result else "" for n, result in enumerate(site.results)]
    node = helper.make_node(schema.name, names, made)
    for name, declared in schema.attributes.items():
        if name in site.attributes:
            node.attribute.append(_attribute(name, site.attributes[name], declared.type))
        elif declared.default_value.type:
            node.attribute.append(declared.default_value)
    inputs = {name: value._replace(name=name).info() for name, value in operands.items()}
    types = [inputs[name].type if name else onnx.TypeProto() for name in names]
    function = _function(schema, site.opset, node, types)
    if not function.node:
        raise NoLowering("ONNX defines no function for it on these types")
    node.domain = function.domain = "function"
    graph = helper.make_graph([node], "replacement", [*inputs.values()], [])
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    model = helper.make_model(graph, functions=[function], opset_imports=function.opset_import)
    model = onnx.inliner.inline_local_functions(model)
    domain = in_opset(opsets.versions(model)[""])
    for inner in onnx_nodes(model.graph):
        inner.domain, inner.name = inner.domain or domain, IN_A_BODY
    return model


def _function(schema: Any, opset: int, node: NodeProto, types: list) -> FunctionProto:
    """The newest that is no newer than the model, or else the oldest."""
    fixed, dependent = (
        schema.function_opset_versions,
        schema.context_dependent_function_opset_versions,
    )
    if not (every := [*fixed, *dependent]):
        raise NoLowering(f"in opset {opset} ONNX defines no function for it")
    version = max((v for v in every if v <= opset), default=min(every))
    if version in fixed:
        return FunctionProto.FromString(schema.get_function_with_opset_version(version))
    context = node.SerializeToString(), [each.SerializeToString() for each in types]
    return FunctionProto.FromString(
        schema.get_context_dependent_function_with_opset_version(version, *context)
    )


def _attribute(name: str, value: Any, kind: Any) -> onnx.AttributeProto:
    value = onnx.numpy_helper.from_array(value.array()) if isinstance(value, Constant) else value
    return helper.make_attribute(name, value, attr_type=int(kind))


def _value(operand: Any) -> Value:
    value_type = operand.type if isinstance(operand, Constant) else operand
    dtype = helper.np_dtype_to_tensor_dtype(numpy_dtype(value_type.dtype))
    return Value(dtype, value_type.shape, operand.array() if value_type is not operand else None)
