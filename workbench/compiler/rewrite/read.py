"""First contact with a user's MLIR or ONNX, where a parser may crash."""

import re
from typing import NamedTuple

from torch_mlir import ir

from workbench.errors import Finding, Origin, Refusal, WorkbenchError
from workbench.runtime import mlir
from workbench.runtime.build import recreate
from workbench.runtime.signature import ValueType

DEFAULT_OPSET = 21  # for ONNX ops that were pasted without their function's attributes
MAX_NESTING = 24  # of loops and branches; protobuf itself gives up near 32
_OPSET = "torch.onnx_meta.opset_version"
_SPLIT = re.compile(r"^[ \t]*// -{5,}[ \t]*$", re.MULTILINE)
_FENCE = re.compile(r"^[ \t]*```.*$", re.MULTILINE)
_UNNAMED_BUFFER = "-"


class Unit(NamedTuple):
    """One module, as imported."""

    code: bytes
    has_onnx: bool
    fully_typed: bool  # value tensors of known rank and dtype throughout
    results: dict[str, list[str]]  # the declared result types of each function


def read_text(text: str, name: str) -> list[Unit]:
    units, line = [], 0
    for piece in _SPLIT.split(_FENCE.sub("", text)):
        with mlir.context():
            try:
                module = mlir.parse("\n" * line + piece)  # keep the file's line numbers
            except WorkbenchError as error:
                findings = [
                    Finding(f.message, Origin(tuple((name, n) for _, n in f.origin.lines)))
                    for f in error.findings
                ]
                raise WorkbenchError(f"{name} is not valid MLIR", findings) from None
            for op in mlir.walk(module):
                place = op.location
                if isinstance(place, ir.FileLineColLoc) and place.filename == _UNNAMED_BUFFER:
                    op.location = ir.Location.file(name, place.start_line, place.start_col)
            units += _units(module)
        line += piece.count("\n")
    return units


def read_bytecode(code: bytes) -> list[Unit]:
    with mlir.opened(code) as module:
        return _units(module)


def read_traced(code: bytes) -> list[Unit]:
    """Each opaque op takes the dialect's own form, if the dialect has one that accepts it."""
    with mlir.opened(code) as module:
        for opaque in mlir.walk(module, "torch.operator"):
            name = opaque.attributes["name"].value
            if not module.context.is_registered_operation(name):
                continue
            op = recreate(opaque, name)
            try:
                op.verify()
            except ir.MLIRError:
                op.erase()
                continue
            for old, new in zip(opaque.results, op.results, strict=True):
                old.replace_all_uses_with(new)
            opaque.erase()
        return _units(module)


def _units(module: ir.Module) -> list[Unit]:
    # Pipelines do not descend into nested modules, so each becomes a unit of its own.
    parents = dict.fromkeys(function.parent for function in mlir.walk(module, "func.func"))
    units: list[Unit] = []
    for parent in reversed(parents):
        units.insert(0, describe(parent))
        if parent != module.operation:
            parent.erase()
    return units


def describe(module: ir.Operation) -> Unit:
    ops = mlir.walk(module)
    _require_shallow(ops)
    functions = [op for op in ops if op.name == "func.func"]
    has_onnx = any(mlir.op_name(op).startswith("onnx.") for op in ops)
    for function in functions:
        if has_onnx and _OPSET not in function.attributes:
            opset = ir.IntegerAttr.get(ir.IntegerType.get_signed(64), DEFAULT_OPSET)
            function.attributes[_OPSET] = opset
    types = {str(result.type) for op in ops for result in op.results}
    types.update(str(t) for function in functions for t in mlir.function_type(function).inputs)
    tensors = [t for t in types if t.startswith(("!torch.tensor", "!torch.vtensor"))]
    results = {
        name: [str(t) for t in mlir.function_type(function).results]
        for name, function in mlir.functions(module).items()
    }
    return Unit(mlir.save(module), has_onnx, all(map(ValueType.parse, tensors)), results)


def _require_shallow(ops: list[ir.Operation]) -> None:
    depths: dict[ir.Operation, int] = {}
    for op in ops:
        if len(op.regions) and op.name == "torch.operator":
            depths[op] = depths.get(op.parent, 0) + 1
            if depths[op] > MAX_NESTING:
                raise too_deep(Finding(mlir.op_name(op), mlir.origin(op.location)))


def too_deep(*findings: Finding) -> Refusal:
    return Refusal(f"loops and branches nest more than {MAX_NESTING} deep: flatten some", findings)
