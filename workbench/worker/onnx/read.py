"""An ONNX model through torch-mlir's importer."""

import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence

import onnx
import onnx.inliner
from torch_mlir.extras import onnx_importer

from workbench.common.records import Draft, Plan
from workbench.common.regions import at_node, onnx_nodes, require_modern_scans
from workbench.errors import Finding, Origin, WorkbenchError, first_line
from workbench.worker.ir import mlir, weights
from workbench.worker.load import draft_of
from workbench.worker.onnx.inference import with_types
from workbench.worker.onnx.values import Value, ranked

_OLDEST_OPSET = 17  # many of upstream's patterns refuse older ones


def parse_text(text: str, name: str) -> onnx.ModelProto:
    try:
        return onnx.parser.parse_model(text)
    except onnx.parser.ParseError as error:
        words = (
            error.args[0].decode(errors="replace") if type(error.args[0]) is bytes else str(error)
        )
        lines = tuple((name, int(number)) for number in re.findall(r"\(line: (\d+)", words)[:1])
        cause = Finding(words.strip().rpartition("\n")[2], Origin(lines))
        raise WorkbenchError(f"{name} is not valid ONNX text", [cause]) from None


def read_onnx(serialized: bytes, name: str, absent: Sequence[str], plan: Plan) -> list[Draft]:
    """The model's last inputs are weights, which take the names in `absent`."""
    alike: set[str] = set()
    model = _prepared(serialized, name, plan.upstream_only, alike)
    with mlir.context() as context:
        info = onnx_importer.ModelInfo(model)
        module = info.create_module(context)
        onnx_importer.NodeImporter.define_function(info.main_graph, module.operation).import_all()
        weights.from_last_arguments(module, absent)
        mlir.verify(module)
        return [draft_of(module.operation, plan, alike)]


def with_every_value(serialized: bytes) -> tuple[onnx.ModelProto, list[Finding]]:
    """A model that returns what each node makes, and the op and node of each."""
    typed = _prepared(serialized, "the model", upstream_only=False, alike=set())
    infos = {value.name: value for value in typed.graph.value_info}
    made = [(node, infos[v]) for node in typed.graph.node for v in node.output if v in infos]
    del typed.graph.output[:]
    typed.graph.output.extend(info for _, info in made)
    return typed, [at_node(node) for node, _ in made]


def _prepared(
    serialized: bytes, name: str, upstream_only: bool, alike: set[str]
) -> onnx.ModelProto:
    """With `upstream_only`, upstream gets only what ONNX's own inference finds.

    `alike` gains the nodes at which only sizes of one name meet, since the import drops the names.
    """
    try:
        model = modernised(onnx.load_from_string(serialized))
        alike.update(_with_sizes_alike(model.graph))
        if not upstream_only:
            model = with_types(model)
        onnx.checker.check_model(model)
        _require_ranks(model.graph)
    except WorkbenchError as error:
        error.summary = f"{name}: {error.summary}"
        raise
    except Exception as error:
        raise WorkbenchError(f"{name} is not a valid ONNX model ({first_line(error)})") from None
    return model


def modernised(model: onnx.ModelProto) -> onnx.ModelProto:
    if model.functions:
        model = onnx.inliner.inline_local_functions(model, convert_version=True)
    for part in [*model.opset_import, *onnx_nodes(model.graph)]:
        if part.domain == "ai.onnx":
            part.domain = ""
    for node in onnx_nodes(model.graph):  # the name becomes the op's location
        node.name = f"ONNX node {node.name or ', '.join(node.output)}"
    model = onnx.shape_inference.infer_shapes(model, check_type=True, data_prop=True)
    opset = max((o.version for o in model.opset_import if not o.domain), default=_OLDEST_OPSET)
    require_modern_scans(model)
    if opset < _OLDEST_OPSET:
        with contextlib.suppress(RuntimeError):  # not every op has a converter
            model = onnx.version_converter.convert_version(model, _OLDEST_OPSET)
            model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    return model


def _with_sizes_alike(graph: onnx.GraphProto) -> Iterator[str]:
    shapes: dict[str, list] = {tensor.name: list(tensor.dims) for tensor in graph.initializer}
    for value in [*graph.input, *graph.value_info, *graph.output]:
        if (declared := value.type.tensor_type).HasField("shape"):
            shapes[value.name] = [
                d.dim_param or d.dim_value or object() for d in declared.shape.dim
            ]
    for node in graph.node:
        if all(name in shapes for name in node.input):
            columns = itertools.zip_longest(*(shapes[x][::-1] for x in node.input), fillvalue=1)
            if all(len({*sizes} - {1}) <= 1 for sizes in columns):
                yield node.name


def _require_ranks(graph: onnx.GraphProto) -> None:
    used = {value for node in graph.node for value in node.input} | {o.name for o in graph.output}
    for value in [*graph.input, *graph.value_info, *graph.output]:
        if value.type.HasField("tensor_type") and value.name in used:
            ranked(Value.declared(value.type), value.name)
