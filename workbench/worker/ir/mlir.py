"""Opening, walking, transforming and printing MLIR modules.

Jobs share a context, which is replaced before much builds up in it.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from torch_mlir import ir
from torch_mlir.passmanager import PassManager

from workbench.errors import Diagnostic, InvalidIR, Origin, WorkbenchError
from workbench.support.common.build import new_context, producer_of
from workbench.support.common.records import LEFT_TO_UPSTREAM
from workbench.support.common.signature import ValueType

OPSET = "torch.onnx_meta.opset_version"  # an attribute of a function
OWN_OPSET = "torch.onnx_meta.version"  # of an ONNX op that has another domain or opset
_LONGEST_MESSAGE = 400
_MOST_FINDINGS = 20
_USES_OF_A_CONTEXT, _SMALL_MODULE = 200, 2**17

_spare: list[tuple[ir.Context, int]] = []  # with the number of jobs that it has served
_spent: list[bool] = []  # not empty if the current job's context must not serve another


@contextmanager
def context() -> Iterator[ir.Context]:
    # tm_tensor and stablehlo can be loaded only by running a pass that produces them.
    loading = "func.func(convert-torch-to-tmtensor,convert-torch-to-stablehlo)"
    with new_context("tosa", "cf") as new:
        run_passes(ir.Module.create(), loading)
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
    if len(source) > _SMALL_MODULE or has_resources(module):
        _spent.append(True)
    return module


def has_resources(module: ir.Module) -> bool:
    quickly = {"large_resource_limit": 0, "assume_verified": True, "use_local_scope": True}
    return "dense_resource" in module.operation.get_asm(**quickly)


def verify(module: ir.Module) -> None:
    with diagnosed("the IR is not valid", InvalidIR):
        module.operation.verify()


def run_passes(module: ir.Module, pipeline: str, verify_each: bool = True) -> None:
    with diagnosed("a pass failed"):
        manager = PassManager.parse(f"builtin.module({pipeline})")
        manager.enable_verifier(verify_each)
        manager.run(module.operation)
        if not verify_each:
            module.operation.verify()


def try_passes(code: bytes, pipeline: str) -> None:
    with opened(code) as module:
        run_passes(module, pipeline)


@contextmanager
def diagnosed(summary: str, kind: type[WorkbenchError] = WorkbenchError) -> Iterator[None]:
    try:
        yield
    except ir.MLIRError as error:
        findings = dict.fromkeys(
            Diagnostic(diagnostic.message[:_LONGEST_MESSAGE], origin(diagnostic.location))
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


def is_left_to_upstream(op: ir.Operation) -> bool:
    return LEFT_TO_UPSTREAM in origin(op.location).names


def walk(
    root: ir.Module | ir.Operation, *names: str, order: ir.WalkOrder = ir.WalkOrder.PRE_ORDER
) -> list[ir.Operation]:
    """The ops under `root` in source order, regions included; with `names`, only those.

    They do not keep their module alive, so the caller must hold it for as long as it uses them.
    """
    found = []

    def visit(op: ir.Operation) -> ir.WalkResult:
        if not names or op.name in names:
            found.append(op)
        return ir.WalkResult.ADVANCE

    root.operation.walk(visit, order)
    return found


def functions(module: ir.Module) -> dict[str, ir.Operation]:
    """The functions that a caller can reach, by name."""
    public = ir.StringAttr.get("public")
    return {
        op.attributes["sym_name"].value: op
        for op in walk(module, "func.func")
        if len(op.regions[0].blocks) and op.attributes.get("sym_visibility", public) == public
    }


def function_type(function: ir.Operation) -> ir.FunctionType:
    return function.attributes["function_type"].value


def is_used(value: ir.Value) -> bool:
    return any(True for _ in value.uses)


def erase_unused(module: ir.Module) -> None:
    """Few torch ops are marked pure, so MLIR's own passes keep them. On values they all are."""
    for op in reversed(walk(module)):
        is_pure = op.name.startswith(("torch.", "tosa.", "tensor.")) and not len(op.regions)
        if is_pure and len(op.results) and not any(map(is_used, op.results)):
            op.erase()


def op_name(op: ir.Operation) -> str:
    """`aten.nonzero` or `onnx.NonZero`, whether or not the dialect has the op."""
    name = op.attributes["name"].value if op.name == "torch.operator" else op.name
    return name.removeprefix("torch.")


def is_onnx(op: ir.Operation) -> bool:
    return op.name == "torch.operator" and (
        OWN_OPSET in op.attributes or op_name(op).startswith("onnx.")
    )


def opset_of(op: ir.Operation) -> int:
    while not (found := op.attributes.get(OWN_OPSET) or op.attributes.get(OPSET)) and op.parent:
        op = op.parent
    return found.value if found else 0


def declared_types(module: ir.Module) -> dict[str, tuple[list[str], list[str]]]:
    """Of each function's inputs and results."""
    types = {name: function_type(function) for name, function in functions(module).items()}
    return {name: ([*map(str, t.inputs)], [*map(str, t.results)]) for name, t in types.items()}


def in_words(values: Iterable[ir.Value]) -> str:
    """Their types, as messages spell them."""
    return ", ".join(str(ValueType.parse(value.type) or value.type) for value in values)


def captured_by(op: ir.Operation) -> list[ir.Value]:
    """What the ops in its regions take from outside."""
    inside = walk(op)
    owners = set(inside)
    used = dict.fromkeys(x for inner in inside[1:] for x in inner.operands)
    return [x for x in used if (producer_of(x) or x.owner.owner.operation) not in owners]


def read_by(op: ir.Operation) -> list[ir.Value]:
    return list(dict.fromkeys([*op.operands, *captured_by(op)]))


def add_helpers(module: ir.Module, text: str) -> None:
    """The functions and globals of `text` that the module does not have yet."""
    symbols, helpers = ir.SymbolTable(module.operation), parse(text)
    for helper in list(helpers.body.operations):
        if helper.attributes["sym_name"].value not in symbols:
            module.operation.regions[0].blocks[0].append(helper)
