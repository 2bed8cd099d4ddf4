"""Workarounds, in the torch dialect, for ops that make, reshape or reinterpret a tensor."""

import functools
import math

import numpy as np
from torch_mlir import ir
from torch_mlir.dialects import arith, cf, linalg, tensor

from workbench.support.common.build import (
    BOOL,
    boolean,
    create,
    index,
    integer,
    producer_of,
    require,
    size_of,
)
from workbench.worker.ir import mlir
from workbench.worker.ir.values import (
    array,
    as_result,
    builtin_type,
    concatenated,
    constant_of,
    dimension,
    empty_like,
    literal,
    opaque,
    sliced,
    to_builtin,
    type_of,
)
from workbench.worker.workarounds.declaring import Phase, workaround

LATE_VALUES = "workbench.values"
_MAKING_TENSORS = "aten.* prims.* operator vtensor.literal tensor_static_info_cast"
# By op and position, what each such operand becomes.
_OPTIONS: dict[str, dict[int, int]] = {
    "aten.div.Tensor_mode": {},
    "aten.embedding": {3: False, 4: False},
    "aten.gather": {3: False},
    "aten.slice.Tensor": {2: 0, 3: 2**63 - 1},
}
_UNKNOWN = ir.ShapedType.get_dynamic_size()


@workaround(Phase.STRUCTURE, "aten.convolution", on="linalg")
def check_channels(op: ir.Operation) -> None:
    """A convolution of no channels gives none in eager torch, and here one for each filter."""
    if type_of(op.operands[0]).shape[1:2] == (None,):
        count = size_of(op.operands[0], 1)
        has_one = create("torch.aten.gt.int", BOOL, count, integer(0))
        require(has_one, "aten.convolution: the input must have a channel")


@workaround(Phase.REWRITING, "bind_symbolic_shape")
def drop_shape_hints(op: ir.Operation) -> None:
    """`bind_symbolic_shape` has a lowering only in IREE."""
    op.erase()


@workaround(Phase.REWRITING, _MAKING_TENSORS, on="linalg")
def empty_result(op: ir.Operation) -> ir.Value | None:
    """Several lowerings crash on a dimension of size 0, and there is nothing to compute."""
    return as_result(op, create("tensor.empty", builtin_type(op.result))) if _is_empty(op) else None


@workaround(Phase.REWRITING, _MAKING_TENSORS, on="stablehlo")
def empty_result_in_stablehlo(op: ir.Operation) -> ir.Value | None:
    """A result of size 0 fails to lower."""
    if not _is_empty(op) or "complex" in type_of(op.result).dtype:
        return None
    empty = builtin_type(op.result)
    if type_of(op.result).dtype == "uint8":  # the one target that keeps it unsigned
        empty = ir.RankedTensorType.get(empty.shape, ir.IntegerType.get_unsigned(8))
    # Not a constant itself, which would fold back into a torch literal.
    scalar = ir.RankedTensorType.get([], empty.element_type)
    digits = "0.0" if isinstance(empty.element_type, ir.FloatType) else "0"
    zero = ir.Attribute.parse(f"dense<{digits}> : {scalar}")
    constant = create("stablehlo.constant", scalar, value=zero)
    no_dims = ir.DenseI64ArrayAttr.get([])
    nothing = create("stablehlo.broadcast_in_dim", empty, constant, broadcast_dimensions=no_dims)
    return create("torch_c.from_builtin_tensor", op.result.type, nothing)


@workaround(Phase.REWRITING, _MAKING_TENSORS, on="tosa", fault="TOSA")
def empty_result_in_tosa(op: ir.Operation) -> ir.Value | None:
    """No TOSA op may have a size of 0."""
    if not _is_empty(op) or "complex" in type_of(op.result).dtype:
        return None
    return _late_constant(op, ir.Attribute.parse(f"dense<> : {builtin_type(op.result)}"))


@workaround(Phase.REWRITING, "aten.constant_pad_nd", on="tosa")
def pad_of_nothing(op: ir.Operation) -> ir.Value | None:
    """A pad of an empty tensor fails to lower."""
    result, number = type_of(op.result), constant_of(op.operands[2])
    if 0 not in type_of(op.operands[0]).shape or None in result.shape or number is None:
        return None
    return literal(number, result.dtype, result.shape)  # type: ignore[arg-type]


