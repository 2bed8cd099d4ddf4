"""Workarounds, in the torch dialect, for remainders and for quotients that are rounded."""

import itertools
import math

from torch_mlir import ir

from workbench.support.common import primitives
from workbench.support.common.build import create, producer_of
from workbench.worker.ir import mlir
from workbench.worker.ir.expressions import Tensor, aten, narrowed, where, wide_operands
from workbench.worker.ir.values import (
    FLOATS,
    constant_of,
    dtype_of,
    literal,
    same_everywhere,
    tensor_of,
    type_of,
)
from workbench.worker.workarounds.declaring import Phase, workaround
from workbench.worker.workarounds.indices import require_none

_REMAINDERS, _QUOTIENTS = "aten.remainder.Tensor aten.remainder.Scalar", "aten.div.*_mode"
_INTEGERS = ("int8", "int16", "int32", "int64")
_ROUNDINGS = ("aten.round", "aten.floor", "aten.ceil")
_ON_THE_WAY = primitives.ARITHMETIC | {"aten.where.self", "aten.view", "aten.unsqueeze"}
_DIGIT = 11  # bits. Such a digit times half of a float32 is exact.
_LEAST, _TOP = 2.0**-149, 2.0**127  # powers of two in float32


@workaround(Phase.FOLDING, "aten.fmod.Tensor aten.fmod.Scalar", reported=True)
def exact_fmod(op: ir.Operation) -> ir.Value | None:
    """`fmod` is `a - trunc(a / b) * b` in floats, which at a rounded quotient is off by b."""
    if dtype_of(op.result) not in (*_INTEGERS, "uint8", *FLOATS):
        return None
    if "unknown" in map(dtype_of, op.operands):
        return None
    a, b = wide_operands(op)
    return narrowed(op, _fmod(a, b) if dtype_of(a) in FLOATS else _truncated(a, b)[1])


@workaround(Phase.STRUCTURE, "aten.remainder.Tensor aten.div.Tensor_mode", on="linalg")
def check_divisor(op: ir.Operation) -> None:
    """A division of integers by 0 traps, and on IREE so do the spare lanes of a vector."""
    divisor, shape = Tensor(op.operands[1]), type_of(op.result).shape
    if dtype_of(op.result) in _INTEGERS and 0 not in shape and not _avoids_zero(divisor):
        require_none(is_zero := divisor == 0, "an integer is divided by zero", op.operands[0])
        op.operands[1] = where(is_zero, 1, divisor)


def _avoids_zero(x: ir.Value) -> bool:
    """As a constant does, or `where(y == 0, 1, y)`."""
    if not (choice := producer_of(x)) or choice.name != "torch.aten.where.self":
        return bool(same_everywhere(x))
    test, (_, instead, y) = producer_of(choice.operands[0]), choice.operands
    if not test or not test.name.startswith("torch.aten.eq.") or test.operands[0] != y:
        return False
    return same_everywhere(test.operands[1]) == 0 and bool(same_everywhere(instead))


@workaround(Phase.REWRITING, f"{_REMAINDERS} {_QUOTIENTS}", reported=True)
def floor_divide_integer(op: ir.Operation) -> ir.Value | None:
    """Integer `//` and `%` go through a float, or overflow on TOSA."""
    is_remainder = "remainder" in op.name
    if not (is_remainder or _mode(op) == "floor") or dtype_of(op.result) not in _INTEGERS:
        return None
    a, b = wide_operands(op)
    quotient, rest = _truncated(a, b)
    exact, lower = (rest, rest + b) if is_remainder else (quotient, quotient - 1)
    return narrowed(op, where(_is_rounded_up(rest, b), lower, exact))


@workaround(Phase.REWRITING, _REMAINDERS, on="tosa stablehlo", reported=True)
def sign_of_remainder(op: ir.Operation) -> ir.Value | None:
    """A float `%` gets the dividend's sign, as in C, where torch gives it the divisor's."""
    if dtype_of(op.result) not in FLOATS:
        return None
    a, b = wide_operands(op)
    rest = _fmod(a, b)
    return narrowed(op, where(_is_rounded_up(rest, b), rest + b, rest))


@workaround(Phase.REWRITING, _QUOTIENTS, reported=True)
def floor_divide_float(op: ir.Operation) -> ir.Value | None:
    """A float `//` takes the floor of a rounded quotient, so `7 // 0.1` is 70 and not 69."""
    if _mode(op) != "floor" or dtype_of(op.result) not in FLOATS:
        return None
    a, b = wide_operands(op)
    rest = _fmod(a, b)
    quotient = _nearest((a - rest) / b)
    floor = where(_is_rounded_up(rest, b), quotient - 1, quotient)
    return narrowed(op, where((a == 0) | (b == 0), a / b, floor))


