"""Repairs, in the torch dialect, of arithmetic and comparisons."""

import ctypes
import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
from torch_mlir import ir

from workbench.common.build import create, integer, producer_of
from workbench.common.signature import ValueType
from workbench.errors import Finding, Refusal
from workbench.worker.ir import mlir
from workbench.worker.repairs import values
from workbench.worker.repairs.values import constant_of, dtype_of, retyped, tensor_of, type_of

_MOVES_DATA = re.compile(
    r"torch\.(vtensor\.literal|tensor_static_info_cast|prim\..*|prims\.(collapse|split_dim)|aten\."
    r"(view|reshape|permute|transpose|slice|cat|embedding|gather|index|squeeze|unsqueeze|flip|"
    r"broadcast_to|clone|flatten|unflatten|contiguous|size|_make_per|int_repr).*)|torch_c\..*"
)
_COMPARISONS = re.compile(r"torch\.aten\.(eq|ne|lt|le|gt|ge)\.Scalar")
_DIVISIONS = re.compile(r"torch\.aten\.(remainder\.[TS]\w+|div\.\w+_mode|floor_divide.*)")
_PRODUCTS = ("torch.aten.mul.Tensor", "torch.aten.mul.Scalar")
_KEEPING_ZEROS = ("torch.aten.broadcast_to", "torch.aten.to.dtype", "torch.prim.NumToTensor.Scalar")
_EXTREMES = re.compile(r"torch\.aten\.(a|arg)?(max|min)(\.dim)?")
_ADDITIONS = re.compile(r"torch\.aten\.(add|sub|rsub)\.(Tensor|Scalar)")
# The factors of x, x², … of each, which are enough for float32 below _NEAR_ZERO.
_SERIES = {
    "torch.aten.log1p": [-((-1) ** n) / n for n in range(1, 13)],
    "torch.aten.expm1": [1 / math.factorial(n) for n in range(1, 8)],
}
_NEAR_ZERO = 0.25


def negate_integer(op: ir.Operation) -> ir.Value | None:
    """linalg negates through a float; TOSA saturates, and fails on int64."""
    if op.name != "torch.aten.neg" or dtype_of(op.result) not in ("int32", "int64"):
        return None
    return create("torch.aten.mul.Scalar", op.result.type, op.operands[0], integer(-1))


def equal_to_itself(op: ir.Operation) -> ir.Value | None:
    """Upstream folds `x == x` to true, NaN or not. Two tensors of one type may prove to be one."""
    if op.name != "torch.aten.eq.Tensor" or "float" not in dtype_of(op.operands[0]):
        return None
    if op.operands[0].type != op.operands[1].type:
        return None
    differ = create("torch.aten.ne.Tensor", op.result.type, *op.operands)
    return create("torch.aten.logical_not", op.result.type, differ)


def compare_like_with_like(op: ir.Operation) -> None:
    """Folding a constant's comparison with a number reads a float as an integer, or crashes."""
    number = constant_of(op.operands[1]) if _COMPARISONS.fullmatch(op.name) else None
    if number is None or (dtype := dtype_of(op.operands[0])).startswith(("complex", "unknown")):
        return
    if "float" in dtype and isinstance(number, int):
        value = ir.FloatAttr.get_f64(number)
        op.operands[1] = create("torch.constant.float", "!torch.float", value=value)
    elif "float" not in dtype and isinstance(number, float):
        op.operands[0] = values.converted(op.operands[0], "float32")


def divide_negative_constant(op: ir.Operation) -> None:
    """Upstream folds `//` as unsigned, and `%` as C does. It does not fold a maximum."""
    makers = _makers_of_constants(op.operands) if _DIVISIONS.fullmatch(op.name) else []
    if not any(map(_may_be_negative, makers)) or not dtype_of(x := op.operands[0]):
        return
    if getattr(producer_of(x), "name", "") != "torch.aten.maximum":
        op.operands[0] = create("torch.aten.maximum", x.type, x, x)


def _makers_of_constants(given: Iterable[ir.Value]) -> list[ir.Operation]:
    """All the ops that lead to these values, or none if an argument does."""
    waiting, makers = list(given), {}
    while waiting:
        if not (producer := producer_of(value := waiting.pop())):
            return []
        if value not in makers:
            makers[value] = producer
            waiting += producer.operands
    return list(makers.values())


def _may_be_negative(op: ir.Operation) -> bool:
    """Sizes never are, and their folding is what makes shapes static."""
    subtracts = re.match(r"torch\.aten\.(r?sub|neg)", op.name)
    return bool(subtracts) or "-" in str(op.attributes.get("value", ""))


