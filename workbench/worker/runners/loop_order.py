"""The order of the jit's loops, so that a matrix product or a convolution is vectorised."""

import re

from torch_mlir import ir

from workbench.worker.ir import kernels, mlir


def put_contiguous_innermost(module: ir.Module) -> None:
    """Each result is still summed in the same order, so no bit of it changes."""
    for op in mlir.walk(module, "linalg.generic"):
        kinds = list(op.attributes["iterator_types"])
        maps = kernels.maps_of(op)
        parallel = [n for n, kind in enumerate(kinds) if "parallel" in str(kind)]
        if not parallel or parallel[-1] == len(kinds) - 1:
            continue
        if not _is_contiguous(parallel[-1], maps) or mlir.walk(op, "linalg.index"):
            continue
        order = [*(n for n in range(len(kinds)) if n != parallel[-1]), parallel[-1]]
        renaming = ir.AffineMap.get_permutation([order.index(n) for n in range(len(order))])
        renamed = ([index.compose(renaming) for index in old.results] for old in maps)
        new = [ir.AffineMapAttr.get(ir.AffineMap.get(len(order), 0, r)) for r in renamed]
        op.attributes["indexing_maps"] = ir.ArrayAttr.get(new)
        op.attributes["iterator_types"] = ir.ArrayAttr.get([kinds[n] for n in order])


def _is_contiguous(loop: int, maps: list[ir.AffineMap]) -> bool:
    """Whether it moves along no dimension of an operand but the last."""
    outer = (index for operand in maps for index in list(operand.results)[:-1])
    return not any(f"d{loop}" in re.findall(r"d\d+", str(index)) for index in outer)