@workaround(Phase.REWRITING, "aten.div.Tensor aten.div.Scalar", on="tosa", fault="TOSA")
def quotient_to_be_rounded(op: ir.Operation) -> ir.Value | None:
    """A division multiplies by the reciprocal, whose error tips a tie, as in a quantization."""
    divisor = same_everywhere(op.operands[1])
    if dtype_of(op.result) != "float32" or (divisor and math.frexp(abs(divisor))[0] == 0.5):
        return None
    return narrowed(op, _exact_quotient(*wide_operands(op))) if _is_rounded(op.result) else None


@workaround(Phase.REWRITING, _REMAINDERS, on="tosa", fault="TOSA")
def long_division(op: ir.Operation) -> ir.Value | None:
    """TOSA has no remainder of floats. Earlier workarounds leave only those of positive ones."""
    if dtype_of(op.result) not in FLOATS:
        return None
    a, b = map(Tensor, op.operands)
    is_huge = a >= _TOP  # then a rounded multiple of b may overflow, so a half is divided
    rest = _remainder(where(is_huge, a * 0.5, a), b)
    doubled = where(rest >= b - rest, rest - (b - rest), rest + rest)
    return where((b > 0) & (a < math.inf), where(is_huge, doubled, rest), math.nan)


def _remainder(rest: Tensor, b: Tensor) -> Tensor:
    """One step for each digit that the quotient may have. A constant divisor needs fewer."""
    size = producer_of(b)
    known = same_everywhere(size.operands[0]) if size and size.name == "torch.aten.abs" else None
    least = abs(known) if known and abs(known) < math.inf else _LEAST
    digits = int(math.log2(_TOP) - math.log2(least)) // _DIGIT + 1
    scale = where(
        b < 1, 2.0**24, literal(2.0**-4, dtype_of(b))
    )  # into the range where a reciprocal is normal
    multiples = [[part / scale for part in _parts(b * scale)]]
    while len(multiples) < digits:
        multiples.append([part * 2.0**_DIGIT for part in multiples[-1]])
    for place, (high, low) in reversed([*enumerate(multiples)]):
        factor = scale if place < 3 else 2.0**-4
        digit = (rest * factor / (high * factor) + 0.5).floor()
        rest = where(abs(digit) > 0, rest - digit * high - digit * low, rest)
    return where(rest < 0, rest + b, where(rest >= b, rest - b, rest))


@workaround(Phase.REWRITING, _QUOTIENTS, on="tosa", reported=True)
def truncate_quotient(op: ir.Operation) -> ir.Value | None:
    """A division multiplies by the reciprocal, so 41 / 41 is just under 1, and truncates to 0."""
    if _mode(op) != "trunc" or dtype_of(op.result) not in FLOATS:
        return None
    quotient = narrowed(op, _exact_quotient(*wide_operands(op)))
    return where(quotient < 0, quotient.ceil(), quotient.floor())


def _is_rounded(x: ir.Value, steps: int = 4) -> bool:
    """Whether a few elementwise ops lead from it to a whole number."""
    for user in (use.owner.operation for use in x.uses):
        name = mlir.op_name(user)
        if name in _ROUNDINGS or (name == "aten.to.dtype" and "int" in dtype_of(user.result)):
            return True
        if steps and name in _ON_THE_WAY and _is_rounded(user.result, steps - 1):
            return True
    return False


def _exact_quotient(a: Tensor, b: Tensor) -> Tensor:
    rough, rest = a / b, a
    for first, second in itertools.product(_parts(rough), _parts(b)):
        rest = rest - first * second
    better = rough + rest / b
    return where(abs(better) > 0, better, rough)


def _parts(x: Tensor) -> tuple[Tensor, Tensor]:
    """Its upper 12 bits and the rest, by Veltkamp's method, scaled so as not to overflow."""
    small = x * 2.0**-12
    both = x + small
    high = (both - (both - small)) * 2.0**12
    return high, x - high


def _mode(op: ir.Operation) -> object:
    return constant_of(op.operands[2])


def _truncated(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The quotient of integers, rounded towards zero, and what it leaves."""
    trunc = create("torch.constant.str", "!torch.str", value=ir.StringAttr.get("trunc"))
    if same_everywhere(b) in (None, -1):  # the least integer over -1 would trap
        quotient = where(b == -1, a * -1, aten("div.Tensor_mode", a, where(b == -1, 1, b), trunc))
    else:
        quotient = aten("div.Tensor_mode", a, b, trunc)
    return quotient, a - quotient * b


def _fmod(a: Tensor, b: Tensor) -> Tensor:
    size_of_a, size_of_b = abs(a), abs(b)
    size = size_of_a % size_of_b
    return where(size_of_a < size_of_b, a, where(a < 0, -size, size))


def _is_rounded_up(rest: Tensor, b: Tensor) -> Tensor:
    """Whether the truncated quotient that left `rest` lies above the true one."""
    return (rest != 0) & ((rest < 0) ^ (b < 0))


def _nearest(x: Tensor) -> Tensor:
    """`floor(x + 0.5)` would move an odd number that is too large to have a half."""
    floor = x.floor()
    return floor + tensor_of(x - floor > 0.5, dtype_of(x))
