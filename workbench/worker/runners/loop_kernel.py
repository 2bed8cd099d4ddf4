"""A loop as a function of IREE's buffers, in plain loops and with only the stack to work in."""

import math

from torch_mlir import ir
from torch_mlir.dialects import arith, func, linalg, memref, scf

from workbench.errors import Refusal
from workbench.support.common.build import create, index, producer_of, terminator_of
from workbench.worker.ir import fusion, isolate, kernels, mlir
from workbench.worker.ir.values import is_tensor
from workbench.worker.runners import loop_order
from workbench.worker.workarounds import for_jit

_STACK_BYTES, _ALIGNMENT = 30_000, 64  # IREE allows 32 KiB
_TO_GENERIC = (
    "func.func(refback-generalize-tensor-pad,refback-generalize-tensor-concat),canonicalize,"
    "func.func(convert-elementwise-to-linalg,linalg-generalize-named-ops)"
)
_TO_BUFFERS = "one-shot-bufferize,canonicalize,cse,canonicalize"
_TO_LOOPS = "func.func(refback-munge-memref-copy,convert-linalg-to-loops),canonicalize"


def is_small(x: ir.Value) -> bool:
    """For a larger one, a dispatch of IREE's own is faster."""
    return x.type.has_static_shape and 0 < math.prod(x.type.shape) <= kernels.LARGE


def is_local(x: ir.Value) -> bool:
    """Whether the kernel makes it for itself. It has no room for a large or a constant tensor."""
    fits = not is_tensor(x) or (is_small(x) and getattr(x.owner, "name", "") == "tensor.empty")
    return fits and isolate.is_made_again(producer_of(x))


def of_loop(loop: ir.Operation, name: str, given: list[ir.Value]) -> tuple[ir.Module, list[str]]:
    """Also its checks' messages. It takes all `?` sizes, `given`, the results, and a status."""
    module, starts = ir.Module.create(), [*filter(is_tensor, loop.operands)]
    for dialect in ("bufferization", "memref"):
        module.context.dialects[dialect]  # which loads it
    types = [*(x.type for x in [*given, *starts]), ir.Type.parse("tensor<1xi32>")]
    entry, (*arguments, status) = _function(module, name, types)
    with ir.InsertionPoint(entry):
        memref.store(_number(0), status, [index(0)])
        _copy_in_place(loop, dict(zip(given, arguments, strict=False)), arguments[len(given) :])
        func.ReturnOp([])
    mlir.run_passes(module, _TO_GENERIC)
    fusion.fuse_elementwise(module)
    loop_order.put_contiguous_innermost(module)
    for_jit.align_carried_values(module)
    for each in mlir.walk(module, "scf.for", "scf.while"):
        _carry_in_place(each.regions[len(each.regions) - 1].blocks[0])
    mlir.run_passes(module, _TO_BUFFERS)
    messages = _stop_at_a_failed_check(module, status)
    mlir.run_passes(module, _TO_LOOPS)
    _use_the_stack(module, entry)
    _bools_as_bytes(module)
    mlir.verify(module)
    return module, messages


def _function(
    module: ir.Module, name: str, types: list[ir.Type]
) -> tuple[ir.Block, list[ir.Value]]:
    """Its block, and for each of the types a number or a buffer."""
    binding = ir.Type.parse("!stream.binding")
    size_types = [ir.IndexType.get() for t in types for _ in range(str(t).count("?"))]
    passed = [binding if isinstance(t, ir.RankedTensorType) else t for t in types]
    function = func.FuncOp(name, (size_types + passed, []), ip=ir.InsertionPoint(module.body))
    entry = function.add_entry_block()
    sizes, arguments = iter(entry.arguments), list(entry.arguments)[len(size_types) :]
    with ir.InsertionPoint(entry):
        for position, wanted in enumerate(types):
            if passed[position] == binding:
                own = [next(sizes) for _ in range(str(wanted).count("?"))]
                buffer = ir.MemRefType.get(wanted.shape, wanted.element_type)
                operands = arguments[position], index(0), *own
                arguments[position] = create("stream.binding.subspan", buffer, *operands)
    return entry, arguments


def _copy_in_place(loop: ir.Operation, given: dict, outputs: list[ir.Value]) -> None:
    """The copy starts from `outputs`, and leaves its results there."""
    copies = {x: _as_tensor(own, x.type) if is_tensor(x) else own for x, own in given.items()}
    isolate.copy([x.owner.operation for x in mlir.read_by(loop) if is_local(x)], copies)
    places = [n for n, x in enumerate(loop.operands) if is_tensor(x)]
    starts = {}
    for place, output in zip(places, outputs, strict=True):
        if (start := loop.operands[place]) in given:
            memref.copy(given[start], output)
        starts[place] = _as_tensor(output, start.type, "writable")
    isolate.copy([loop], copies)
    copy = terminator_of(ir.InsertionPoint.current.block)
    for place, start in starts.items():
        copy.operands[place] = start
    for result, output in zip(filter(is_tensor, copy.results), outputs, strict=True):
        flag = {"writable": ir.UnitAttr.get()}
        ir.Operation.create("bufferization.materialize_in_destination", [], [result, output], flag)


