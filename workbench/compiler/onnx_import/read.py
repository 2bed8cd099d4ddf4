"""An ONNX model through torch-mlir's importer."""

import contextlib
from collections.abc import Iterator

import onnx
import onnx.inliner
from torch_mlir.extras import onnx_importer

from workbench.compiler.onnx_import.inference import at, with_types
from workbench.compiler.rewrite.read import MAX_NESTING, Unit, describe, too_deep
from workbench.errors import Refusal, WorkbenchError, first_line
from workbench.runtime import mlir

_OLDEST_OPSET = 17  # many of upstream's patterns refuse older ones


def read_onnx(serialized: bytes, name: str, stock: bool) -> list[Unit]:
    """With `stock`, upstream gets only what ONNX's own inference finds."""
    model = prepared(serialized, name, stock)
    with mlir.context() as context:
        info = onnx_importer.ModelInfo(model)
        module = info.create_module(context)
        onnx_importer.NodeImporter.define_function(info.main_graph, module.operation).import_all()
        mlir.verify(module)
        return [describe(module.operation)]


def prepared(serialized: bytes, name: str, stock: bool) -> onnx.ModelProto:
    try:
        model = _modernised(onnx.load_from_string(serialized))
        if not stock:
            model = with_types(model)
        onnx.checker.check_model(model)
    except WorkbenchError as error:
        error.summary = f"{name}: {error.summary}"
        raise
    except Exception as error:
        raise WorkbenchError(f"{name} is not a valid ONNX model ({first_line(error)})") from None
    _require_ranks(model.graph, name)
    return model


def nodes(graph: onnx.GraphProto | onnx.FunctionProto, depth: int = 0) -> Iterator[onnx.NodeProto]:
    """Those of its subgraphs too."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                if depth == MAX_NESTING:
                    raise too_deep(at(node))
                yield from nodes(attribute.g, depth + 1)


def _modernised(model: onnx.ModelProto) -> onnx.ModelProto:
    if model.functions:
        model = onnx.inliner.inline_local_functions(model, convert_version=True)
    for part in [*model.opset_import, *nodes(model.graph)]:
        if part.domain == "ai.onnx":
            part.domain = ""
    for node in nodes(model.graph):  # the name becomes the op's location
        node.name = f"ONNX node {node.name or ', '.join(node.output)}"
    model = onnx.shape_inference.infer_shapes(model, check_type=True, data_prop=True)
    opset = max((o.version for o in model.opset_import if not o.domain), default=_OLDEST_OPSET)
    if opset < 9 and (scans := [n for n in nodes(model.graph) if n.op_type == "Scan"]):
        message = "Scan had a batch axis before opset 9, which is not supported: use a later opset"
        raise Refusal(message, [at(scans[0])])
    if opset < _OLDEST_OPSET:
        with contextlib.suppress(RuntimeError):  # not every op has a converter
            model = onnx.version_converter.convert_version(model, _OLDEST_OPSET)
            model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    return model


def _require_ranks(graph: onnx.GraphProto, name: str) -> None:
    """The importer would take an unknown rank for rank 0."""
    used = {value for node in graph.node for value in node.input} | {o.name for o in graph.output}
    for value in [*graph.input, *graph.value_info, *graph.output]:
        tensor = value.type.tensor_type
        if (
            value.type.HasField("tensor_type")
            and not tensor.HasField("shape")
            and value.name in used
        ):
            raise WorkbenchError(
                f"{name}: the rank of {value.name!r} cannot be inferred; "
                "give its shape in the graph's value_info"
            )
