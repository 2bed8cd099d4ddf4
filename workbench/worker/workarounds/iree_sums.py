"""The workaround for sums in float64, which `iree-compile` makes float32 by default."""

from torch_mlir import ir
from torch_mlir.dialects import arith, linalg, tensor

from workbench.support.common.build import create, index
from workbench.worker.ir import kernels
from workbench.worker.ir.values import dimension
from workbench.worker.workarounds.declaring import Phase, workaround
from workbench.worker.workarounds.long_sums import SHORT


@workaround(Phase.IREE_DEMOTED, "linalg.generic", on="linalg", fault="IREE")
def sum_by_square_roots(op: ir.Operation) -> None:
    """A float64 sum is demoted, and then loses its digits. So it becomes √n sums of √n terms."""
    names = [inner.name for inner in op.regions[0].blocks[0].operations]
    if names != ["arith.addf", "linalg.yield"] or len(op.operands) != 2:
        return
    x = op.operands[0]
    dims = [n for n, kind in enumerate(op.attributes["iterator_types"]) if "reduction" in str(kind)]
    read = op.attributes["indexing_maps"][0].value
    is_plain = str(x.type.element_type) == "f64" and read == ir.AffineMap.get_identity(x.type.rank)
    if not (is_plain and (long := [d for d in dims if not 0 <= x.type.shape[d] <= SHORT])):
        return
    for dim in long:
        x = _sums_of_blocks(x, dim)
    for dim in long[1:]:
        x = _sums_of_blocks(x, dim, whole=True)
    op.operands[0] = x


def _sums_of_blocks(x: ir.Value, dim: int, whole: bool = False) -> ir.Value:
    """That dimension then holds one sum for each block."""
    n, rank, element = dimension(x, dim), x.type.rank, x.type.element_type
    length = arith.maxui(n if whole else _block_length(n), index(1))
    sizes = [dimension(x, d) if size < 0 else size for d, size in enumerate(x.type.shape)]
    sizes[dim] = arith.ceildivui(n, length)
    zero = arith.constant(element, 0.0)
    zeros = linalg.fill(zero, outs=[tensor.empty(sizes, element)])

    def add(_: ir.Value, total: ir.Value) -> ir.Value:
        *places, within = map(kernels.place, range(rank + 1))
        place = arith.addi(arith.muli(places[dim], length), within)
        is_inside = arith.cmpi(arith.CmpIPredicate.ult, place, n)
        places[dim] = arith.select(is_inside, place, index(0))
        return arith.addf(arith.select(is_inside, tensor.extract(x, places), zero), total)

    maps = [kernels.projection(rank + 1, dims) for dims in ([rank], range(rank))]
    return kernels.kernel([tensor.empty([length], element)], zeros, add, maps, reduced=1)


def _block_length(n: ir.Value) -> ir.Value:
    as_float = create("arith.uitofp", "f32", create("arith.index_cast", "i32", n))
    root = create("math.sqrt", "f32", as_float)
    length = create("arith.index_cast", "index", create("arith.fptosi", "i32", root))
    return arith.maxui(length, arith.minui(n, index(SHORT)))
