"""Workarounds of the iree runner for math functions that lose large angles or small results."""

import math
from collections.abc import Callable, Sequence

from torch_mlir import ir
from torch_mlir.dialects import arith

from workbench.support.common.build import create
from workbench.worker.ir.values import dynamic_sizes, is_tensor
from workbench.worker.workarounds.declaring import Phase, workaround

_NARROW = ("f32", "f16", "bf16")  # float64 goes to the C library
# The first 203 bits of 1 / π. A piece of 29 bits times a float32 is exact in float64.
_INVERSE_PI, _PIECE, _PIECES = 0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F10E4107F9, 29, 7
_SINE = [(-1) ** k / math.factorial(2 * k + 1) for k in range(7)]
# The factors of x, x³, … of each, which are enough for float32 below _NEAR_ZERO.
_SERIES = {
    "math.sinh": [1 / math.factorial(2 * k + 1) for k in range(5)],
    "math.atanh": [1 / (2 * k + 1) for k in range(12)],
    "math.asinh": [(-1) ** k * math.comb(2 * k, k) / 4**k / (2 * k + 1) for k in range(10)],
}
_NEAR_ZERO = 0.5


def _operator(name: str) -> Callable[..., "_Float"]:
    return lambda x, *others: _Float(create(name, x.type, x, *map(x.like, others)))


def _comparison(how: str) -> Callable[..., ir.Value]:
    return lambda x, y: arith.cmpf(getattr(arith.CmpFPredicate, how), x, x.like(y))


class _Float(ir.Value):
    """A builtin float, or a tensor of them, whose operators emit ops."""

    __add__, __sub__ = _operator("arith.addf"), _operator("arith.subf")
    __mul__, __truediv__ = _operator("arith.mulf"), _operator("arith.divf")
    __abs__, floor = _operator("math.absf"), _operator("math.floor")
    minimum, copysign = _operator("arith.minimumf"), _operator("math.copysign")
    __lt__, __eq__ = _comparison("OLT"), _comparison("OEQ")

    def like(self, number: ir.Value | float) -> "_Float":
        if isinstance(number, ir.Value):
            return _Float(number)
        if not is_tensor(self):
            return _Float(arith.constant(self.type, float(number)))
        element = arith.constant(self.type.element_type, float(number))
        return _Float(create("tensor.splat", self.type, element, *dynamic_sizes(self)))

    def narrowed(self, wanted: ir.Type) -> "_Float":
        return self if self.type == wanted else _Float(arith.truncf(wanted, self))


@workaround(Phase.IREE_KERNELS, "math.atan2 stablehlo.atan2", fault="IREE")
def angle_of_zeros(op: ir.Operation) -> ir.Value:
    """`atan2` divides its operands: two zeros or infinities give NaN, and -0 gives no sign."""
    y, x = map(_Float, op.operands)
    is_vague = arith.andi(x + x == x, abs(y) == abs(x))
    height = arith.select(is_vague, abs(y).minimum(1), abs(y))
    width = arith.select(is_vague, x.like(1).copysign(x), x)
    return _Float(create(op.name, x.type, height, width)).copysign(y)


@workaround(Phase.IREE_KERNELS, "math.sin math.cos math.tan", fault="IREE")
def reduce_angles(op: ir.Operation) -> ir.Value | None:
    """Multiples of π are taken off in float32, which leaves nothing of an angle of 10⁷."""
    if str((x := _Float(op.operands[0])).type) not in _NARROW:
        return None
    turns = _half_turns(_Float(arith.extf(ir.F64Type.get(), x)))
    if op.name == "math.cos":
        return _sine(turns + 0.5).narrowed(x.type)
    result = _sine(turns) if op.name == "math.sin" else _sine(turns) / _sine(turns + 0.5)
    return arith.select(x == 0, x, result.narrowed(x.type))  # the sum loses the sign of a zero


@workaround(Phase.IREE_KERNELS, _SERIES, fault="IREE")
def keep_small_results(op: ir.Operation) -> ir.Value | None:
    """`sinh`, `asinh` and `atanh` are made of `exp` and `log`, which cancel near 0."""
    if str((x := _Float(op.operands[0])).type) not in _NARROW:
        return None
    series = _odd_polynomial(x, _SERIES[op.name])
    return arith.select(abs(x) < _NEAR_ZERO, series, create(op.name, x.type, x))


def _half_turns(x: _Float) -> _Float:
    """x / π, less a multiple of 2. This is Payne and Hanek's method, with every piece used."""
    total = x.like(0)
    for number in range(1, _PIECES + 1):
        piece = _INVERSE_PI >> (_PIECE * (_PIECES - number)) & (2**_PIECE - 1)
        total = total + _within_one(x * math.ldexp(piece, -_PIECE * number))
    return total


def _within_one(x: _Float) -> _Float:
    return x - (x * 0.5 + 0.5).floor() * 2


def _sine(half_turns: _Float) -> _Float:
    x = _within_one(half_turns)
    nearest = abs(x).minimum(x.like(1) - abs(x))  # to a root
    return _odd_polynomial((nearest.copysign(x) * math.pi).narrowed(ir.F32Type.get()), _SINE)


def _odd_polynomial(x: _Float, factors: Sequence[float]) -> _Float:
    square, total = x * x, x.like(factors[-1])
    for factor in reversed(factors[:-1]):
        total = total * square + factor
    return total * x