def arithmetic_on_bools(op: ir.Operation) -> ir.Value | None:
    """TOSA has none."""
    name = {"torch.aten.mul.Tensor": "and", "torch.aten.add.Tensor": "or"}.get(op.name)
    if (
        not name
        or dtype_of(op.result) != "bool"
        or any(constant_of(x) != 1 for x in op.operands[2:])
    ):
        return None
    return create(f"torch.aten.logical_{name}", op.result.type, *op.operands[:2])


def product_with_zero(op: ir.Operation) -> ir.Value | None:
    """TOSA folds `x * 0` to 0, though for a NaN or an infinity it is NaN, as `(x - x) * x` is."""
    if op.name not in _PRODUCTS or "float" not in (dtype := dtype_of(op.result)):
        return None
    numbers = {operand: _same_everywhere(operand) for operand in op.operands}
    x, zero = sorted(op.operands, key=lambda operand: numbers[operand] == 0)
    if numbers[x] == 0 or numbers[zero] != 0 or "float" not in dtype_of(x):
        return None
    nothing = create("torch.aten.sub.Tensor", x.type, x, x, integer(1))
    if math.copysign(1, numbers[zero]) < 0:
        x = create("torch.aten.neg", x.type, x)
    product = tensor_of(create("torch.aten.mul.Tensor", x.type, nothing, x), dtype)
    if product.type == op.result.type:
        return product
    zeros = values.literal(0.0, dtype, type_of(op.result).shape)
    return create("torch.aten.sub.Tensor", op.result.type, product, zeros, integer(1))


def _same_everywhere(x: ir.Value) -> Any:
    """The number, if `x` is a constant of one."""
    while (producer := producer_of(x)) and producer.name in _KEEPING_ZEROS:
        x = producer.operands[0]
    if producer and producer.name == "torch.vtensor.literal":
        held = producer.attributes["value"]
        is_splat = isinstance(held, ir.DenseElementsAttr) and held.is_splat
        return held.get_splat_value().value if is_splat else None
    return constant_of(x)


def reciprocal_of_zero(op: ir.Operation) -> ir.Value | None:
    """linalg stops the program at a 0, where torch gives infinity."""
    if op.name != "torch.aten.reciprocal" or "float" not in dtype_of(op.result):
        return None
    one = values.literal(1.0, dtype_of(op.result))
    return create("torch.aten.div.Tensor", op.result.type, one, op.operands[0])


def series_near_zero(op: ir.Operation) -> ir.Value | None:
    """TOSA gets `log(1 + x)` and `exp(x) - 1`, which lose all of a small `x`."""
    if op.name not in _SERIES or dtype_of(op.operands[0]) not in ("float16", "bfloat16", "float32"):
        return None
    x = tensor_of(op.operands[0], "float32")
    last, *others = (values.literal(factor, "float32") for factor in reversed(_SERIES[op.name]))
    series = create("torch.aten.mul.Tensor", x.type, x, last)
    for factor in others:
        series = create("torch.aten.add.Tensor", x.type, series, factor, integer(1))
        series = create("torch.aten.mul.Tensor", x.type, series, x)
    size, limit = create("torch.aten.abs", x.type, x), values.literal(_NEAR_ZERO, "float32")
    is_small = create("torch.aten.lt.Tensor", retyped(x, "bool"), size, limit)
    result = create("torch.aten.where.self", x.type, is_small, series, create(op.name, x.type, x))
    return tensor_of(result, dtype_of(op.result))


def floor_divide_integer(op: ir.Operation) -> ir.Value | None:
    """Rounding down goes through a float, or overflows on TOSA. Rounding towards zero is exact."""
    is_quotient = op.name in ("torch.aten.div.Tensor_mode", "torch.aten.div.Scalar_mode")
    is_remainder = op.name in ("torch.aten.remainder.Tensor", "torch.aten.remainder.Scalar")
    if not (is_remainder or (is_quotient and constant_of(op.operands[2]) == "floor")):
        return None
    if (dtype := dtype_of(op.result)) not in ("int8", "int16", "int32", "int64"):
        return None
    wide = "int64" if dtype == "int64" else "int32"
    a, b = (tensor_of(tensor_of(x, dtype), wide) for x in op.operands[:2])
    numbers, flags = retyped(op.result, wide), retyped(op.result, "bool")
    trunc = create("torch.constant.str", "!torch.str", value=ir.StringAttr.get("trunc"))
    quotient = create("torch.aten.div.Tensor_mode", numbers, a, b, trunc)
    product, one = create("torch.aten.mul.Tensor", numbers, quotient, b), integer(1)
    rest = create("torch.aten.sub.Tensor", numbers, a, product, one)
    signs = [create("torch.aten.lt.Scalar", retyped(x, "bool"), x, integer(0)) for x in (rest, b)]
    inexact = create("torch.aten.ne.Scalar", flags, rest, integer(0))
    signs_differ = create("torch.aten.logical_xor", flags, *signs)
    rounded_up = create("torch.aten.logical_and", flags, inexact, signs_differ)
    if is_remainder:
        exact, mended = rest, create("torch.aten.add.Tensor", numbers, rest, b, one)
    else:
        exact, mended = quotient, create("torch.aten.sub.Scalar", numbers, quotient, one, one)
    return tensor_of(create("torch.aten.where.self", numbers, rounded_up, mended, exact), dtype)


