"""Getting a module ready for either runner, so that a failed check can be traced to its line."""

from torch_mlir import ir
from torch_mlir.dialects import func

from workbench.common.build import create, producer_of
from workbench.errors import Finding
from workbench.worker.ir import mlir

ENTRY = "workbench_entry"  # the user's own name might be `free` or `exp`
_REQUIRE = """
llvm.mlir.global private constant @workbench_messages("MESSAGES")
llvm.func @puts(!llvm.ptr)
llvm.func @abort()
func.func private @workbench_require(%holds: i1, %start: i64) {
  cf.cond_br %holds, ^go, ^stop
^stop:
  %messages = llvm.mlir.addressof @workbench_messages : !llvm.ptr
  %message = llvm.getelementptr %messages[%start] : (!llvm.ptr, i64) -> !llvm.ptr, i8
  llvm.call @puts(%message) : (!llvm.ptr) -> ()
  llvm.call @abort() : () -> ()
  llvm.unreachable
^go:
  return
}
"""


def prepare(module: ir.Module, function: str) -> list[Finding]:
    """Keep one public function, named ENTRY. A check's message becomes its place in the list."""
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
    return checks


def erase_repeats(module: ir.Module) -> None:
    """Most ops check the same few sizes, each under its own `if the loop is not empty`."""
    seen: set[tuple] = set()
    for check in mlir.walk(module, "cf.assert"):
        block, holds = check.block, check.operands[0]
        keys: list[tuple] = [(block, holds)]
        if keys[0] not in seen:
            guard = check.parent
            if guard.name == "scf.if" and block == guard.regions[0].blocks[0]:
                keys.append((guard.block, guard.operands[0], _formula(holds, guard)))
        if not seen.isdisjoint(keys):
            check.erase()
        seen.update(keys)


def as_calls(module: ir.Module) -> None:
    """MLIR gives each message a name, in a time that grows with the square of their number."""
    starts: dict[bytes, int] = {}
    text = bytearray()
    for check in mlir.walk(module, "cf.assert"):
        if (message := check.attributes["msg"].value_bytes) not in starts:
            starts[message] = len(text)
            text += message + b"\0"
        with ir.InsertionPoint(check), check.location:
            start = ir.IntegerAttr.get(ir.IntegerType.get_signless(64), starts[message])
            operands = [check.operands[0], create("arith.constant", start.type, value=start)]
            func.CallOp([], "workbench_require", operands)
        check.erase()
    if text:
        mlir.add_helpers(module, _REQUIRE.replace("MESSAGES", "\\" + text.hex("\\")))


def _formula(value: ir.Value, scope: ir.Operation) -> object:
    """Equal for values that are computed alike from what lies outside their scopes."""
    op = producer_of(value)
    if op is None or op.parent != scope or not op.name.startswith(("index.", "affine.apply")):
        return value
    attributes = [op.attributes[name] for name in op.attributes]
    return (op.name, *attributes, *(_formula(operand, scope) for operand in op.operands))
