"""Getting a module ready for either runner, so that a failed check can be traced to its line."""

from torch_mlir import ir
from torch_mlir.dialects import func

from workbench.errors import Diagnostic
from workbench.support.common.build import create, producer_of
from workbench.worker.ir import mlir

ENTRY = "workbench_entry"  # the user's own name might be `free` or `exp`
# Calls a function with its packed arguments, and gives the message of a failed check, or null.
TRY = "workbench_try"
_REQUIRE = """
llvm.mlir.global private constant @workbench_messages("MESSAGES")
llvm.mlir.global private @workbench_place(dense<0> : tensor<128xi64>) {alignment = 16}
  : !llvm.array<128 x i64>
llvm.func @_setjmp(!llvm.ptr) -> i32 attributes {passthrough = ["returns_twice"]}
llvm.func @_longjmp(!llvm.ptr, i32)
llvm.func @workbench_try(%function: !llvm.ptr, %arguments: !llvm.ptr) -> !llvm.ptr {
  %place = llvm.mlir.addressof @workbench_place : !llvm.ptr
  %start = llvm.call @_setjmp(%place) : (!llvm.ptr) -> i32
  %zero = llvm.mlir.zero : i32
  %is_first = llvm.icmp "eq" %start, %zero : i32
  llvm.cond_br %is_first, ^call, ^failed
^call:
  llvm.call %function(%arguments) : !llvm.ptr, (!llvm.ptr) -> ()
  %null = llvm.mlir.zero : !llvm.ptr
  llvm.return %null : !llvm.ptr
^failed:
  %messages = llvm.mlir.addressof @workbench_messages : !llvm.ptr
  %message = llvm.getelementptr %messages[%start] : (!llvm.ptr, i32) -> !llvm.ptr, i8
  llvm.return %message : !llvm.ptr
}
func.func private @workbench_require(%holds: i1, %start: i32) {
  cf.cond_br %holds, ^go, ^stop
^stop:
  %place = llvm.mlir.addressof @workbench_place : !llvm.ptr
  llvm.call @_longjmp(%place, %start) : (!llvm.ptr, i32) -> ()
  llvm.unreachable
^go:
  return
}
"""


def prepare(module: ir.Module, function: str) -> list[Diagnostic]:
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
        checks.append(Diagnostic(op.attributes["msg"].value, mlir.origin(op.location)))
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
    text = bytearray(1)  # a jump cannot pass a start of 0
    for check in mlir.walk(module, "cf.assert"):
        if (message := check.attributes["msg"].value_bytes) not in starts:
            starts[message] = len(text)
            text += message + b"\0"
        with ir.InsertionPoint(check), check.location:
            start = ir.IntegerAttr.get(ir.IntegerType.get_signless(32), starts[message])
            operands = [check.operands[0], create("arith.constant", start.type, value=start)]
            func.CallOp([], "workbench_require", operands)
        check.erase()
    if starts:
        mlir.add_helpers(module, _REQUIRE.replace("MESSAGES", "\\" + text.hex("\\")))


def _formula(value: ir.Value, scope: ir.Operation) -> object:
    """Equal for values that are computed alike from what lies outside their scopes."""
    op = producer_of(value)
    if op is None or op.parent != scope or not op.name.startswith(("index.", "affine.apply")):
        return value
    attributes = [op.attributes[name] for name in op.attributes]
    return (op.name, *attributes, *(_formula(operand, scope) for operand in op.operands))
