"""Workarounds for sums whose terms prove to be constant, which IREE vectorises wrongly."""

import functools

from torch_mlir import ir
from torch_mlir.dialects import arith

from workbench.support.common.build import create, producer_of, terminator_of
from workbench.worker.ir import fusion, kernels, mlir
from workbench.worker.ir.elements import is_uniform
from workbench.worker.workarounds import iree_buffers
from workbench.worker.workarounds.declaring import MODULE, Phase, workaround
from workbench.worker.workarounds.iree_kernels import in_two_parts

_ACCUMULATING = ("arith.addi", "arith.addf", "arith.muli", "arith.mulf", "arith.xori")


@workaround(Phase.IREE_BUFFERS, "linalg.generic", fault="IREE")
def count_every_term(op: ir.Operation) -> None:
    """A sum counts each vector of terms once if they fuse to a constant, as `x == x` does.

    So each is made to depend on its place, by a test that LLVM folds: bit 1 of a square is 0.
    """
    if not iree_buffers.reduces(op):
        return
    body, dims = op.regions[0].blocks[0], range(len(op.attributes["iterator_types"]))
    totals = [*body.arguments][-len(op.results) :]
    for step in filter(None, map(producer_of, terminator_of(body).operands)):
        if step.name in _ACCUMULATING and step.parent == op:
            term = step.operands[position := int(step.operands[0] in totals)]
            with ir.InsertionPoint(step):
                place = functools.reduce(arith.addi, map(kernels.place, dims))
                place = create("arith.index_cast", "i32", place)
                bit = arith.andi(arith.muli(place, place), arith.constant(place.type, 2))
                holds = arith.cmpi(arith.CmpIPredicate.eq, bit, arith.constant(place.type, 0))
                step.operands[position] = arith.select(holds, term, iree_buffers.other_than(term))


@workaround(Phase.IREE_KERNELS, MODULE, fault="IREE")
def fence_constant_terms(module: ir.Operation) -> None:
    """A static sum along one of several dimensions is rejected if its terms fuse to a constant."""
    totals = [op for op in mlir.walk(module, "linalg.generic") if iree_buffers.reduces(op)]
    names = {f"total {number}": op for number, op in enumerate(totals)}
    if not totals:
        return
    copy = module.operation.clone(ip=False)
    for name, op in zip(
        names, filter(iree_buffers.reduces, mlir.walk(copy, "linalg.generic")), strict=True
    ):
        end = terminator_of(op.regions[0].blocks[0])
        for step in filter(None, map(producer_of, end.operands)):
            step.location = ir.Location.name(name)
    mlir.run_passes(copy, "linalg-fold-unit-extent-dims")  # a reduction over one element fuses too
    fusion.fuse_elementwise(copy)
    mlir.run_passes(copy, "cse,canonicalize,cse,canonicalize")
    for step in mlir.walk(copy, *_ACCUMULATING):
        if not (
            found := [names[name] for name in mlir.origin(step.location).names if name in names]
        ):
            continue
        sources = (
            x for each in list(step.parent.operands)[:-1] for x in iree_buffers.fusable_into(each)
        )
        if _reads_a_constant(step) or any(map(_fills, filter(None, map(producer_of, sources)))):
            for op in (op for op in found if op.operands[0].type.has_static_shape):
                with ir.InsertionPoint(op), op.location:
                    op.operands[0] = in_two_parts(op.operands[0])


@workaround(Phase.IREE_KERNELS, "linalg.pooling_*_sum", on="linalg", fault="IREE")
def fence_pooled_terms(op: ir.Operation) -> None:
    """A pool counts too few terms if they prove to be constant, as integers or a choice may."""
    sources = iree_buffers.fusable_into(x := op.operands[0])
    is_of_floats = all(isinstance(y.type.element_type, ir.FloatType) for y in sources)
    if x.type.has_static_shape and (not is_of_floats or any(map(is_uniform, sources))):
        op.operands[0] = in_two_parts(x)


def _reads_a_constant(op: ir.Operation) -> bool:
    return any(maker.block != op.block for maker in filter(None, map(producer_of, op.operands)))


def _fills(op: ir.Operation) -> bool:
    if op.name == "linalg.fill":  # as an input, and not as the place for a result
        uses = ((use.owner, use.operand_number) for use in op.result.uses)
        return any(n < len(user.operands) - len(user.results) for user, n in uses)
    return op.name == "linalg.generic" and _reads_a_constant(terminator_of(op.regions[0].blocks[0]))
