"""An ONNX model through torch-mlir's importer."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence

import numpy as np
import onnx
from torch_mlir import ir
from torch_mlir.extras import onnx_importer

from workbench.errors import Diagnostic, Origin, WorkbenchError, first_line
from workbench.support.common.containers import Containers
from workbench.support.common.onnx_graph import at_node, onnx_name, onnx_nodes
from workbench.support.common.records import ModuleState, Plan
from workbench.worker.ir import mlir, weights
from workbench.worker.load import state_of
from workbench.worker.onnx import opsets
from workbench.worker.onnx.inference import with_types
from workbench.worker.onnx.values import SMALL, Value, ranked

_NAME, _VERSION = "workbench_name", "workbench_version"  # attributes, on their way through


class _Constants(onnx_importer.ContextCache):
    def tensor_proto_to_attr(self, tensor: onnx.TensorProto) -> ir.Attribute:
        """A small one goes in the op itself, where a decomposition can read it."""
        array = onnx.numpy_helper.to_array(tensor) if math.prod(tensor.dims) <= SMALL else None
        if array is not None and array.dtype.kind in "biuf" and array.dtype.isbuiltin == 1:
            return ir.DenseElementsAttr.get(np.asarray(array, order="C"), signless=False)
        if array is not None or not tensor.HasField("raw_data"):  # upstream reads few other forms
            tensor = onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name)
        return super().tensor_proto_to_attr(tensor)


def parse_text(text: str, name: str) -> onnx.ModelProto:
    try:
        return onnx.parser.parse_model(text)
    except onnx.parser.ParseError as error:
        words = (
            error.args[0].decode(errors="replace") if type(error.args[0]) is bytes else str(error)
        )
        lines = tuple((name, int(number)) for number in re.findall(r"\(line: (\d+)", words)[:1])
        cause = Diagnostic(words.strip().rpartition("\n")[2], Origin(lines))
        raise WorkbenchError(f"{name} is not valid ONNX text", [cause]) from None


def read_onnx(serialized: bytes, name: str, absent: Sequence[str], plan: Plan) -> list[ModuleState]:
    """The model's last inputs are weights, which take the names in `absent`."""
    alike: set[str] = set()
    is_stock = not plan.compiler.is_ours
    model, kinds = _prepared(serialized, name, is_stock, plan.old_opsets, alike)
    with mlir.context():
        module = imported(model, is_stock)
        weights.from_last_arguments(module, absent)
        mlir.verify(module)
        kinds = kinds._replace(inputs=kinds.inputs[: len(kinds.inputs) - len(absent)])
        return [state_of(module.operation, plan, alike)._replace(containers=kinds)]


def imported(model: onnx.ModelProto, is_stock: bool = False) -> ir.Module:
    """The importer forgets a node's domain, so such a node gets its name and opset afterwards."""
    versions = opsets.versions(model)
    for node in (node for node in onnx_nodes(model.graph) if node.domain):
        own = {_NAME: onnx_name(node), _VERSION: opsets.version_of(node.domain, versions)}
        node.attribute.extend(onnx.helper.make_attribute(*pair) for pair in own.items())
        node.op_type = "Renamed"
    config = onnx_importer.Config()
    if not is_stock:  # or it expands some ops before a decomposition can take them
        config.function_expansion_allowlists_by_domain = {}
    info = onnx_importer.ModelInfo(model, config=config)
    module = info.create_module(ir.Context.current)
    constants = None if is_stock else _Constants(module.context)
    importer = onnx_importer.NodeImporter
    importer.define_function(info.main_graph, module.operation, constants).import_all()
    for op in mlir.walk(module, "torch.operator"):
        for old, new in [(_NAME, "name"), (_VERSION, mlir.OWN_OPSET)]:
            if (key := f"torch.onnx.{old}") in op.attributes:
                op.attributes[new] = op.attributes[key]
                del op.attributes[key]
    return module


def with_every_value(serialized: bytes) -> tuple[onnx.ModelProto, list[Diagnostic]]:
    """A model that returns what each node makes, and the op and node of each."""
    typed, _ = _prepared(serialized, "the model", False, (), set())
    infos = {value.name: value for value in typed.graph.value_info}
    made = [(node, infos[v]) for node in typed.graph.node for v in node.output if v in infos]
    del typed.graph.output[:]
    typed.graph.output.extend(info for _, info in made)
    return typed, [at_node(node) for node, _ in made]


def _prepared(
    serialized: bytes, name: str, is_stock: bool, old: opsets.OpsetRanges, alike: set[str]
) -> tuple[onnx.ModelProto, Containers]:
    """With `is_stock`, upstream gets only what ONNX's own inference finds.

    `alike` gains the nodes at which only sizes of one name meet, since the import drops the names.
    """
    try:
        model, kinds = (
            opsets.modernised(onnx.load_from_string(serialized), old, not is_stock),
            Containers(),
        )
        alike.update(_with_sizes_alike(model.graph))
        if not is_stock:
            model, kinds = with_types(model)
        onnx.checker.check_model(model)
        _require_ranks(model.graph)
    except WorkbenchError as error:
        error.summary = f"{name}: {error.summary}"
        raise
    except Exception as error:
        raise WorkbenchError(f"{name} is not a valid ONNX model ({first_line(error)})") from None
    return model, kinds


def _with_sizes_alike(graph: onnx.GraphProto) -> Iterator[str]:
    shapes: dict[str, list] = {tensor.name: list(tensor.dims) for tensor in graph.initializer}
    for value in [*graph.input, *graph.value_info, *graph.output]:
        if (declared := value.type.tensor_type).HasField("shape"):
            shapes[value.name] = [
                d.dim_param or d.dim_value or object() for d in declared.shape.dim
            ]
    for node in graph.node:
        if all(name in shapes for name in node.input):
            sizes_of = (shapes[x][::-1][2 * (node.op_type == "MatMul") :] for x in node.input)
            columns = itertools.zip_longest(*sizes_of, fillvalue=1)
            if all(len({*sizes} - {1}) <= 1 for sizes in columns):
                yield node.name


def _require_ranks(graph: onnx.GraphProto) -> None:
    used = {value for node in graph.node for value in node.input} | {o.name for o in graph.output}
    for value in [*graph.input, *graph.value_info, *graph.output]:
        if value.type.HasField("tensor_type") and value.name in used:
            ranked(Value.declared(value.type), value.name)
