"""Repairs, in the torch dialect, of arithmetic and comparisons."""

import re

import numpy as np
from torch_mlir import ir

from workbench.compiler.workarounds.values import (
    SCALAR_TYPES,
    as_result,
    builtin_type,
    constant_of,
    converted,
    dtype_of,
    retyped,
    tensor_of,
    to_builtin,
    type_of,
)
from workbench.runtime import mlir
from workbench.runtime.build import create, integer
from workbench.runtime.signature import ValueType

_MOVES_DATA = re.compile(
    r"torch\.(vtensor\.literal|tensor_static_info_cast|prim\..*|prims\.(collapse|split_dim)|aten\."
    r"(view|reshape|permute|transpose|slice|cat|embedding|gather|index|squeeze|unsqueeze|flip|"
    r"broadcast_to|clone|flatten|unflatten|contiguous|size|_make_per|int_repr).*)|torch_c\..*"
)
_COMPARISONS = re.compile(r"torch\.aten\.(eq|ne|lt|le|gt|ge)\.Scalar")
_ADDITIONS = re.compile(r"torch\.aten\.(add|sub|rsub)\.(Tensor|Scalar)")


def negate_integer(op: ir.Operation) -> ir.Value | None:
    """linalg negates through a float; TOSA saturates, and fails on int64."""
    if op.name != "torch.aten.neg" or dtype_of(op.result) not in ("int32", "int64"):
        return None
    return create("torch.aten.mul.Scalar", op.result.type, op.operands[0], integer(-1))


def floor_divide_integer(op: ir.Operation) -> ir.Value | None:
    """Rounding down goes through a float, or overflows on TOSA. Rounding towards zero is exact."""
    is_quotient = op.name in ("torch.aten.div.Tensor_mode", "torch.aten.div.Scalar_mode")
    is_remainder = op.name in ("torch.aten.remainder.Tensor", "torch.aten.remainder.Scalar")
    if not (is_remainder or (is_quotient and constant_of(op.operands[2]) == "floor")):
        return None
    if (dtype := dtype_of(op.result)) not in ("int32", "int64"):
        return None
    a, b = (tensor_of(x, dtype) for x in op.operands[:2])
    numbers, flags = op.result.type, retyped(op.result, "bool")
    trunc = create("torch.constant.str", "!torch.str", value=ir.StringAttr.get("trunc"))
    quotient = create("torch.aten.div.Tensor_mode", numbers, a, b, trunc)
    rest = create(
        "torch.aten.sub.Tensor",
        numbers,
        a,
        create("torch.aten.mul.Tensor", numbers, quotient, b),
        integer(1),
    )
    signs = [create("torch.aten.lt.Scalar", retyped(x, "bool"), x, integer(0)) for x in (rest, b)]
    inexact = create("torch.aten.ne.Scalar", flags, rest, integer(0))
    rounded_up = create(
        "torch.aten.logical_and", flags, inexact, create("torch.aten.logical_xor", flags, *signs)
    )
    if is_remainder:
        exact, mended = rest, create("torch.aten.add.Tensor", numbers, rest, b, integer(1))
    else:
        exact, mended = (
            quotient,
            create("torch.aten.sub.Scalar", numbers, quotient, integer(1), integer(1)),
        )
    return create("torch.aten.where.self", numbers, rounded_up, mended, exact)


def zero_by_bits(op: ir.Operation) -> ir.Value | None:
    """IREE takes a subnormal for zero in a float comparison, so `x != 0` reads the bits."""
    if op.name != "torch.aten.ne.Scalar" or constant_of(op.operands[1]) != 0:
        return None
    x = op.operands[0]
    dtype = {"bfloat16": "int16", "float32": "int32", "float64": "int64"}.get(dtype_of(x))
    if dtype is None:
        return None
    bits = create("torch.aten.view.dtype", retyped(x, dtype), x, integer(SCALAR_TYPES[dtype]))
    # LLVM turns a plain test of all but the sign bit back into a float comparison. So compare the
    # middle bits with minus the lowest: they are equal only if both are 0.
    middle, lowest = (
        create("torch.aten.bitwise_and.Scalar", bits.type, bits, integer(mask))
        for mask in (2 ** (int(dtype.removeprefix("int")) - 1) - 2, 1)
    )
    negated = create("torch.aten.mul.Scalar", bits.type, lowest, integer(-1))
    return create("torch.aten.ne.Tensor", op.result.type, middle, negated)


