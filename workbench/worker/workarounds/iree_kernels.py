"""Workarounds for kernels that IREE fuses or tiles wrongly."""

import functools
import math

from torch_mlir import ir
from torch_mlir.dialects import arith, tensor

from workbench.support.common.build import create, index, producer_of
from workbench.worker.ir import kernels
from workbench.worker.ir.values import dimension, dynamic_dims, dynamic_sizes, empty_like
from workbench.worker.workarounds import iree_buffers
from workbench.worker.workarounds.declaring import Phase, workaround

_MOST_ON_THE_STACK = 2**10  # elements
_OPERATIONS = {
    ir.AffineAddExpr: arith.addi,
    ir.AffineMulExpr: arith.muli,
    ir.AffineFloorDivExpr: arith.divui,  # of positions, which are not negative
    ir.AffineCeilDivExpr: arith.ceildivui,
    ir.AffineModExpr: arith.remui,
}


@workaround(Phase.IREE_KERNELS, "cf.assert", fault="IREE")
def drop_checks_in_kernels(op: ir.Operation) -> None:
    """An assertion in a kernel is ignored in the end, but first keeps fusion from settling."""
    if op.parent.name == "linalg.generic":
        op.erase()


@workaround(Phase.IREE_KERNELS, "linalg.*mat* linalg.dot linalg.*conv*", on="linalg", fault="IREE")
def sum_of_no_products(op: ir.Operation) -> ir.Value | None:
    """A matrix product or a convolution along a size of 0 crashes the compiler."""
    *factors, start = op.operands
    return start if any(0 in getattr(x.type, "shape", ()) for x in factors) else None


@workaround(Phase.IREE_KERNELS, "linalg.generic", fault="IREE")
def gather_by_formulas(op: ir.Operation) -> ir.Value | None:
    """A reflecting pad or an `unfold` reads by a map such as `63 - d1`, which is tiled wrongly."""
    if len(op.operands) != 2 or iree_buffers.reduces(op) or not iree_buffers.copies(op):
        return None
    (source, out), (read, written) = op.operands, kernels.maps_of(op)
    is_plain = all(isinstance(at, ir.AffineDimExpr | ir.AffineConstantExpr) for at in read.results)
    if is_plain or written != ir.AffineMap.get_identity(read.n_dims):
        return None

    def element(_: ir.Value) -> ir.Value:
        places = [*map(kernels.place, range(read.n_dims))]
        return tensor.extract(source, [_value_of(at, places) for at in read.results])

    return kernels.kernel([], empty_like(out, out.type.element_type), element)


def _value_of(formula: ir.AffineExpr, places: list[ir.Value]) -> ir.Value:
    if isinstance(formula, ir.AffineDimExpr):
        return places[formula.position]
    if isinstance(formula, ir.AffineConstantExpr):
        return index(formula.value)
    return _OPERATIONS[type(formula)](*(_value_of(x, places) for x in (formula.lhs, formula.rhs)))


@workaround(Phase.IREE_KERNELS, "tensor.concat", on="linalg", fault="IREE")
def concatenate_by_slices(op: ir.Operation) -> ir.Value | None:
    """Where one part has more static sizes than another, a cast is left that nothing lowers."""
    if not any(
        maker.name == "tensor.cast" for maker in filter(None, map(producer_of, op.operands))
    ):
        return None
    dim, kind, start = op.attributes["dim"].value, op.result.type, index(0)
    sizes = [dimension(op.operands[0], d) for d in range(kind.rank)]
    sizes[dim] = functools.reduce(arith.addi, [dimension(x, dim) for x in op.operands])
    whole = create("tensor.empty", kind, *(sizes[d] for d in dynamic_dims(kind)))
    for x in op.operands:
        offsets = [ir.ShapedType.get_dynamic_size() if d == dim else 0 for d in range(kind.rank)]
        window: tuple = [start], dynamic_sizes(x), [], offsets, x.type.shape, [1] * kind.rank
        whole = tensor.insert_slice(x, whole, *window)
        start = arith.addi(start, dimension(x, dim))
    return whole


