"""The first job: from MLIR or a trace to modules, one for each module. A parser may crash."""

import math
import re
from collections.abc import Collection

from torch_mlir import ir

from workbench.errors import Diagnostic, InvalidIR, Origin, Refusal, WorkbenchError
from workbench.support.common.build import bytecode
from workbench.support.common.records import ModuleState, Plan
from workbench.support.common.regions import MAX_NESTING, too_deep
from workbench.support.common.signature import ValueType
from workbench.worker import decompose
from workbench.worker.ir import edits, mlir, mutable, weights
from workbench.worker.workarounds import broadcasting, iree_torch

DEFAULT_OPSET = 21  # for ONNX ops that were pasted without their function's attributes
_SPLIT = re.compile(r"^[ \t]*// -{5,}[ \t]*$", re.MULTILINE)
_FENCE = re.compile(r"^[ \t]*```.*$", re.MULTILINE)
_UNKNOWN_OP = re.compile(r"(?:custom op|unregistered operation) '(torch\.[\w.]+)' (?:is unk|found)")
_UNNAMED_BUFFER = "-"
_MOST_ELEMENTS = 10**12


def read_text(text: str, name: str, absent: Collection[str], plan: Plan) -> list[ModuleState]:
    """`absent` names the resources whose data is not in the text."""
    states, line = [], 0
    for piece in _SPLIT.split(_FENCE.sub("", text)):
        with mlir.context():
            try:
                module = mlir.parse("\n" * line + piece)  # keep the file's line numbers
            except WorkbenchError as error:
                findings = [
                    Diagnostic(f.message, Origin(tuple((name, n) for _, n in f.origin.lines)))
                    for f in error.findings
                ]
                raise WorkbenchError(_why_not_valid(name, findings), findings) from None
            for op in mlir.walk(module):
                place = op.location
                if isinstance(place, ir.FileLineColLoc) and place.filename == _UNNAMED_BUFFER:
                    op.location = ir.Location.file(name, place.start_line, place.start_col)
            weights.as_literals(module, absent)
            mutable.by_value(module)
            states += _states(module, plan)
        line += piece.count("\n")
    return _not_empty(states, name)


def _why_not_valid(name: str, findings: list[Diagnostic]) -> str:
    for finding in findings:
        if unknown := _UNKNOWN_OP.search(finding.message):
            remedy = f'write it as torch.operator "{unknown[1]}"(...)'
            return f"the dialect has no op {unknown[1]}, so {name} is not valid MLIR: {remedy}"
    return f"{name} is not valid MLIR"


def read_bytecode(code: bytes, name: str, _: Collection[str], plan: Plan) -> list[ModuleState]:
    try:
        with mlir.opened(code) as module:
            return _not_empty(_states(module, plan), name)
    except InvalidIR as error:
        error.summary = f"{name} is damaged MLIR bytecode, or of another MLIR version"
        raise


def _not_empty(states: list[ModuleState], name: str) -> list[ModuleState]:
    if not states:
        raise WorkbenchError(f"{name} is empty of functions: put the ops in a func.func")
    return states


def read_traced(code: bytes, plan: Plan) -> list[ModuleState]:
    with mlir.opened(code) as module:
        edits.in_the_dialects_form(module)
        # The trace has seen to the sizes that may broadcast.
        return [state._replace(broadcasting=frozenset()) for state in _states(module, plan)]


def _states(module: ir.Module, plan: Plan) -> list[ModuleState]:
    # Pipelines do not descend into nested modules, so each becomes a module of its own.
    parents = dict.fromkeys(function.parent for function in mlir.walk(module, "func.func"))
    states: list[ModuleState] = []
    for parent in reversed(parents):
        iree_torch.withdraw_refusal(parent)
        states.insert(0, state_of(parent, plan))
        if parent != module.operation:
            parent.erase()
    return states


def state_of(module: ir.Operation, plan: Plan, alike: Collection[str] = ()) -> ModuleState:
    """`alike` names the nodes whose operands' `?` are known to be equal."""
    ops = mlir.walk(module)
    _require_shallow(ops)
    functions = [op for op in ops if op.name == "func.func"]
    has_onnx = any(map(mlir.is_onnx, ops))
    for function in functions:
        if has_onnx and mlir.OPSET not in function.attributes:
            opset = ir.IntegerAttr.get(ir.IntegerType.get_signed(64), DEFAULT_OPSET)
            function.attributes[mlir.OPSET] = opset
    types = {str(result.type) for op in ops for result in op.results}
    types.update(str(t) for function in functions for t in mlir.function_type(function).inputs)
    _require_modest(types)
    of_torch = decompose.TRACED if decompose.is_typed(types) else "torch-function"
    entry = "torch-onnx" if has_onnx else of_torch
    wanted = decompose.untraced(module, plan, {})
    state = ModuleState(bytecode(module), mlir.declared_types(module), entry, has_onnx, wanted)
    is_dynamic = any("?" in t for t in types)
    return state._replace(broadcasting=broadcasting.places(module, alike)) if is_dynamic else state


def _require_modest(types: Collection[str]) -> None:
    """Upstream folds constants of any size, and overflows in counting their elements."""
    for found in filter(None, map(ValueType.parse, types)):
        if math.prod(size or 1 for size in found.shape) > _MOST_ELEMENTS and 0 not in found.shape:
            raise Refusal(f"{found} is past the limit of 10**12 elements: use smaller sizes")


def _require_shallow(ops: list[ir.Operation]) -> None:
    depths: dict[ir.Operation, int] = {}
    for op in ops:
        if len(op.regions) and op.name in ("torch.operator", "torch.prim.If", "torch.prim.Loop"):
            depths[op] = depths.get(op.parent, 0) + 1
            if depths[op] > MAX_NESTING:
                raise too_deep(Diagnostic(mlir.op_name(op), mlir.origin(op.location)))
