"""The jobs that write the command's input, and read its output back."""

import contextlib
import re

from torch_mlir import ir

from workbench.errors import Diagnostic, LeftAsItWas, Refusal, WorkbenchError
from workbench.support.common.records import ExternalOpt, Invocation, ModuleState, Plan
from workbench.support.common.signature import ValueType
from workbench.support.common.targets import TARGETS
from workbench.worker import load, lower
from workbench.worker.external import command
from workbench.worker.ir import mlir

_OWN_DIALECTS = ("builtin.", "func.", "torch.")  # whose custom forms every build reads
_OPAQUE = re.compile(r'torch\.operator ("torch\.[\w.]+")')
_UNPROVEN = "so nothing was proven: name the pass that has your pattern, and see that it matches"


def invocation(state: ModuleState, plan: Plan, external: ExternalOpt) -> Invocation:
    with mlir.opened(state.code) as module:
        is_plain = all(op.name.startswith(_OWN_DIALECTS) for op in mlir.walk(module))
        text = module.operation.get_asm(print_generic_op_form=not is_plain)
    for name in dict.fromkeys(_OPAQUE.findall(text)):
        if _has_op(external, name):  # a build often adds its op to the dialect
            text = text.replace(f"torch.operator {name}", name)
    pipelines = ",".join(filter(None, [lower.torch_pipeline(state, plan), plan.target.pipeline]))
    more = [f"--pass-pipeline=builtin.module({pipelines})"] if external.is_build else []
    return Invocation((*external.words, *more), text)


def _has_op(external: ExternalOpt, quoted: str) -> bool:
    """Only a dialect that has the op can object to its lack of operands."""
    return (
        f"'{quoted[1:-1]}' op "
        in command.run(external, external.words, f"{quoted}() : () -> ()").errors
    )


def replaced(state: ModuleState, plan: Plan, external: ExternalOpt, call: Invocation) -> tuple:
    """The command's output, and the target to which that is lowered already, if it is."""
    tested = plan.compiler.must_replace
    if tested and not _holds(call.given, tested):
        summary = f"on these arguments {tested} becomes another op on import, so nothing was proven"
        raise Refusal(summary)
    text = command.output_of(external, call.words, call.given)
    if tested and _holds(text, tested):
        raise LeftAsItWas(f"{external.name} left {tested} as it was, {_UNPROVEN}")
    with mlir.opened(state.code) as imported:
        module = _parsed(text, external, call)
        _require_same_types(state, mlir.declared_types(module), external)
        if tested == "" and _is_as_it_was(module, imported):
            raise LeftAsItWas(f"{external.name} left every op as it was, {_UNPROVEN}")
        ops = mlir.walk(module)
        for op in ops:
            op.location = ir.Location.name(f"the {mlir.op_name(op)} that {external.name} wrote")
        dialects = {op.name.partition(".")[0] for op in ops}
        reached = [name for name, target in TARGETS.items() if dialects & {*target.dialects}]
        return load.state_of(module.operation, plan), next(iter(reached), None)


def _holds(text: str, op: str) -> bool:
    """By its text, since stock torch-mlir cannot read an op that only the user's dialect has."""
    name = rf'"?(torch\.)?{re.escape(op)}(?![\w.])'
    return bool(re.search(rf"(^\s*|= )(torch\.operator )?{name}", text, re.MULTILINE))


def _is_as_it_was(module: ir.Module, imported: ir.Module) -> bool:
    """Or only tidied, since most programs have something to fold."""
    if (written := _contents(module)) != _contents(imported):
        mlir.run_passes(imported, "canonicalize")
    return written == _contents(imported)


def _contents(module: ir.Module) -> set:
    telling = "value", "function_type"
    return {
        (mlir.op_name(op), *(str(op.attributes.get(name)) for name in telling))
        for op in mlir.walk(module)
    }


def _parsed(text: str, external: ExternalOpt, call: Invocation) -> ir.Module:
    if not text.strip():
        raise WorkbenchError(f"{external.name} wrote nothing: it must write IR to standard output")
    try:
        return mlir.parse(text)
    except WorkbenchError as error:
        findings = error.findings
    with contextlib.suppress(WorkbenchError):  # custom forms change from one LLVM to the next
        if "func.func" in text:
            generic = [*call.words, "--mlir-print-op-generic"]
            return mlir.parse(command.output_of(external, generic, call.given))
    lines = text.split("\n")
    quoted = [
        Diagnostic(
            "\n  ".join([message, *(lines[n - 1].strip()[:160] for _, n in origin.lines[:1])])
        )
        for message, origin in findings[:3]
    ]
    raise WorkbenchError(f"{external.name} wrote text that stock torch-mlir cannot parse", quoted)


def _require_same_types(state: ModuleState, written: dict, external: ExternalOpt) -> None:
    """Its results are read by the imported types, which still know the sign of an integer."""
    for name, declared in state.functions.items():
        if name not in written:
            raise WorkbenchError(f"{external.name} wrote no func.func @{name}: keep the function")
        for role, wanted, got in zip(["takes", "returns"], declared, written[name], strict=True):
            is_alike = len(got) == len(wanted) and all(map(_can_stand_for, got, wanted))
            if all(map(ValueType.parse, wanted)) and not is_alike:
                finding = Diagnostic(f"it {role} ({', '.join(got)}), and not ({', '.join(wanted)})")
                raise WorkbenchError(f"{external.name} changed the type of @{name}", [finding])


def _can_stand_for(got: str, wanted: str) -> bool:
    if not got.startswith("!torch."):
        got, wanted = (re.sub(r"ui(?=\d+>)", "si", text) for text in (got, wanted))
    found, declared = ValueType.parse(got) or ValueType.parse_builtin(got), ValueType.parse(wanted)
    return bool(found and declared and found.agrees_with(declared))
