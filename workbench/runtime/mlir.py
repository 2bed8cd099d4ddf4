"""Opening, transforming and saving MLIR modules.

Between processes a module is bytecode, which keeps its locations and does not double the size of
its weights. Jobs share a context, which is replaced before much builds up in it.
"""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch_mlir import ir
from torch_mlir.dialects import torch as torch_dialect
from torch_mlir.passmanager import PassManager

from workbench.errors import Finding, InvalidIR, Origin, Refusal, WorkbenchError
from workbench.runtime.signature import Signature, ValueType

ELIDED = {"large_elements_limit": 64, "large_resource_limit": 64}  # options of printing
_LONGEST_MESSAGE = 400
_MOST_FINDINGS = 20
_USES_OF_A_CONTEXT, _SMALL_MODULE = 200, 2**17
_MAY_HOLD_RESOURCES = (
    "torch.vtensor.literal",
    "torch.operator",
    "arith.constant",
    "tosa.const",
    "stablehlo.constant",
    "llvm.mlir.global",
)

_spare: list[tuple[ir.Context, int]] = []  # with the number of jobs that it has served
_spent: list[bool] = []  # not empty if the current job's context must not serve another


@contextmanager
def context() -> Iterator[ir.Context]:
    with ir.Context(load_on_create_dialects=["func", "tosa", "cf"]) as new, ir.Location.unknown():
        new.enable_multithreading(False)
        torch_dialect.register_dialect(new)
        # tm_tensor and stablehlo can be loaded only by running a pass that produces them.
        run_passes(
            ir.Module.create(), "func.func(convert-torch-to-tmtensor,convert-torch-to-stablehlo)"
        )
        yield new


@contextmanager
def opened(source: bytes | str) -> Iterator[ir.Module]:
    """A resource stays in its context, and would give the next one of its name another name."""
    shared, uses = _spare.pop() if _spare else (None, 0)
    with context() if shared is None else shared as current, ir.Location.unknown():
        _spent.clear()
        yield parse(source)
    if uses < _USES_OF_A_CONTEXT and not _spent and not current.allow_unregistered_dialects:
        _spare[:] = [(current, uses + 1)]


def parse(source: bytes | str) -> ir.Module:
    with diagnosed("not valid MLIR", InvalidIR):
        module = ir.Module.parse(source)
    constants = [] if len(source) > _SMALL_MODULE else walk(module, *_MAY_HOLD_RESOURCES)
    attributes = [op.attributes[name] for op in constants for name in op.attributes]
    if len(source) > _SMALL_MODULE or any(
        isinstance(a, ir.DenseResourceElementsAttr) for a in attributes
    ):
        _spent.append(True)
    return module


def verify(module: ir.Module) -> None:
    with diagnosed("the IR is not valid", InvalidIR):
        module.operation.verify()


def run_passes(module: ir.Module, pipeline: str) -> None:
    with diagnosed("a pass failed"):
        PassManager.parse(f"builtin.module({pipeline})").run(module.operation)


def transform(code: bytes, pipeline: str) -> bytes:
    with opened(code) as module:
        run_passes(module, pipeline)
        return save(module)


def save(module: ir.Module) -> bytes:
    buffer = io.BytesIO()
    module.operation.write_bytecode(buffer)
    return buffer.getvalue()


def to_text(code: bytes, options: dict[str, Any], one_of_several: bool = False) -> str:
    with opened(code) as module:
        text = module.operation.get_asm(**options)
        if one_of_several and "dense_resource" not in text:
            # Without aliases such as #map, the parts of a file also parse as one.
            text = module.operation.get_asm(**options, use_local_scope=True) + "\n"
        return text


@contextmanager
def diagnosed(summary: str, kind: type[WorkbenchError] = WorkbenchError) -> Iterator[None]:
    try:
        yield
    except ir.MLIRError as error:
        findings = dict.fromkeys(
            Finding(diagnostic.message[:_LONGEST_MESSAGE], origin(diagnostic.location))
            for diagnostic in error.error_diagnostics
        )
        raise kind(summary, list(findings)[:_MOST_FINDINGS]) from None


