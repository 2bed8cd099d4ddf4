"""The workaround for a pool or a convolution that only steps through its input."""

from torch_mlir import ir

from workbench.support.common.build import create, integer, producer_of
from workbench.worker.ir.values import constant_of, sliced, type_of
from workbench.worker.workarounds.declaring import Phase, workaround


@workaround(Phase.TORCH, "aten.avg_pool[23]d aten.max_pool[23]d aten.convolution", fault="IREE")
def slice_for_windows_of_one(op: ir.Operation) -> None:
    """A strided pool or convolution of one element leaves gaps in its input for other readers."""
    is_pool = "pool" in op.name
    position = 2 if is_pool else 3
    x, window, result = op.operands[0], op.operands[1], type_of(op.result).shape
    steps, padding = map(_numbers, [*op.operands][position : position + 2])
    sizes = _numbers(window) if is_pool else type_of(window).shape[1:]
    is_transposed = not is_pool and constant_of(op.operands[6])
    if {*sizes} != {1} or {*padding} - {0} or None in steps or {*steps} <= {1} or is_transposed:
        return
    count = int(op.name[-2]) if is_pool else len(sizes) - 1
    if len(result) <= count or len(type_of(x).shape) != len(result):
        return
    for dim, step in zip(range(len(result) - count, len(result)), steps * count, strict=False):
        x = sliced(x, dim, 0, type_of(x).shape[dim] or 2**63 - 1, step)
    op.operands[0] = x
    ones = [integer(1)] * count
    op.operands[position] = create("torch.prim.ListConstruct", "!torch.list<int>", *ones)


def _numbers(listed: ir.Value) -> list:
    """None stands for what is no constant."""
    maker = producer_of(listed)
    is_known = maker and maker.name == "torch.prim.ListConstruct"
    return [*map(constant_of, maker.operands)] if maker and is_known else [None]
