"""Workarounds, in the torch dialect, for powers and roots, and for IREE's logarithms.

They are in the emitted text, so that they hold for those who compile it themselves.
"""

import functools
import math
import operator

from torch_mlir import ir

from workbench.worker.ir.expressions import Tensor, aten, has_minus, narrowed, where, wide_operands
from workbench.worker.ir.values import FLOATS, dtype_of, same_everywhere, type_of
from workbench.worker.workarounds.declaring import Phase, workaround

_ROOTS = {0.5: "sqrt", -0.5: "rsqrt"}
_MULTIPLIED_OUT = range(-2, 4)  # the exponents for which IREE takes no logarithm
_EXACT_IN_EVERY_FLOAT = range(-256, 257)
_SQUARE_SWALLOWS_ONE = 2.0**27  # from here on, x * x + 1 is x * x even in float64


@workaround(Phase.FOLDING, "aten.pow.Tensor_Scalar", reported=True)
def power_as_root(op: ir.Operation) -> ir.Value | None:
    """`x ** 0.5` of -∞ is ∞, as in C, where torch takes a square root and gives NaN."""
    root = _ROOTS.get(same_everywhere(op.operands[1]))
    if not (root and _gives_floats(op)) or dtype_of(op.result) == "float16":
        return None
    return narrowed(op, aten(root, wide_operands(op)[0]))


@workaround(Phase.REWRITING, "aten.pow.Tensor_* aten.pow.Scalar", fault="IREE", reported=True)
def power_of_any_base(op: ir.Operation) -> ir.Value | None:
    """A power is `exp(y * log(x))`, which is NaN for `(-2) ** 4` and `0 ** 0`."""
    base, exponent = map(same_everywhere, op.operands)
    is_plain = base is not None and 0 < base < math.inf and base != 1
    if is_plain or exponent in _MULTIPLIED_OUT or not _gives_floats(op):
        return None
    x, y = wide_operands(op)
    power = abs(x) ** y
    if exponent not in _EXACT_IN_EVERY_FLOAT:
        return narrowed(op, _with_special_cases(power, x, y))
    return narrowed(op, where(has_minus(x), -power, power) if exponent % 2 else power)


@workaround(Phase.REWRITING, "aten.pow.Tensor_*", on="tosa", fault="TOSA")
def power_by_products(op: ir.Operation) -> ir.Value | None:
    """`tosa.pow` is undefined below 0, even for a square."""
    exponent = same_everywhere(op.operands[1])
    if exponent == 0 or exponent not in _MULTIPLIED_OUT or not _gives_floats(op):
        return None
    if type_of(op.operands[0]).shape != type_of(op.result).shape:
        return None
    x = wide_operands(op)[0]
    power = functools.reduce(operator.mul, [x] * abs(int(exponent)))
    return narrowed(op, aten("div.Tensor", 1, power) if exponent < 0 else power)


def _with_special_cases(power: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """`x ** y` as C defines it, from `abs(x) ** y`."""
    size = abs(y)
    is_odd = size - (size * 0.5).floor() * 2 == 1
    power = where(has_minus(x) & is_odd, -power, power)
    power = where((x < 0) & (x > -math.inf) & (y.floor() != y), math.nan, power)
    return where(((abs(x) == 1) & (size == math.inf)) | (x == 1) | (y == 0), 1, power)


@workaround(Phase.REWRITING, "aten.asinh aten.acosh", on="linalg", fault="IREE", reported=True)
def inverse_hyperbolic(op: ir.Operation) -> ir.Value | None:
    """`asinh` and `acosh` are `log(x + sqrt(x * x ± 1))`, which cancels below 0, and overflows."""
    if not _gives_floats(op):
        return None
    [x], name = wide_operands(op), op.name.removeprefix("torch.aten.")
    is_negative = x < 0
    size = where(is_negative, -x, x)  # `abs` would lose the sign of a zero
    result = where(size > _SQUARE_SWALLOWS_ONE, aten("log", size) + math.log(2), aten(name, size))
    return narrowed(op, where(is_negative, math.nan if name == "acosh" else -result, result))


def _gives_floats(op: ir.Operation) -> bool:
    return dtype_of(op.result) in FLOATS and "unknown" not in map(dtype_of, op.operands)
