"""Workarounds of the jit: for its buffers, for small results, and for a lack of memory."""

from torch_mlir import ir
from torch_mlir.dialects import func, memref

from workbench.support.common.build import index, recreate, terminator_of
from workbench.worker.ir import mlir
from workbench.worker.ir.values import dynamic_dims
from workbench.worker.workarounds.declaring import MODULE, Phase, workaround

_CHECKED_MALLOC = r"""
llvm.mlir.global private constant @workbench_no_memory("workbench cannot allocate %lu\0A\00")
llvm.func @malloc(i64) -> !llvm.ptr
llvm.func @abort()
llvm.func @dprintf(i32, !llvm.ptr, ...) -> i32
llvm.func private @workbench_malloc(%size: i64) -> !llvm.ptr {
  %memory = llvm.call @malloc(%size) : (i64) -> !llvm.ptr
  %null = llvm.mlir.zero : !llvm.ptr
  %failed = llvm.icmp "eq" %memory, %null : !llvm.ptr
  llvm.cond_br %failed, ^stop, ^go
^stop:
  %errors = llvm.mlir.constant(2 : i32) : i32
  %words = llvm.mlir.addressof @workbench_no_memory : !llvm.ptr
  %_ = llvm.call @dprintf(%errors, %words, %size) vararg(!llvm.func<i32 (i32, ptr, ...)>)
    : (i32, !llvm.ptr, i64) -> i32
  llvm.call @abort() : () -> ()
  llvm.unreachable
^go:
  llvm.return %memory : !llvm.ptr
}
"""


@workaround(Phase.JIT_TENSORS, MODULE)
def state_aliasing(module: ir.Operation) -> None:
    """Bufferization overwrites a buffer that a `tm_tensor` op has yet to read, or an input.

    tm-tensor-bufferize takes a tensor's buffer where the tensor is made, and reads it later, when
    the analysis may think it free. So the buffer is taken again at each use. Its results stay
    read-only, since the next such op may use their buffers unseen.
    """
    for op in mlir.walk(module, "bufferization.to_tensor"):
        op.attributes["restrict"] = ir.UnitAttr.get()
    for op in mlir.walk(module, "bufferization.to_buffer"):
        op.attributes["read_only"] = ir.UnitAttr.get()
        for user, position in [(use.owner, use.operand_number) for use in op.result.uses]:
            user.operands[position] = op.clone(ir.InsertionPoint(user)).result
        op.erase()
    fixed = ir.DictAttr.get({"bufferization.writable": ir.BoolAttr.get(False)})
    for function in mlir.walk(module, "func.func"):
        if count := len(mlir.function_type(function).inputs):
            function.attributes["arg_attrs"] = ir.ArrayAttr.get([fixed] * count)


@workaround(Phase.JIT_TENSORS, MODULE)
def align_carried_values(module: ir.Operation) -> None:
    """An `scf.while` copies every buffer on every iteration, since its condition comes first.

    A value is bufferized in place only if it has one position going in and coming out.
    """
    for loop in mlir.walk(module, "scf.while"):
        before = loop.regions[0].blocks[0]
        arguments, forwarded = list(before.arguments), list(terminator_of(before).operands)[1:]
        passed_on = [arguments.index(value) for value in forwarded if value in arguments]
        order = list(dict.fromkeys([*passed_on, *range(len(arguments))]))
        for op in (loop, terminator_of(loop.regions[1].blocks[0])):
            for position, value in enumerate([op.operands[old] for old in order]):
                op.operands[position] = value
        for old in order:
            arguments[old].replace_all_uses_with(
                before.add_argument(arguments[old].type, loop.location)
            )
        for _ in order:
            before.erase_argument(0)


@workaround(Phase.JIT_BUFFERS, "memref.cast", fault="MLIR")
def copy_slices_with_gaps(op: ir.Operation) -> ir.Value | None:
    """Bufferization casts a slice whose strides are `?` to a dense buffer, which it is not."""
    source, dense = op.operands[0], op.result.type
    if not _is_strided(source.type) or _is_strided(dense):
        return None
    copy = memref.alloc(dense, [memref.dim(source, index(d)) for d in dynamic_dims(dense)], [])
    memref.copy(source, copy)
    return copy


def _is_strided(buffer: ir.Type) -> bool:
    return isinstance(buffer.layout, ir.StridedLayoutAttr)


@workaround(Phase.JIT_SCALARS, MODULE, fault="MLIR")
def call_the_c_library(module: ir.Operation) -> None:
    """`expm1` and `log1p` become `exp(x) - 1` and `log(1 + x)`, which lose all of a small `x`."""
    declared = set()
    for op in mlir.walk(module, "math.expm1", "math.log1p"):
        number = op.result.type
        name = op.name.removeprefix("math.") + ("f" if str(number) == "f32" else "")
        if name not in declared:
            declared.add(name)
            func.FuncOp(name, ([number], [number]), visibility="private")
        call = recreate(op, "func.call", callee=ir.FlatSymbolRefAttr.get(name))
        op.result.replace_all_uses_with(call.result)
        op.erase()


@workaround(Phase.JIT_LLVM, MODULE, fault="MLIR")
def check_allocations(module: ir.Operation) -> None:
    """After a failed allocation the code writes through a null pointer."""
    if "malloc" in ir.SymbolTable(module.operation):
        ir.SymbolTable.replace_all_symbol_uses("malloc", "workbench_malloc", module.operation)
        mlir.add_helpers(module, _CHECKED_MALLOC)
