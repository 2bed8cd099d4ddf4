"""Repairs that the jit makes: of its buffers, of small results, and of a lack of memory."""

from torch_mlir import ir
from torch_mlir.dialects import func, memref

from workbench.common.build import index, recreate, terminator_of
from workbench.worker.ir import mlir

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


def align_carried_values(module: ir.Module) -> None:
    """A value is bufferized in place only if it has one position going in and coming out.

    torch-mlir puts the condition first going in, which would copy every buffer on every trip.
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


def state_aliasing(module: ir.Module) -> None:
    """What bufferization must know in order to write in place, and never to an input.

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


def copy_slices_with_gaps(module: ir.Module) -> None:
    """Bufferization casts a slice whose strides are `?` to a dense buffer, which it is not."""
    for cast in mlir.walk(module, "memref.cast"):
        source, dense = cast.operands[0], cast.result.type
        if _is_strided(source.type) and not _is_strided(dense) and dense.rank > 1:
            with ir.InsertionPoint(cast), cast.location:
                dims = filter(dense.is_dynamic_dim, range(dense.rank))
                copy = memref.alloc(dense, [memref.dim(source, index(dim)) for dim in dims], [])
                memref.copy(source, copy)
            cast.result.replace_all_uses_with(copy)
            cast.erase()


def _is_strided(buffer: ir.Type) -> bool:
    return isinstance(buffer.layout, ir.StridedLayoutAttr)


def call_the_c_library(module: ir.Module) -> None:
    """MLIR would write `exp(x) - 1` and `log(1 + x)`, which lose all of a small `x`."""
    declared = set()
    for op in mlir.walk(module, "math.expm1", "math.log1p"):
        number = op.result.type
        name = op.name.removeprefix("math.") + ("f" if str(number) == "f32" else "")
        if name not in declared:
            declared.add(name)
            where = ir.InsertionPoint(module.body)
            func.FuncOp(name, ([number], [number]), visibility="private", ip=where)
        call = recreate(op, "func.call", callee=ir.FlatSymbolRefAttr.get(name))
        op.result.replace_all_uses_with(call.result)
        op.erase()


def check_allocations(module: ir.Module) -> None:
    """The code would write through a null pointer, and nobody would know why."""
    if "malloc" in ir.SymbolTable(module.operation):
        ir.SymbolTable.replace_all_symbol_uses("malloc", "workbench_malloc", module.operation)
        mlir.add_helpers(module, _CHECKED_MALLOC)
