"""Making and reading `linalg.generic` ops."""

import math
from collections.abc import Callable, Sequence

from torch_mlir import ir
from torch_mlir.dialects import arith, linalg

from workbench.support.common.build import index

LARGE = 2**14  # elements, from which on speed counts


def kernel(
    inputs: Sequence[ir.Value],
    out: ir.Value,
    body: Callable[..., ir.Value],
    maps: Sequence[ir.AffineMap] = (),
    reduced: int = 0,
) -> ir.Value:
    """`body` takes an element of each operand. The last `reduced` loops are reductions."""
    rank = out.type.rank
    maps = maps or [ir.AffineMap.get_identity(rank)] * (len(inputs) + 1)
    kinds = ["parallel"] * rank + ["reduction"] * reduced
    loops = ir.ArrayAttr.get([ir.Attribute.parse(f"#linalg.iterator_type<{k}>") for k in kinds])
    op = linalg.GenericOp([out.type], inputs, [out], maps, loops)
    block = op.regions[0].blocks.append(*(x.type.element_type for x in (*inputs, out)))
    with ir.InsertionPoint(block):
        linalg.yield_([body(*block.arguments)])
    return op.result


def projection(loops: int, dims: Sequence[int]) -> ir.AffineMap:
    return ir.AffineMap.get(loops, 0, [*map(ir.AffineDimExpr.get, dims)])


def place(dim: int) -> ir.Value:
    return linalg.IndexOp(dim).result


def maps_of(op: ir.Operation) -> list[ir.AffineMap]:
    return [attribute.value for attribute in op.attributes["indexing_maps"]]


def is_large(x: ir.Value) -> bool:
    """It may be, if it has a `?`."""
    return not x.type.has_static_shape or math.prod(x.type.shape) >= LARGE


def always(position: ir.Value, never: int | ir.Value = -1) -> ir.Value:
    """A test that holds, which IREE finds out only after it has formed its kernels."""
    negative = index(never) if isinstance(never, int) else never
    return arith.cmpi(arith.CmpIPredicate.ne, position, negative)
