"""An ONNX model through torch-mlir's importer."""

import contextlib

import onnx
from torch_mlir.extras import onnx_importer

from workbench.compiler.rewrite.read import Unit, describe
from workbench.errors import WorkbenchError, first_line
from workbench.runtime import mlir

_OLDEST_OPSET = 17  # many of upstream's patterns refuse older ones


def read_onnx(serialized: bytes, name: str) -> list[Unit]:
    try:
        model = _prepared(onnx.load_from_string(serialized))
    except Exception as error:
        raise WorkbenchError(f"{name} is not a valid ONNX model ({first_line(error)})") from None
    _require_ranks(model.graph, name)
    with mlir.context() as context:
        info = onnx_importer.ModelInfo(model)
        module = info.create_module(context)
        onnx_importer.NodeImporter.define_function(info.main_graph, module.operation).import_all()
        mlir.verify(module)
        return [describe(module.operation)]


def _prepared(model: onnx.ModelProto) -> onnx.ModelProto:
    model = onnx.shape_inference.infer_shapes(model, check_type=True, data_prop=True)
    onnx.checker.check_model(model)
    if any(o.domain in ("", "ai.onnx") and o.version < _OLDEST_OPSET for o in model.opset_import):
        with contextlib.suppress(RuntimeError):  # not every op has a converter
            model = onnx.version_converter.convert_version(model, _OLDEST_OPSET)
            model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    for node in model.graph.node:  # the name becomes the op's location
        node.name = f"ONNX node {node.name or ', '.join(node.output)}"
    return model


def _require_ranks(graph: onnx.GraphProto, name: str) -> None:
    """The importer would take an unknown rank for rank 0."""
    used = {value for node in graph.node for value in node.input} | {o.name for o in graph.output}
    for value in [*graph.input, *graph.value_info, *graph.output]:
        unranked = value.type.HasField("tensor_type") and not value.type.tensor_type.HasField(
            "shape"
        )
        if unranked and value.name in used:
            raise WorkbenchError(
                f"{name}: the rank of {value.name!r} cannot be inferred; "
                "give its shape in the graph's value_info"
            )
