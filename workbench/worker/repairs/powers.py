"""Repairs, in the torch dialect, of powers and roots, and of what IREE makes of a logarithm.

They are in the emitted text, so that they hold for those who compile it themselves.
"""

import math

from torch_mlir import ir

from workbench.worker.repairs.values import (
    FLOATS,
    dtype_of,
    elementwise,
    narrowed,
    same_everywhere,
    wide_operands,
)

_POWERS = ("torch.aten.pow.Tensor_Tensor", "torch.aten.pow.Tensor_Scalar", "torch.aten.pow.Scalar")
_ROOTS = {0.5: "sqrt", -0.5: "rsqrt"}
_MULTIPLIED_OUT = range(-2, 4)  # the exponents for which IREE takes no logarithm
_EXACT_IN_EVERY_FLOAT = range(-256, 257)
_SQUARE_SWALLOWS_ONE = 2.0**27  # from here on, x * x + 1 is x * x even in float64


def power_as_root(op: ir.Operation) -> ir.Value | None:
    """Torch takes a square root for these two numbers, so -∞ gives NaN, unlike in C."""
    if op.name != "torch.aten.pow.Tensor_Scalar" or dtype_of(op.result) == "float16":
        return None
    root = _ROOTS.get(same_everywhere(op.operands[1]))
    return (
        narrowed(op, elementwise(root, wide_operands(op)[0]))
        if root and _gives_floats(op)
        else None
    )


def root_of_minus_infinity(op: ir.Operation) -> ir.Value | None:
    """On TOSA a square root is a power, which is ∞ there."""
    if op.name != "torch.aten.sqrt" or dtype_of(op.operands[0]) not in FLOATS:
        return None
    is_negative = elementwise("lt.Tensor", x := op.operands[0], 0)
    return elementwise("where.self", is_negative, math.nan, elementwise("sqrt", x))


def power_of_any_base(op: ir.Operation) -> ir.Value | None:
    """IREE takes `exp(y * log(x))`, which is NaN for `(-2) ** 4` and `0 ** 0`. TOSA allows that."""
    if op.name not in _POWERS or not _gives_floats(op):
        return None
    base, exponent = map(same_everywhere, op.operands)
    if base is not None and 0 < base < math.inf and base != 1:
        return None
    if exponent in _MULTIPLIED_OUT:
        return None
    x, y = wide_operands(op)
    power = elementwise("pow.Tensor_Tensor", elementwise("abs", x), y)
    if exponent not in _EXACT_IN_EVERY_FLOAT:
        return narrowed(op, _with_special_cases(power, x, y))
    return narrowed(op, _negated(_has_minus(x), power) if exponent % 2 else power)


def _with_special_cases(power: ir.Value, x: ir.Value, y: ir.Value) -> ir.Value:
    """`x ** y` as C defines it, from `abs(x) ** y`."""
    size_of_x, size_of_y = elementwise("abs", x), elementwise("abs", y)
    pairs = elementwise("floor", elementwise("mul.Tensor", size_of_y, 0.5))
    rest = elementwise("sub.Tensor", size_of_y, elementwise("mul.Tensor", pairs, 2))
    power = _negated(_both(_has_minus(x), elementwise("eq.Tensor", rest, 1)), power)

    is_negative = _both(elementwise("lt.Tensor", x, 0), elementwise("gt.Tensor", x, -math.inf))
    is_fraction = elementwise("ne.Tensor", elementwise("floor", y), y)
    power = elementwise("where.self", _both(is_negative, is_fraction), math.nan, power)

    is_unit = elementwise("eq.Tensor", size_of_x, 1)
    is_one = _both(is_unit, elementwise("eq.Tensor", size_of_y, math.inf))
    for trivial in (elementwise("eq.Tensor", x, 1), elementwise("eq.Tensor", y, 0)):
        is_one = elementwise("logical_or", is_one, trivial)
    return elementwise("where.self", is_one, 1, power)


def inverse_hyperbolic(op: ir.Operation) -> ir.Value | None:
    """IREE takes `log(x + sqrt(x * x ± 1))`, which cancels below 0, and overflows."""
    if op.name not in ("torch.aten.asinh", "torch.aten.acosh") or not _gives_floats(op):
        return None
    [x], name = wide_operands(op), op.name.removeprefix("torch.aten.")
    is_negative = elementwise("lt.Tensor", x, 0)
    size = _negated(is_negative, x)  # `abs` would lose the sign of a zero
    far_out = elementwise("add.Tensor", elementwise("log", size), math.log(2))
    is_far_out = elementwise("gt.Tensor", size, _SQUARE_SWALLOWS_ONE)
    result = elementwise("where.self", is_far_out, far_out, elementwise(name, size))
    if name == "acosh":
        return narrowed(op, elementwise("where.self", is_negative, math.nan, result))
    return narrowed(op, _negated(is_negative, result))


def _gives_floats(op: ir.Operation) -> bool:
    return dtype_of(op.result) in FLOATS and "unknown" not in map(dtype_of, op.operands)


def _has_minus(x: ir.Value) -> ir.Value:
    """The reciprocal tells -0.0 from 0.0."""
    signs = (elementwise("lt.Tensor", each, 0) for each in (x, elementwise("div.Tensor", 1, x)))
    return elementwise("logical_or", *signs)


def _negated(where: ir.Value, x: ir.Value) -> ir.Value:
    return elementwise("where.self", where, elementwise("neg", x), x)


def _both(a: ir.Value, b: ir.Value) -> ir.Value:
    return elementwise("logical_and", a, b)
