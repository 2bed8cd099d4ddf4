"""The workaround for tensors that IREE finds to be equal only after it has formed its dispatches.

A dispatch then has one value as two results, and IREE replaces the second by result number 0.
Tensors that it sees from the start to be equal, or constant, are correct.
"""

from torch_mlir import ir
from torch_mlir.dialects import arith, linalg

from workbench.worker.ir import elements, kernels, mlir
from workbench.worker.ir.values import empty_like, is_tensor
from workbench.worker.workarounds.declaring import MODULE, Phase, workaround


@workaround(Phase.IREE_KERNELS, MODULE, on="linalg", fault="IREE")
def reveal_equal_tensors(module: ir.Operation) -> None:
    """A tensor that proves equal to another, as `y * x` to `x * y`, may get a third one's value."""
    while _reveal(module):  # once two are one, so are their sums, whose readers may then be equal
        mlir.run_passes(module, "cse")


def _reveal(module: ir.Operation) -> bool:
    ops = mlir.walk(module, *elements.KERNELS)
    met = [(op, x) for op in ops for x in (*_inputs(op), *op.results) if is_tensor(x)]
    findings = elements.compared([x for _, x in met], [op.block for op, _ in met])
    has_changed = False
    for (op, x), (first, constant) in zip(met, findings, strict=True):
        twin = met[first][1]
        if x.owner != op or not mlir.is_used(x):
            continue
        with ir.InsertionPoint.after(op), op.location:
            if constant is None and twin != x and twin.type == x.type:
                plain = twin
            elif constant is None and twin != x and len(op.regions[0].blocks[0].operations) > 1:
                plain = _copy(twin, empty_like(op.operands[-1], x.type.element_type))
            elif constant is not None and not all(map(elements.is_uniform, _inputs(op))):
                empty = empty_like(op.operands[-1], x.type.element_type)
                plain = linalg.fill(arith.constant(x.type.element_type, constant), outs=[empty])
            else:
                continue
        x.replace_all_uses_with(plain)
        has_changed = True
    return has_changed


def _inputs(kernel: ir.Operation) -> list[ir.Value]:
    return list(kernel.operands[: -len(kernel.results)])


def _copy(x: ir.Value, out: ir.Value) -> ir.Value:
    """Their shapes differ only in dimensions of size 1."""
    loops = dict(zip(elements.long_dims(x), elements.long_dims(out), strict=True))
    steps = [
        ir.AffineDimExpr.get(loops[dim]) if dim in loops else ir.AffineConstantExpr.get(0)
        for dim in range(x.type.rank)
    ]
    maps = [ir.AffineMap.get(out.type.rank, 0, steps), ir.AffineMap.get_identity(out.type.rank)]
    return kernels.kernel([x], out, lambda element, _: element, maps)