def zero_by_bits(op: ir.Operation) -> ir.Value | None:
    """IREE takes a subnormal for zero in a float comparison, so `x != 0` reads the bits."""
    if op.name != "torch.aten.ne.Scalar" or constant_of(op.operands[1]) != 0:
        return None
    x = op.operands[0]
    dtype = {"bfloat16": "int16", "float32": "int32", "float64": "int64"}.get(dtype_of(x))
    if dtype is None:
        return None
    bits = create("torch.aten.view.dtype", retyped(x, dtype), x, values.dtype_number(dtype))
    # LLVM turns a plain test of all but the sign bit back into a float comparison. So compare the
    # middle bits with minus the lowest: they are equal only if both are 0.
    middle, lowest = _masked(bits, np.iinfo(dtype).max - 1), _masked(bits, 1)
    negated = create("torch.aten.mul.Scalar", bits.type, lowest, integer(-1))
    return create("torch.aten.ne.Tensor", op.result.type, middle, negated)


def _masked(x: ir.Value, mask: int) -> ir.Value:
    return create("torch.aten.bitwise_and.Scalar", x.type, x, integer(mask))


def widen_uint8(op: ir.Operation) -> None:
    """uint8 is often read as int8, so whatever computes on it gets a masked int32 instead."""
    if not op.name.startswith("torch.") or _MOVES_DATA.fullmatch(op.name):
        return
    narrow = [position for position, x in enumerate(op.operands) if dtype_of(x) == "uint8"]
    for position in narrow:
        wide = values.converted(op.operands[position], "int32")
        op.operands[position] = _masked(wide, 255)
    is_cast = op.name == "torch.aten.to.dtype"
    for result in op.results:
        # A cast from a float would saturate at 127, so it goes through int32 too.
        if dtype_of(result) == "uint8" and (narrow or is_cast):
            result.set_type(retyped(result, "int32"))
            if is_cast:
                op.operands[1] = values.dtype_number("int32")
            with ir.InsertionPoint.after(op):
                back = values.converted(result, "uint8")
            result.replace_all_uses_except(back, producer_of(back))


def extreme_of_uint8(op: ir.Operation) -> None:
    """StableHLO keeps a uint8 unsigned, but starts its maximum from the least int8."""
    if _EXTREMES.fullmatch(op.name):
        widen_uint8(op)


def extreme_of_bools(op: ir.Operation) -> None:
    """It starts from the least or the largest number of one signed bit, where true is -1."""
    if not _EXTREMES.fullmatch(op.name) or dtype_of(op.operands[0]) != "bool":
        return
    op.operands[0] = values.converted(op.operands[0], "int32")
    if dtype_of(result := op.results[0]) == "bool":
        result.set_type(retyped(result, "int32"))
        with ir.InsertionPoint.after(op):
            back = values.converted(result, "bool")
        result.replace_all_uses_except(back, producer_of(back))


def average_by_a_divisor(op: ir.Operation) -> None:
    """On StableHLO the divisor is ignored."""
    if op.name == "torch.aten.avg_pool3d" and constant_of(op.operands[6]):
        summary = "torch-mlir ignores divisor_override on stablehlo: scale the result yourself"
        raise Refusal(summary, [Finding(mlir.op_name(op), mlir.origin(op.location))])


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
        single = ctypes.c_float(number).value  # type: ignore[arg-type]  # torch rounds twice
        other = values.literal(single, dtype)
    elif isinstance(number, int) and -(2**31) <= number < 2**31:
        wrapped = number if dtype == "bool" else int(np.int64(number).astype(dtype))
        dtype, other = "int32", values.literal(wrapped, "int32")
    else:
        return None
    x = tensor_of(op.operands[0], dtype)
    return create(f"torch.aten.{match[1]}.Tensor", op.result.type, x, other)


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
    exact = create(name, values.builtin_type(op.result), *map(values.to_builtin, (a, b)))
    return values.as_result(op, exact)


def _int64_of_rank(x: ir.Value, rank: int) -> ir.Value:
    x = tensor_of(x, "int64")
    while len(shape := type_of(x).shape) < rank:
        x = create("torch.aten.unsqueeze", ValueType((1, *shape), "int64").mlir, x, integer(0))
    return x