@workaround(Phase.REWRITING, _OPTIONS, on="tosa stablehlo")
def plain_options(op: ir.Operation) -> ir.Value | None:
    """A `None` for a default, or a flag that only gradients read, fails to lower."""
    if op.name == "torch.aten.div.Tensor_mode" and str(op.operands[2].type) == "!torch.none":
        return create("torch.aten.div.Tensor", op.result.type, *op.operands[:2])
    for position, default in _OPTIONS[mlir.op_name(op)].items():
        if isinstance(default, bool):
            op.operands[position] = boolean(default)
        elif str(op.operands[position].type) == "!torch.none":
            op.operands[position] = integer(default)
    return None


@workaround(Phase.CONVERTING, "vtensor.literal", on="tosa")
def uint8_constant_in_tosa(op: ir.Operation) -> ir.Value | None:
    """A uint8 literal becomes a `tosa.const` whose type and contents disagree."""
    if type_of(op.result).dtype != "uint8":
        return None
    if not isinstance(op.attributes["value"], ir.DenseElementsAttr):
        return None
    return _late_constant(op, ir.DenseElementsAttr.get(np.array(op.attributes["value"])))


def _late_constant(op: ir.Operation, values: ir.Attribute) -> ir.Value:
    """A stand-in that no pass can fold. `in_tosa.late_constant` replaces it after lowering."""
    shape = [size or _UNKNOWN for size in values.type.shape]
    stand_in = opaque([ir.RankedTensorType.get(shape, values.type.element_type)], [])
    stand_in.attributes[LATE_VALUES] = values
    return as_result(op, stand_in.result)


@workaround(Phase.REWRITING, "tensor_static_info_cast", on="tosa")
def shape_cast_in_tosa(op: ir.Operation) -> ir.Value | None:
    """The cast of a static result to the `?` that its function declares has no lowering."""
    if "unknown" in (type_of(op.operands[0]).dtype, type_of(op.result).dtype):
        return None
    return as_result(op, to_builtin(op.operands[0]))


@workaround(Phase.CONVERTING, "aten.view.dtype", on="linalg")
def bitcast_in_linalg(op: ir.Operation) -> ir.Value | None:
    """`aten.view.dtype` has no lowering."""
    source, element = builtin_type(op.operands[0]), builtin_type(op.result).element_type
    if getattr(source.element_type, "width", 0) != getattr(element, "width", -1):
        return None
    x = to_builtin(op.operands[0])
    maps = [ir.AffineMap.get_identity(source.rank)] * 2
    loops = [linalg.IteratorType.parallel] * source.rank

    @linalg.generic([x], [empty_like(x, element)], maps, loops)
    def bits(number: ir.Value, _: ir.Value) -> ir.Value:
        return create("arith.bitcast", element, number)

    return as_result(op, bits)


@workaround(Phase.CONVERTING, "aten.view", on="linalg")
def reshape_in_linalg(op: ir.Operation) -> ir.Value | None:
    """A view's `?` sizes are matched up by a guess, which can take one of them for 1."""
    listed = producer_of(op.operands[1])
    if not listed or listed.name != "torch.prim.ListConstruct":
        return None
    before, after = type_of(op.operands[0]).shape, type_of(op.result).shape
    if not before or (None not in before and (0 not in before or None not in after)):
        return None
    x, result = to_builtin(op.operands[0]), builtin_type(op.result)
    total = _product([dimension(x, dim) for dim in range(len(before))])
    sizes = _view_sizes(list(listed.operands) or [integer(1)], total)[: len(after)]
    dynamic = [size for size, static in zip(sizes, after, strict=True) if static is None]
    if 0 in before or 0 in after:
        return as_result(op, create("tensor.empty", result, *dynamic))

    def line(length: int) -> ir.Type:
        return ir.RankedTensorType.get([length], result.element_type)

    if len(before) > 1:
        x = tensor.collapse_shape(line(_UNKNOWN), x, [list(range(len(before)))])
    if not after:
        x = tensor.collapse_shape(result, create("tensor.cast", line(1), x), [])
    if len(after) > 1:
        x = x if dynamic else create("tensor.cast", line(math.prod(result.shape)), x)
        x = tensor.expand_shape(result, x, [list(range(len(after)))], dynamic, result.shape)
    return as_result(op, x)


