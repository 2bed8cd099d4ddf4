"""Repairs, in the torch dialect, of arithmetic."""

import math
import re

from torch_mlir import ir

from workbench import primitives
from workbench.common.build import create, integer
from workbench.common.signature import ValueType
from workbench.worker.ir import mlir
from workbench.worker.repairs import values
from workbench.worker.repairs.values import constant_of, dtype_of, elementwise, tensor_of, type_of

_PRODUCTS = ("torch.aten.mul.Tensor", "torch.aten.mul.Scalar")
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


def shift_past_the_width(op: ir.Operation) -> ir.Value | None:
    """Torch shifts every bit out, also for a negative count. LLVM's result is undefined."""
    if mlir.op_name(op) not in primitives.SHIFTS or dtype_of(op.result) not in ("int32", "int64"):
        return None
    (x, count), bits = op.operands, int(dtype_of(op.result)[3:])
    if mlir.is_left_to_upstream(op) or values.same_everywhere(count) in range(bits):
        return None
    is_out = elementwise(
        "logical_or", elementwise("lt.Tensor", count, 0), elementwise("ge.Tensor", count, bits)
    )
    shifted = create(op.name, op.result.type, x, elementwise("where.self", is_out, bits - 1, count))
    return shifted if "right" in op.name else elementwise("where.self", is_out, 0, shifted)


def product_with_zero(op: ir.Operation) -> ir.Value | None:
    """TOSA folds `x * 0` to 0, though for a NaN or an infinity it is NaN, as `(x - x) * x` is."""
    if op.name not in _PRODUCTS or "float" not in (dtype := dtype_of(op.result)):
        return None
    numbers = {operand: values.same_everywhere(operand) for operand in op.operands}
    x, zero = sorted(op.operands, key=lambda operand: numbers[operand] == 0)
    if numbers[x] == 0 or numbers[zero] != 0 or "float" not in dtype_of(x):
        return None
    nothing = elementwise("sub.Tensor", x, x)
    if math.copysign(1, numbers[zero]) < 0:
        x = elementwise("neg", x)
    product = tensor_of(elementwise("mul.Tensor", nothing, x), dtype)
    if product.type == op.result.type:
        return product
    zeros = values.literal(0.0, dtype, type_of(op.result).shape)
    return create("torch.aten.sub.Tensor", op.result.type, product, zeros, integer(1))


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
    last, *others = reversed(_SERIES[op.name])
    series = elementwise("mul.Tensor", x, last)
    for factor in others:
        series = elementwise("mul.Tensor", elementwise("add.Tensor", series, factor), x)
    is_small = elementwise("lt.Tensor", elementwise("abs", x), _NEAR_ZERO)
    result = elementwise("where.self", is_small, series, create(op.name, x.type, x))
    return tensor_of(result, dtype_of(op.result))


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
