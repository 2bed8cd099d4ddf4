"""Getting a module ready for either runner, so that a failed check can be traced to its line."""

import re

from torch_mlir import ir

from workbench.errors import Finding, InvalidArgument, WorkbenchError
from workbench.runtime import mlir

ENTRY = "workbench_entry"  # the user's own name might be `free` or `exp`
_GENERATED = re.compile(r"Runtime op verification failed.*?\^ (.*?)\nLocation: ([^\n]*)", re.DOTALL)


def prepare(code: bytes, function: str) -> tuple[bytes, list[Finding]]:
    """Keep one public function, named ENTRY. A check's message becomes its place in the list."""
    with mlir.opened(code) as module:
        for number, op in enumerate(mlir.walk(module, "func.func")):
            old = op.attributes["sym_name"].value
            new = ENTRY if old == function else f"workbench_{number}"
            ir.SymbolTable.replace_all_symbol_uses(old, new, module.operation)
            ir.SymbolTable.set_symbol_name(op, new)
            if old == function:
                op.attributes["llvm.emit_c_interface"] = ir.UnitAttr.get()
            else:
                op.attributes["sym_visibility"] = ir.StringAttr.get("private")
        mlir.run_passes(module, "inline,symbol-dce")
        checks = []
        for number, op in enumerate(mlir.walk(module, "cf.assert")):
            checks.append(Finding(op.attributes["msg"].value, mlir.origin(op.location)))
            op.attributes["msg"] = ir.StringAttr.get(f"workbench check {number} failed")
        return mlir.save(module), checks


def erase_repeats(module: ir.Module) -> None:
    """Most ops check the same few sizes, each under its own `if the loop is not empty`."""
    seen = set()
    for check in mlir.walk(module, "cf.assert"):
        guard = check.parent
        if guard.name == "scf.if" and check.block == guard.regions[0].blocks[0]:
            key: tuple = (guard.block, guard.operands[0], _formula(check.operands[0], guard))
        else:
            key = (check.block, check.operands[0])
        if key in seen:
            check.erase()
        seen.add(key)


def _formula(value: ir.Value, scope: ir.Operation) -> object:
    """Equal for values that are computed alike from what lies outside their scopes."""
    op = mlir.producer(value)
    if op is None or op.parent != scope or not op.name.startswith(("index.", "affine.apply")):
        return value
    attributes = [op.attributes[name] for name in op.attributes]
    return (op.name, *attributes, *(_formula(operand, scope) for operand in op.operands))


def failure(output: str, checks: list[Finding]) -> WorkbenchError | None:
    """The failed check that a runner's last words report, if any."""
    if match := re.search(r"workbench check (\d+) failed", output):
        return InvalidArgument("a run-time check failed", [checks[int(match[1])]], stage="run")
    if match := _GENERATED.search(output):
        finding = Finding(match[1].strip(), mlir.origin_in_text(match[2]))
        summary = "the jit stopped the compiled code at a fault that the code does not check for"
        return WorkbenchError(summary, [finding], stage="run")
    return None
