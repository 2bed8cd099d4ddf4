"""Repairs, in the torch dialect, of ops that make, reshape or reinterpret a tensor."""

import functools
import math

from torch_mlir import ir
from torch_mlir.dialects import arith, cf, linalg, tensor

from workbench.compiler.rewrite.build import create
from workbench.compiler.workarounds.values import (
    builtin_type,
    type_of,
)
from workbench.runtime import mlir


def empty_result(op: ir.Operation) -> ir.Value | None:
    """Several lowerings crash on a dimension of size 0, and there is nothing to compute."""
    if not _is_empty(op):
        return None
    signed = builtin_type(op.result, signless=False)
    return create(
        "torch.vtensor.literal", op.result.type, value=ir.Attribute.parse(f"dense<> : {signed}")
    )


def empty_result_in_tosa(op: ir.Operation) -> ir.Value | None:
    """No TOSA op may have a size of 0. `in_tosa.empty_constant` replaces this stand-in."""
    if not _is_empty(op):
        return None
    empty = builtin_type(op.result)
    unsized = ir.RankedTensorType.get(
        [ir.ShapedType.get_dynamic_size()] * empty.rank, empty.element_type
    )
    names = dict.fromkeys(
        ["operator_name", "domain_name", "implementation_attrs"], ir.StringAttr.get("empty")
    )
    stand_in = create("tensor.cast", empty, create("tosa.custom", unsized, **names))
    return create("torch_c.from_builtin_tensor", op.result.type, stand_in)


def bitcast_in_linalg(op: ir.Operation) -> ir.Value | None:
    """`aten.view.dtype` has no lowering."""
    if op.name != "torch.aten.view.dtype":
        return None
    source, result = builtin_type(op.operands[0]), builtin_type(op.result)
    if source.element_type.width != result.element_type.width:
        return None
    x = create("torch_c.to_builtin_tensor", source, op.operands[0])
    sizes = [
        _dimension(x, dim) if size is None else size
        for dim, size in enumerate(type_of(op.result).shape)
    ]
    identity = ir.AffineMap.get_identity(source.rank)
    output = tensor.empty(sizes, result.element_type)

    @linalg.generic(
        [x], [output], [identity, identity], [linalg.IteratorType.parallel] * source.rank
    )
    def bits(element: ir.Value, _: ir.Value) -> ir.Value:
        return create("arith.bitcast", result.element_type, element)

    return create(
        "torch_c.from_builtin_tensor", op.result.type, create("tensor.cast", result, bits)
    )


def reshape_in_linalg(op: ir.Operation) -> ir.Value | None:
    """Upstream guesses how the `?` sizes of a view match up, and can take one of them for 1."""
    if op.name != "torch.aten.view":
        return None
    before, after = type_of(op.operands[0]).shape, type_of(op.result).shape
    listed = mlir.producer(op.operands[1])
    if None not in before or not after or not listed or listed.name != "torch.prim.ListConstruct":
        return None
    x = create("torch_c.to_builtin_tensor", builtin_type(op.operands[0]), op.operands[0])
    result, unknown = builtin_type(op.result), ir.ShapedType.get_dynamic_size()
    total = functools.reduce(arith.muli, [_dimension(x, dim) for dim in range(len(before))])
    sizes = _view_sizes(list(listed.operands), total)
    dynamic = [size for size, static in zip(sizes, after, strict=True) if static is None]
    if 0 in before or 0 in after:
        return create(
            "torch_c.from_builtin_tensor", op.result.type, create("tensor.empty", result, *dynamic)
        )
    line = ir.RankedTensorType.get([unknown], result.element_type)
    x = tensor.collapse_shape(line, x, [list(range(len(before)))]) if len(before) > 1 else x
    if not dynamic:
        x = create(
            "tensor.cast", ir.RankedTensorType.get([math.prod(result.shape)], line.element_type), x
        )
    if len(after) > 1:
        x = tensor.expand_shape(result, x, [list(range(len(after)))], dynamic, result.shape)
    return create("torch_c.from_builtin_tensor", op.result.type, x)


def _view_sizes(listed: list[ir.Value], total: ir.Value) -> list[ir.Value]:
    """A view's sizes as indices, with a -1 worked out and the product checked against `total`."""

    def product(values: list[ir.Value]) -> ir.Value:
        return functools.reduce(arith.muli, values)

    sizes = [arith.index_cast(total.type, create("torch_c.to_i64", "i64", size)) for size in listed]
    zero, one = _index(0), _index(1)
    missing = [arith.cmpi(arith.CmpIPredicate.slt, size, zero) for size in sizes]
    known = product([arith.select(m, one, size) for m, size in zip(missing, sizes, strict=True)])
    rest = arith.divui(total, arith.maxsi(known, one))
    sizes = [arith.select(m, rest, size) for m, size in zip(missing, sizes, strict=True)]
    cf.assert_(
        arith.cmpi(arith.CmpIPredicate.eq, product(sizes), total),
        "aten.view: the sizes do not fit the input",
    )
    told = arith.select(functools.reduce(arith.ori, missing), known, one)
    cf.assert_(
        arith.cmpi(arith.CmpIPredicate.ne, told, zero), "aten.view: -1 beside 0 is ambiguous"
    )
    return sizes


def _index(value: int) -> ir.Value:
    return arith.constant(ir.IndexType.get(), value)


def _dimension(x: ir.Value, dim: int) -> ir.Value:
    return create("tensor.dim", "index", x, _index(dim))


def _is_empty(op: ir.Operation) -> bool:
    shape = type_of(op.result).shape if len(op.results) == 1 and not len(op.regions) else ()
    return 0 in shape and None not in shape