@workaround(Phase.IREE_KERNELS, "tensor.extract_slice", on="linalg", fault="IREE")
def gather_strided_slices(op: ir.Operation) -> ir.Value | None:
    """A slice loses its steps if its source, such as a cast, is fused into its reader."""
    whole, kind, given = op.operands[0], op.result.type, iter([*op.operands][1:])
    maker = producer_of(iree_buffers.views_of(whole)[-1])
    is_fused = maker and maker.name == "linalg.generic" and not iree_buffers.reduces(maker)
    if {*op.attributes["static_strides"]} == {1} or not is_fused or kind.rank != whole.type.rank:
        return None
    starts, sizes, steps = (
        [next(given) if ir.ShapedType.is_dynamic_size(n) else index(n) for n in op.attributes[name]]
        for name in ("static_offsets", "static_sizes", "static_strides")
    )
    empty = create("tensor.empty", kind, *(sizes[d] for d in dynamic_dims(kind)))

    def element(_: ir.Value) -> ir.Value:
        moves = [arith.muli(kernels.place(d), step) for d, step in enumerate(steps)]
        return tensor.extract(whole, [*map(arith.addi, starts, moves)])

    return kernels.kernel([], empty, element)


@workaround(Phase.IREE_KERNELS, "tensor.extract", on="linalg", fault="IREE")
def copy_strided_table(op: ir.Operation) -> None:
    """A gather from a strided slice, such as a column, reads wrong elements or fails to compile."""
    if op.parent.name != "linalg.generic":
        return
    # A kernel on the way may prove to do nothing, or be fused into the gather.
    makers = _makers_fused_into(table := op.operands[0])
    is_static = op.parent.operands[-1].type.has_static_shape
    if any(
        maker.name == "tensor.extract_slice" and _has_gaps(maker, is_static) for maker in makers
    ):
        with ir.InsertionPoint(op.parent):
            op.operands[0] = in_two_parts(table)


@workaround(Phase.IREE_KERNELS, "tm_tensor.scatter", on="linalg", fault="IREE")
def store_widened_updates(op: ir.Operation) -> None:
    """A cast to a wider type is fused into a scatter, with all of its result on the stack."""
    for position, x in enumerate(op.operands[:2]):
        width = getattr(x.type.element_type, "width", 0)
        sources = (getattr(y.type.element_type, "width", 64) for y in iree_buffers.fusable_into(x))
        is_long = x.type.has_static_shape and math.prod(x.type.shape) > _MOST_ON_THE_STACK
        if is_long and min(sources, default=width) < width:
            op.operands[position] = in_two_parts(x)


def _has_gaps(view: ir.Operation, is_read_statically: bool) -> bool:
    """Whether neighbours in its last dimension of over one element are not neighbours in memory."""
    sizes, strides = ([*view.attributes[f"static_{name}"]] for name in ("sizes", "strides"))
    whole = view.operands[0].type
    if strides[-1] != 1:
        return True
    is_cut = [size == 1 != full for size, full in zip(sizes, whole.shape, strict=True)]
    if whole.rank == 1 or not any(is_cut) or (whole.has_static_shape and is_read_statically):
        return False
    # IREE takes the slice before it transposes, so that a row may become a column.
    return is_cut[-1] or any(
        maker.name == "linalg.transpose" for maker in _makers_fused_into(view.operands[0])
    )


def _makers_fused_into(x: ir.Value) -> list[ir.Operation]:
    return [*filter(None, map(producer_of, iree_buffers.fusable_into(x)))]


def in_two_parts(x: ir.Value) -> ir.Value:
    """IREE fuses nothing across a concatenation."""
    if (dim := next((d for d, size in enumerate(x.type.shape) if size != 1), None)) is None:
        return x
    size, whole, dims = dimension(x, dim), empty_like(x, x.type.element_type), range(x.type.rank)
    half, unknown = arith.divui(size, index(2)), [ir.ShapedType.get_dynamic_size() for _ in dims]
    part = ir.RankedTensorType.get(unknown, x.type.element_type)
    for start, length in [(index(0), half), (half, arith.subi(size, half))]:
        offsets = [start if d == dim else index(0) for d in dims]
        sizes = [length if d == dim else dimension(x, d) for d in dims]
        window: tuple = offsets, sizes, [], unknown, unknown, [1 for _ in dims]
        whole = tensor.insert_slice(tensor.extract_slice(part, x, *window), whole, *window)
    return whole
