"""Loops and branches, in the forms that upstream lowers correctly.

If a loop's initial condition is the constant true, upstream makes an `scf.for` and ignores the
body's condition. Otherwise it makes an `scf.while`, ignores the count, and has no iteration number.
"""

from torch_mlir import ir
from torch_mlir.dialects import linalg

from workbench.support.common import build
from workbench.support.common.build import BOOL, INT, create, integer, terminator_of
from workbench.support.common.regions import FOREVER
from workbench.worker.ir import mlir
from workbench.worker.ir.values import constant_of, empty_like, to_builtin, type_of
from workbench.worker.workarounds.declaring import Phase, workaround


@workaround(Phase.CONVERTING, "prim.If", on="linalg")
def local_result(op: ir.Operation) -> None:
    """An `scf.if` of two outer tensors becomes an `arith.select`, which the backend rejects."""
    end = terminator_of(op.regions[1].blocks[0])
    for position, value in enumerate(end.operands):
        if not type_of(value).scalar and type_of(value).dtype != "unknown":
            with ir.InsertionPoint(end):
                x = to_builtin(value)
                copy = linalg.copy(x, outs=[empty_like(x, x.type.element_type)])
                end.operands[position] = create("torch_c.from_builtin_tensor", value.type, copy)


@workaround(Phase.STRUCTURE, "prim.Loop")
def honoured_form(loop: ir.Operation) -> None:
    """A loop ignores its count or its body's condition, and a carried `?` keeps its first size."""
    block = loop.regions[0].blocks[0]
    end = terminator_of(block)
    types = [result.type for result in loop.results]
    _loosen(loop, types)
    _loosen(end, types)
    count, initial, *carried = loop.operands
    # An scf.for is canonicalised as if a carried `?` kept the size that it starts with.
    static = not any("?" in str(t) for t in types)
    if static and (constant_of(end.operands[0]) or end.operands[0] == initial):
        if not constant_of(initial):
            taken = create("torch.aten.Int.bool", INT, initial)
            loop.operands[0] = create("torch.aten.mul.int", INT, count, taken)
        loop.operands[1] = end.operands[0] = build.boolean(True)
        return
    zero, iteration = integer(0), block.arguments[0]
    initial = _both(_both(initial, _opaque_truth()), _less(zero, count))
    if constant_of(count) == FOREVER and not mlir.is_used(iteration):
        loop.operands[1] = initial
        return
    counter = block.add_argument(zero.type, loop.location)
    iteration.replace_all_uses_with(counter)
    with ir.InsertionPoint(end):
        following = create("torch.aten.add.int", INT, counter, integer(1))
        going = _both(end.operands[0], _less(following, count))
        ir.Operation.create(end.name, [], [going, *list(end.operands)[1:], following])
    end.erase()
    operands = [integer(FOREVER), initial, *carried, zero]
    counting = ir.Operation.create(loop.name, [v.type for v in operands[2:]], operands, regions=1)
    block.append_to(counting.regions[0])
    for old, new in zip(loop.results, counting.results, strict=False):
        old.replace_all_uses_with(new)
    loop.erase()


def _loosen(op: ir.Operation, types: list[ir.Type]) -> None:
    """Casts to a `?` are folded into the loop's operands, whose types the lowering then trusts."""
    for position, wanted in enumerate(types, len(op.operands) - len(types)):
        value = op.operands[position]
        source = build.producer_of(value)
        if value.type != wanted or (source and source.name == "torch.tensor_static_info_cast"):
            with ir.InsertionPoint(op):
                op.operands[position] = create("torch.aten.clone", wanted, value, build.none())


def _opaque_truth() -> ir.Value:
    """True, in a form that nothing folds before the kind of loop is chosen."""
    value = ir.Attribute.parse("dense<true> : tensor<i1>")
    literal = create("torch.vtensor.literal", "!torch.vtensor<[],i1>", value=value)
    return create("torch.aten.Bool.Tensor", BOOL, literal)


def _both(a: ir.Value, b: ir.Value) -> ir.Value:
    return create("torch.aten.__and__.bool", BOOL, a, b)


def _less(a: ir.Value, b: ir.Value) -> ir.Value:
    return create("torch.aten.lt.int", BOOL, a, b)
