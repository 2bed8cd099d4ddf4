"""The workaround for gathers that IREE reads an element at a time."""

import functools

from torch_mlir import ir
from torch_mlir.dialects import arith, tensor

from workbench.support.common.build import producer_of
from workbench.worker.ir import kernels, mlir
from workbench.worker.workarounds import iree_buffers
from workbench.worker.workarounds.declaring import Phase, workaround

_LEAST_WIDTH = 16


@workaround(Phase.IREE_KERNELS, "linalg.generic", on="linalg", fault="IREE")
def gather_whole_vectors(op: ir.Operation) -> None:
    """A row whose number is an operand is read an element at a time, and so is a merged loop.

    So the kernel reads that number for itself. The loops are not merged as long as the operand is
    used too or, without one, the element goes through a `select`.
    """
    reads, out = mlir.walk(op, "tensor.extract"), op.operands[-1]
    if len(reads) != 1 or iree_buffers.reduces(op) or out.type.rank < 2:
        return
    (read,), body, last = reads, op.regions[0].blocks[0], out.type.rank - 1
    *maps, written = kernels.maps_of(op)
    if read.parent != op or written != ir.AffineMap.get_identity(last + 1):
        return
    inputs = zip(op.operands, maps, body.arguments, strict=False)
    numbers = [(table, each, given) for table, each, given in inputs if mlir.is_used(given)]
    if not kernels.is_large(out) or (numbers and out.type.shape[-1] in range(_LEAST_WIDTH)):
        return
    if not all(_picks_rows(*number) for number in numbers):
        return
    with ir.InsertionPoint.at_block_begin(body):
        tests = [] if numbers else [kernels.always(kernels.place(last))]
        for table, each, given in numbers:
            own = tensor.extract(table, [kernels.place(dim.position) for dim in each.results])
            given.replace_all_uses_with(own)
            tests.append(arith.cmpi(arith.CmpIPredicate.eq, given, own))
        holds = functools.reduce(arith.andi, tests)
    with ir.InsertionPoint.after(read):
        chosen = arith.select(holds, read.result, other := iree_buffers.other_than(read.result))
    read.result.replace_all_uses_except(chosen, [x.owner.operation for x in (chosen, other)])


def _picks_rows(table: ir.Value, read: ir.AffineMap, element: ir.Value) -> bool:
    """Whether it is an integer that is the same all along a row, and that IREE will store.

    It would compute a widened one anew in each lane.
    """
    last, base = ir.AffineDimExpr.get(read.n_dims - 1), iree_buffers.views_of(table)[-1]
    is_stored = not ((maker := producer_of(base)) and mlir.walk(maker, "arith.extsi"))
    is_integer = isinstance(element.type, ir.IntegerType) and is_stored
    return is_integer and read.is_projected_permutation and last not in [*read.results]
