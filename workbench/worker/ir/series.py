"""Power series, for the functions whose usual formulas cancel near 0."""

import functools
import math

from workbench.worker.ir.expressions import Tensor, aten, where

# The factors of x, x³, … of each, and then those of x, x², …
ODD = {
    "aten.sinh": [1 / math.factorial(2 * k + 1) for k in range(5)],
    "aten.atanh": [1 / (2 * k + 1) for k in range(12)],
    "aten.asinh": [(-1) ** k * math.comb(2 * k, k) / 4**k / (2 * k + 1) for k in range(10)],
}
WHOLE = {
    "aten.expm1": [1 / math.factorial(k + 1) for k in range(10)],
    "aten.log1p": [(-1) ** k / (k + 1) for k in range(14)],
}


def near_zero(name: str, x: Tensor, limit: float) -> Tensor:
    """That op of `x`, by its series where `x` is within `limit` of 0."""
    step, (*factors, last) = x * x if name in ODD else x, (ODD | WHOLE)[name]
    total = functools.reduce(lambda so_far, k: (so_far + k) * step, factors[:0:-1], step * last)
    return where(abs(x) < limit, (total + 1) * x, aten(name.removeprefix("aten."), x))