def origin(location: ir.Location) -> Origin:
    location = ir.Location.from_attr(location.attr, location.context)  # gives it its subclass
    if isinstance(location, ir.FileLineColLoc):
        return Origin(lines=((location.filename, location.start_line),))
    if isinstance(location, ir.NameLoc):
        parts = [Origin(names=(location.name_str,)), origin(location.child_loc)]
    elif isinstance(location, ir.CallSiteLoc):
        parts = [origin(location.callee), origin(location.caller)]
    elif isinstance(location, ir.FusedLoc):
        parts = [origin(part) for part in location.locations]
    else:
        parts = []
    return Origin(
        tuple(dict.fromkeys(line for part in parts for line in part.lines)),
        tuple(dict.fromkeys(name for part in parts for name in part.names if name)),
    )


def walk(
    root: ir.Module | ir.Operation, *names: str, order: ir.WalkOrder = ir.WalkOrder.PRE_ORDER
) -> list[ir.Operation]:
    """The ops under `root` in source order, regions included; with `names`, only those."""
    found = []

    def visit(op: ir.Operation) -> ir.WalkResult:
        if not names or op.name in names:
            found.append(op)
        return ir.WalkResult.ADVANCE

    root.operation.walk(visit, order)
    return found


def functions(module: ir.Module) -> dict[str, ir.Operation]:
    """The functions that a caller can reach, by name."""
    return {
        op.attributes["sym_name"].value: op
        for op in walk(module, "func.func")
        if len(op.regions[0].blocks)
        and (
            "sym_visibility" not in op.attributes
            or op.attributes["sym_visibility"].value == "public"
        )
    }


def function_type(function: ir.Operation) -> ir.FunctionType:
    return function.attributes["function_type"].value


def producer(value: ir.Value) -> ir.Operation | None:
    return None if isinstance(value.owner, ir.Block) else value.owner.operation


def terminator(block: ir.Block) -> ir.Operation:
    return block.operations[len(block.operations) - 1].operation


def is_used(value: ir.Value) -> bool:
    return any(True for _ in value.uses)


def uses_dtype(code: bytes, dtype: str) -> bool:
    """Whether a torch-dialect module computes on, or returns, tensors of `dtype`."""
    with opened(code) as module:
        types = {ValueType.parse(value.type) for op in walk(module) for value in op.operands}
        return any(t and not t.scalar and t.dtype == dtype for t in types)


def erase_unused(module: ir.Module) -> None:
    """Few torch ops are marked pure, so MLIR's own passes keep them. On values they all are."""
    for op in reversed(walk(module)):
        removable = (
            op.name.startswith(("torch.", "tosa.", "tensor."))
            and len(op.results)
            and not len(op.regions)
        )
        if removable and not any(map(is_used, op.results)):
            op.erase()


def op_name(op: ir.Operation) -> str:
    """`aten.nonzero` or `onnx.NonZero`, whether or not the dialect has the op."""
    name = op.attributes["name"].value if op.name == "torch.operator" else op.name
    return name.removeprefix("torch.")


def origin_in_text(text: str) -> Origin:
    """As `origin`, for the first location that a tool printed."""
    lines = re.findall(r'"([^"]+)":(\d+):\d+', text)
    names = re.findall(r'"([^"]+)"[()]', text)
    return Origin(tuple(dict.fromkeys((f, int(n)) for f, n in lines)), tuple(dict.fromkeys(names)))


def signature(code: bytes, name: str) -> Signature:
    """Best read from the torch dialect, where integers still have signs."""
    with opened(code) as module:
        declared = function_type(functions(module)[name])

        def parsed(torch_type: ir.Type) -> ValueType:
            value_type = ValueType.parse(torch_type) or ValueType.parse_builtin(torch_type)
            if value_type is None:
                raise Refusal(
                    f"cannot run @{name}, whose signature has a {torch_type}: "
                    "use !torch.vtensor types with a rank and a dtype, or numbers"
                )
            return value_type

        return Signature(
            name, tuple(map(parsed, declared.inputs)), tuple(map(parsed, declared.results))
        )