def widen_uint8(op: ir.Operation) -> None:
    """uint8 is often read as int8, so whatever computes on it gets a masked int32 instead."""
    if not op.name.startswith("torch.") or _MOVES_DATA.fullmatch(op.name):
        return
    narrow = [position for position, x in enumerate(op.operands) if dtype_of(x) == "uint8"]
    for position in narrow:
        wide = converted(op.operands[position], "int32")
        op.operands[position] = create(
            "torch.aten.bitwise_and.Scalar", wide.type, wide, integer(255)
        )
    is_cast = op.name == "torch.aten.to.dtype"
    for result in op.results:
        # A cast from a float would saturate at 127, so it goes through int32 too.
        if dtype_of(result) == "uint8" and (narrow or is_cast):
            result.set_type(retyped(result, "int32"))
            if is_cast:
                op.operands[1] = integer(SCALAR_TYPES["int32"])
            with ir.InsertionPoint.after(op):
                back = converted(result, "uint8")
            result.replace_all_uses_except(back, mlir.producer(back))


def compare_narrow(op: ir.Operation) -> ir.Value | None:
    """torch converts a Python number to the tensor's dtype; upstream converts the tensor."""
    return _compare_in_own_dtype(op, ("uint8", "int8", "int16", "float16", "bfloat16"))


def compare_without_64_bits(op: ir.Operation) -> ir.Value | None:
    """On TOSA, comparing in the number's width needs an extension, or for f64 is invalid."""
    return _compare_in_own_dtype(op, ("bool", "int32", "float32"))


def _compare_in_own_dtype(op: ir.Operation, dtypes: tuple[str, ...]) -> ir.Value | None:
    match = _COMPARISONS.fullmatch(op.name)
    if not match or (dtype := dtype_of(op.operands[0])) not in dtypes:
        return None
    number = constant_of(op.operands[1])
    if "float" in dtype and number is not None:
        element = ir.FloatAttr.get(ir.Type.parse(type_of(op.operands[0]).element), number)
    elif isinstance(number, int) and -(2**31) <= number < 2**31:
        wrapped = number if dtype == "bool" else int(np.int64(number).astype(dtype))
        dtype, element = "int32", ir.IntegerAttr.get(ir.IntegerType.get_signed(32), wrapped)
    else:
        return None
    splat = ir.DenseElementsAttr.get_splat(ir.RankedTensorType.get([], element.type), element)
    other = create("torch.vtensor.literal", ValueType((), dtype).mlir, value=splat)
    return create(
        f"torch.aten.{match[1]}.Tensor", op.result.type, tensor_of(op.operands[0], dtype), other
    )


def add_int64_in_tosa(op: ir.Operation) -> ir.Value | None:
    """Upstream adds and subtracts int64 in 32 bits."""
    match = _ADDITIONS.fullmatch(op.name)
    if not match or dtype_of(op.result) != "int64":
        return None
    a, b, alpha = op.operands
    a, b = (_int64_of_rank(x, len(type_of(op.result).shape)) for x in (a, b))
    if match[1] == "rsub":
        a, b = b, a
    if constant_of(alpha) != 1:
        b = create("torch.aten.mul.Scalar", b.type, b, alpha)
    name = "tosa.add" if match[1] == "add" else "tosa.sub"
    return as_result(op, create(name, builtin_type(op.result), to_builtin(a), to_builtin(b)))


def _int64_of_rank(x: ir.Value, rank: int) -> ir.Value:
    x = tensor_of(x, "int64")
    while len(shape := type_of(x).shape) < rank:
        x = create("torch.aten.unsqueeze", ValueType((1, *shape), "int64").mlir, x, integer(0))
    return x