def _as_tensor(buffer: ir.Value, wanted: ir.Type, *flags: str) -> ir.Value:
    attributes = dict.fromkeys(["restrict", *flags], ir.UnitAttr.get())
    return create("bufferization.to_tensor", wanted, buffer, **attributes)


def _carry_in_place(body: ir.Block) -> None:
    """By way of a copy, since one new value may be another's old one."""
    end = terminator_of(body)
    places = [n for n, x in enumerate(end.operands) if is_tensor(x)]
    pairs = zip(places, filter(is_tensor, body.arguments), strict=True)
    olds = {n: old for n, old in pairs if is_small(old) and not _is_row_of(end.operands[n], old)}
    with ir.InsertionPoint(end):
        sizes = {"operandSegmentSizes": ir.DenseI32ArrayAttr.get([0, 0, 0])}
        spare = {n: create("bufferization.alloc_tensor", x.type, **sizes) for n, x in olds.items()}
        news = {n: linalg.copy(end.operands[n], outs=[spare[n]]) for n in olds}
        for n, old in olds.items():
            end.operands[n] = linalg.copy(news[n], outs=[old])


def _is_row_of(new: ir.Value, old: ir.Value) -> bool:
    producer = producer_of(new)
    return bool(producer and producer.name == "tensor.insert_slice" and producer.operands[1] == old)


def _use_the_stack(module: ir.Module, entry: ir.Block) -> None:
    """No buffer outlasts its iteration, so one will do for all of them."""
    used = 0
    for op in mlir.walk(module, "memref.alloc"):
        wanted = op.result.type
        width = getattr(wanted.element_type, "width", 64)
        used += math.prod(wanted.shape) * max(width // 8, 1) + _ALIGNMENT
        if not wanted.has_static_shape or used > _STACK_BYTES:
            raise Refusal("the loop needs more than the stack")
        with ir.InsertionPoint.at_block_begin(entry):
            op.result.replace_all_uses_with(memref.alloca(wanted, [], []))
        op.erase()
    if mlir.walk(module, "memref.global", "memref.copy", "bufferization.to_tensor"):
        raise Refusal("the loop needs a constant or a copy from outside")


def _bools_as_bytes(module: ir.Module) -> None:
    """As they are in IREE's tensors. It would take a buffer of them for packed bits."""
    byte, bit = ir.IntegerType.get_signless(8), ir.IntegerType.get_signless(1)
    for op in mlir.walk(module):
        for x in op.results:
            if isinstance(x.type, ir.MemRefType) and x.type.element_type == bit:
                x.set_type(ir.MemRefType.get(x.type.shape, byte, x.type.layout))
        if op.name == "memref.store" and op.operands[0].type == bit:
            with ir.InsertionPoint(op):
                op.operands[0] = arith.extui(byte, op.operands[0])
        if op.name == "memref.load" and op.result.type == bit:
            op.result.set_type(byte)
            with ir.InsertionPoint.after(op):
                narrow = arith.trunci(bit, op.result)
            op.result.replace_all_uses_except(narrow, narrow.owner.operation)


def _stop_at_a_failed_check(module: ir.Module, status: ir.Value) -> list[str]:
    """`status` gets its number, from 1. Gives the messages."""
    if mlir.walk(module, "cf.assert"):
        mlir.run_passes(module, "func.func(scf-for-to-while)")
    checks = mlir.walk(module, "cf.assert")
    messages = [check.attributes["msg"].value for check in checks]
    for end in mlir.walk(module, "scf.condition") if checks else ():
        with ir.InsertionPoint(end):
            is_well = compared("eq", memref.load(status, [index(0)]), 0)
            end.operands[0] = arith.andi(end.operands[0], is_well)
    for number, check in enumerate(checks, 1):
        _skip_the_rest_unless(check, number, status)
    return messages


def _skip_the_rest_unless(check: ir.Operation, number: int, status: ir.Value) -> None:
    ops = [op.operation for op in check.block.operations]
    *rest, end = ops[ops.index(check) + 1 :]
    with ir.InsertionPoint(check):
        choice = scf.IfOp(check.operands[0], [x.type for x in end.operands], has_else=True)
    for op in rest:
        choice.then_block.append(op)
    with ir.InsertionPoint(choice.then_block):
        scf.yield_(list(end.operands))
    with ir.InsertionPoint(choice.else_block):
        memref.store(_number(number), status, [index(0)])
        scf.yield_([_blank(x) for x in end.operands])
    for position, result in enumerate(choice.results):
        end.operands[position] = result
    check.erase()


def _blank(x: ir.Value) -> ir.Value:
    if isinstance(x.type, ir.MemRefType):
        raise Refusal("the loop carries a buffer")
    return arith.constant(x.type, 0.0 if isinstance(x.type, ir.FloatType) else 0)


def compared(how: str, x: ir.Value, number: int) -> ir.Value:
    return arith.cmpi(getattr(arith.CmpIPredicate, how), x, _number(number))


def _number(value: int) -> ir.Value:
    return arith.constant(ir.IntegerType.get_signless(32), value)
