"""Repairs, in the torch dialect, of remainders and of quotients that are rounded."""

import itertools

from torch_mlir import ir

from workbench.common.build import create
from workbench.worker.repairs.values import (
    FLOATS,
    constant_of,
    dtype_of,
    elementwise,
    narrowed,
    tensor_of,
    wide_operands,
)

_FMODS = ("torch.aten.fmod.Tensor", "torch.aten.fmod.Scalar")
_REMAINDERS = ("torch.aten.remainder.Tensor", "torch.aten.remainder.Scalar")
_QUOTIENTS = ("torch.aten.div.Tensor_mode", "torch.aten.div.Scalar_mode")
_INTEGERS = ("int8", "int16", "int32", "int64")
# A digit of 11 bits times half of a float32 is exact. Four of them make a quotient of 44 bits.
_PLACES = [2.0**33, 2.0**22, 2.0**11, 1.0]


def floor_divide_integer(op: ir.Operation) -> ir.Value | None:
    """Rounding down goes through a float, or overflows on TOSA. Rounding towards zero is exact."""
    if not (op.name in _REMAINDERS or _rounds(op, "floor")) or dtype_of(op.result) not in _INTEGERS:
        return None
    a, b = wide_operands(op)
    quotient, rest = _truncated(a, b)
    if op.name in _REMAINDERS:
        exact, mended = rest, elementwise("add.Tensor", rest, b)
    else:
        exact, mended = quotient, elementwise("sub.Tensor", quotient, 1)
    return narrowed(op, elementwise("where.self", _is_rounded_up(rest, b), mended, exact))


def exact_fmod(op: ir.Operation) -> ir.Value | None:
    """Upstream takes `a - trunc(a / b) * b` in floats, which at a rounded quotient is off by b."""
    if op.name not in _FMODS or dtype_of(op.result) not in (*_INTEGERS, "uint8", *FLOATS):
        return None
    if "unknown" in map(dtype_of, op.operands):
        return None
    a, b = wide_operands(op)
    return narrowed(op, _fmod(a, b) if dtype_of(a) in FLOATS else _truncated(a, b)[1])


def floor_divide_float(op: ir.Operation) -> ir.Value | None:
    """Upstream rounds the quotient before it takes its floor, so `7 // 0.1` is 70 and not 69."""
    if not _rounds(op, "floor") or dtype_of(op.result) not in FLOATS:
        return None
    a, b = wide_operands(op)
    rest = _fmod(a, b)
    quotient = _nearest(elementwise("div.Tensor", elementwise("sub.Tensor", a, rest), b))
    lower = elementwise("sub.Tensor", quotient, 1)
    floor = elementwise("where.self", _is_rounded_up(rest, b), lower, quotient)
    has_zero = elementwise("logical_or", *(elementwise("eq.Tensor", x, 0) for x in (a, b)))
    return narrowed(op, elementwise("where.self", has_zero, elementwise("div.Tensor", a, b), floor))


def sign_of_remainder(op: ir.Operation) -> ir.Value | None:
    """It has the divisor's. On StableHLO it gets the dividend's, as in C."""
    if op.name not in _REMAINDERS or dtype_of(op.result) not in FLOATS:
        return None
    a, b = wide_operands(op)
    rest = _fmod(a, b)
    mended = elementwise("add.Tensor", rest, b)
    return narrowed(op, elementwise("where.self", _is_rounded_up(rest, b), mended, rest))


def long_division(op: ir.Operation) -> ir.Value | None:
    """TOSA has no remainder of floats. This is for the positive ones that `_fmod` leaves."""
    if op.name not in _REMAINDERS or dtype_of(op.result) not in FLOATS:
        return None
    rest, b = op.operands
    parts = _parts(b)
    for place in _PLACES:
        quotient = elementwise("mul.Tensor", elementwise("div.Tensor", rest, b), 1 / place)
        digit = elementwise("floor", elementwise("add.Tensor", quotient, 0.5))
        multiple = elementwise("mul.Tensor", digit, place)
        for part in parts:
            rest = elementwise("sub.Tensor", rest, elementwise("mul.Tensor", multiple, part))
    is_negative = elementwise("lt.Tensor", rest, 0)
    return elementwise("where.self", is_negative, elementwise("add.Tensor", rest, b), rest)


def truncate_quotient(op: ir.Operation) -> ir.Value | None:
    """TOSA multiplies by the reciprocal, so 41 / 41 is just under 1, and is truncated to 0."""
    if not _rounds(op, "trunc") or dtype_of(op.result) not in FLOATS:
        return None
    a, b = wide_operands(op)
    rough, rest = elementwise("div.Tensor", a, b), a
    for factors in itertools.product(_parts(rough), _parts(b)):
        rest = elementwise("sub.Tensor", rest, elementwise("mul.Tensor", *factors))
    better = elementwise("add.Tensor", rough, elementwise("div.Tensor", rest, b))
    is_ordinary = elementwise("gt.Tensor", elementwise("abs", better), 0)
    quotient = narrowed(op, elementwise("where.self", is_ordinary, better, rough))
    up, down = elementwise("ceil", quotient), elementwise("floor", quotient)
    return elementwise("where.self", elementwise("lt.Tensor", quotient, 0), up, down)


def _parts(x: ir.Value) -> tuple[ir.Value, ir.Value]:
    """Its upper 12 bits and the rest, by Veltkamp's method, scaled so as not to overflow."""
    small = elementwise("mul.Tensor", x, 2.0**-12)
    both = elementwise("add.Tensor", x, small)
    rounded = elementwise("sub.Tensor", both, elementwise("sub.Tensor", both, small))
    high = elementwise("mul.Tensor", rounded, 2.0**12)
    return high, elementwise("sub.Tensor", x, high)


def _rounds(op: ir.Operation, mode: str) -> bool:
    return op.name in _QUOTIENTS and constant_of(op.operands[2]) == mode


def _truncated(a: ir.Value, b: ir.Value) -> tuple[ir.Value, ir.Value]:
    """The quotient of integers, rounded towards zero, and what it leaves."""
    trunc = create("torch.constant.str", "!torch.str", value=ir.StringAttr.get("trunc"))
    quotient = elementwise("div.Tensor_mode", a, b, trunc)
    return quotient, elementwise("sub.Tensor", a, elementwise("mul.Tensor", quotient, b))


def _fmod(a: ir.Value, b: ir.Value) -> ir.Value:
    sizes = [elementwise("abs", x) for x in (a, b)]
    size = elementwise("remainder.Tensor", *sizes)
    rest = elementwise("where.self", elementwise("lt.Tensor", a, 0), elementwise("neg", size), size)
    return elementwise("where.self", elementwise("lt.Tensor", *sizes), a, rest)


def _is_rounded_up(rest: ir.Value, b: ir.Value) -> ir.Value:
    """Whether the truncated quotient that left `rest` lies above the true one."""
    signs_differ = elementwise("logical_xor", *(elementwise("lt.Tensor", x, 0) for x in (rest, b)))
    return elementwise("logical_and", elementwise("ne.Tensor", rest, 0), signs_differ)


def _nearest(x: ir.Value) -> ir.Value:
    """`floor(x + 0.5)` would move an odd number that is too large to have a half."""
    floor = elementwise("floor", x)
    is_above = elementwise("gt.Tensor", elementwise("sub.Tensor", x, floor), 0.5)
    return elementwise("add.Tensor", floor, tensor_of(is_above, dtype_of(x)))