@workaround(Phase.CONVERTING, "aten.flatten.using_ints", on="linalg")
def flatten_of_nothing(op: ir.Operation) -> ir.Value | None:
    """Collapsing a `?` with a size of 0 gives invalid IR."""
    before, (start, end) = type_of(op.operands[0]).shape, map(constant_of, op.operands[1:])
    if 0 not in before or not (isinstance(start, int) and isinstance(end, int)):
        return None
    x, start, end = to_builtin(op.operands[0]), start % len(before), end % len(before) + 1
    sizes = [dimension(x, dim) for dim in range(len(before))]
    sizes[start:end] = [_product(sizes[start:end])]
    dynamic = [
        n for n, static in zip(sizes, type_of(op.result).shape, strict=True) if static is None
    ]
    return as_result(op, create("tensor.empty", builtin_type(op.result), *dynamic))


def _view_sizes(listed: list[ir.Value], total: ir.Value) -> list[ir.Value]:
    """A view's sizes as indices, with a -1 worked out and the product checked against `total`."""
    compare, zero, one = arith.CmpIPredicate, index(0), index(1)
    sizes = [arith.index_cast(total.type, create("torch_c.to_i64", "i64", size)) for size in listed]
    missing = [arith.cmpi(compare.slt, size, zero) for size in sizes]
    known = _product([arith.select(m, one, size) for m, size in zip(missing, sizes, strict=True)])
    divisor = arith.select(functools.reduce(arith.ori, missing), known, one)
    cf.assert_(arith.cmpi(compare.ne, divisor, zero), "aten.view: -1 beside 0 is ambiguous")
    rest = arith.divui(total, arith.maxsi(divisor, one))
    sizes = [arith.select(m, rest, size) for m, size in zip(missing, sizes, strict=True)]
    cf.assert_(arith.cmpi(compare.eq, _product(sizes), total), "aten.view: the sizes do not fit")
    return sizes


def _product(values: list[ir.Value]) -> ir.Value:
    return functools.reduce(arith.muli, values)


def _is_empty(op: ir.Operation) -> bool:
    shape = type_of(op.result).shape if len(op.results) == 1 and not len(op.regions) else ()
    return 0 in shape and None not in shape


@workaround(Phase.LOWERED, "stablehlo.reshape", on="stablehlo", fault="StableHLO")
def drop_idle_reshape(op: ir.Operation) -> ir.Value | None:
    """A reshape from rank 0 to rank 0 of a uint8 crashes the conversion to linalg."""
    return op.operands[0] if op.operands[0].type == op.result.type else None


@workaround(Phase.REWRITING, "aten.slice_scatter", on="tosa stablehlo")
def scatter_slice_by_cat(op: ir.Operation) -> ir.Value | None:
    """`slice_scatter` has no lowering to TOSA, and that to StableHLO may take all memory."""
    whole, source = op.operands[:2]
    dim, start, _, step = map(constant_of, op.operands[2:])
    shapes = type_of(whole).shape + type_of(source).shape
    if not (isinstance(dim, int) and isinstance(step, int)) or None in shapes:
        return None
    if start is None and str(op.operands[3].type) != "!torch.none":
        return None
    size, length = (type_of(x).shape[dim] or 0 for x in (whole, source))
    first = slice(start, None).indices(size)[0]
    if step > 1 and length > 1:
        places = np.arange(size, dtype=np.int64)
        places[first::step][:length] = size + np.arange(length)
        shape = [*type_of(whole).shape]
        shape[dim] += length  # type: ignore[operator]
        both = concatenated([whole, source], dim, type_of(whole)._replace(shape=(*shape,)).mlir)
        return create("torch.aten.index_select", op.result.type, both, integer(dim), array(places))
    before = [sliced(whole, dim, 0, first)] if first else []
    after = [sliced(whole, dim, first + length, size)] if first + length < size else []
    return concatenated([*before, source, *after], dim, op.result.type) if length else whole
