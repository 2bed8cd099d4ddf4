"""Workarounds for the masks that IREE puts on each vector of a dynamic size."""

from torch_mlir import ir
from torch_mlir.dialects import arith

from workbench.support.common.build import create, producer_of, terminator_of
from workbench.worker.ir.values import dynamic_sizes, is_tensor
from workbench.worker.workarounds.declaring import Phase, workaround
from workbench.worker.workarounds.iree_buffers import copies, other_than, reduces


@workaround(Phase.IREE_BUFFERS, "linalg.generic", on="linalg", fault="IREE")
def peel_dynamic_loops(op: ir.Operation) -> None:
    """Each vector of a dynamic size is masked, which without AVX-512 takes several times as long.

    IREE peels the loop of a kernel that divides, since a spare lane might hold a 0. So this one
    gets a division that LLVM folds: no square leaves 2 when it is divided by 4.
    """
    dynamic = [x for x in op.operands if is_tensor(x) and not x.type.has_static_shape]
    if not dynamic or copies(op) or _fuses_into_its_user(op):
        return
    body = op.regions[0].blocks[0]
    if reduces(op):  # which IREE vectorises only if the last step is left as it is
        read = [*body.arguments][: -len(op.results)]
        uses = [(use.owner, use.operand_number) for x in read for use in x.uses]
    else:
        uses = [(terminator_of(body), 0)]
    for user, position in uses[:1]:
        size = create("arith.index_cast", "i32", dynamic_sizes(dynamic[0])[0])
        with ir.InsertionPoint(user):
            rest = arith.remui(arith.muli(size, size), arith.constant(size.type, 4))
            holds = arith.cmpi(arith.CmpIPredicate.ne, rest, arith.constant(size.type, 2))
            element = user.operands[position]
            user.operands[position] = arith.select(holds, element, other_than(element))


def _fuses_into_its_user(op: ir.Operation) -> bool:
    users = {use.owner for use in op.results[0].uses if use.owner.name != "tensor.dim"}
    return not reduces(op) and [user.name for user in users] == ["linalg.generic"]


@workaround(Phase.IREE_BUFFERS, "arith.div[su]i arith.rem[su]i", on="linalg", fault="IREE")
def divide_spare_lanes_by_one(op: ir.Operation) -> None:
    """A division that is fused into a masked kernel traps on the zeros in its spare lanes."""
    divisor = op.operands[1]
    maker = producer_of(divisor)
    if op.parent.name == "linalg.generic" and not (maker and maker.name == "arith.constant"):
        zero, one = (arith.constant(divisor.type, number) for number in (0, 1))
        op.operands[1] = arith.select(
            arith.cmpi(arith.CmpIPredicate.eq, divisor, zero), one, divisor
        )
