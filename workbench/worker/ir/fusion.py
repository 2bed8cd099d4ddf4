"""Fusing elementwise ops, in a time that grows as their number does."""

from torch_mlir import ir

from workbench.support.common.build import create, producer_of
from workbench.worker.ir import mlir

_LONGEST_CHAIN = 100  # MLIR copies the whole fused body for each op that it adds
_FENCE = "workbench.fence"


def fuse_elementwise(module: ir.Module) -> None:
    module.context.allow_unregistered_dialects = True
    lengths: dict[ir.Operation | None, int] = {}
    for op in mlir.walk(module, "linalg.generic"):
        lengths[op] = 1 + max((lengths.get(producer_of(x), 0) for x in op.operands), default=0)
        if lengths[op] == _LONGEST_CHAIN:
            _fence(op)
    for pad in mlir.walk(module, "tensor.pad"):  # MLIR would move a reshape above its own sizes
        if not pad.result.type.has_static_shape:
            _fence(pad)
    mlir.run_passes(module, "func.func(linalg-fuse-elementwise-ops)")
    for fence in mlir.walk(module, _FENCE):
        fence.result.replace_all_uses_with(fence.operands[0])
        fence.erase()


def _fence(op: ir.Operation) -> None:
    for result in op.results:
        with ir.InsertionPoint.after(op), op.location:
            fenced = create(_FENCE, result.type, result)
        result.replace_all_uses_except(fenced, fenced.owner.operation)
