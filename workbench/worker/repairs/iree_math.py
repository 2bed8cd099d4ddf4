"""Functions of float32 for the iree runner, whose own lose large angles and small results."""

import math
from collections.abc import Sequence

from torch_mlir import ir
from torch_mlir.dialects import arith

from workbench.common.build import create, producer_of
from workbench.worker.ir import mlir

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


def reduce_angles(module: ir.Module) -> None:
    """IREE takes multiples of π off in float32, which leaves nothing of an angle of 10⁷."""
    for op in _on_narrow_floats(module, "math.sin", "math.cos", "math.tan"):
        with ir.InsertionPoint(op), op.location:
            turns = _half_turns(arith.extf(ir.F64Type.get(), op.operands[0]))
            if op.name == "math.tan":
                result = arith.divf(_sine(turns), _cosine(turns))
            else:
                result = _sine(turns) if op.name == "math.sin" else _cosine(turns)
            if op.name != "math.cos":  # the sum of the pieces loses the sign of a zero
                is_zero = arith.cmpf(arith.CmpFPredicate.OEQ, op.operands[0], _like(op.result, 0))
                result = arith.select(is_zero, op.operands[0], _narrowed(result, op.result.type))
            op.result.replace_all_uses_with(_narrowed(result, op.result.type))
        op.erase()


def keep_small_results(module: ir.Module) -> None:
    """IREE makes these of `exp` and `log`, which cancel near 0."""
    for op in _on_narrow_floats(module, *_SERIES):
        (x,) = op.operands
        with ir.InsertionPoint.after(op), op.location:
            size = create("math.absf", x.type, x)
            is_small = arith.cmpf(arith.CmpFPredicate.OLT, size, _like(x, _NEAR_ZERO))
            chosen = arith.select(is_small, _odd_polynomial(x, _SERIES[op.name]), op.result)
        op.result.replace_all_uses_except(chosen, producer_of(chosen))


def _on_narrow_floats(module: ir.Module, *names: str) -> list[ir.Operation]:
    """float64 goes to the C library."""
    return [op for op in mlir.walk(module, *names) if str(op.result.type) in ("f32", "f16", "bf16")]


def _half_turns(x: ir.Value) -> ir.Value:
    """x / π, less a multiple of 2. This is Payne and Hanek's method, with every piece used."""
    total = _like(x, 0)
    for number in range(1, _PIECES + 1):
        piece = _INVERSE_PI >> (_PIECE * (_PIECES - number)) & (2**_PIECE - 1)
        term = arith.mulf(x, _like(x, math.ldexp(piece, -_PIECE * number)))
        total = arith.addf(total, _within_one(term))
    return total


def _within_one(x: ir.Value) -> ir.Value:
    pairs = create("math.floor", x.type, arith.addf(arith.mulf(x, _like(x, 0.5)), _like(x, 0.5)))
    return arith.subf(x, arith.addf(pairs, pairs))


def _cosine(half_turns: ir.Value) -> ir.Value:
    return _sine(arith.addf(half_turns, _like(half_turns, 0.5)))


def _sine(half_turns: ir.Value) -> ir.Value:
    x = _within_one(half_turns)
    size = create("math.absf", x.type, x)
    nearest = arith.minimumf(size, arith.subf(_like(x, 1), size))  # to a root
    angle = arith.mulf(create("math.copysign", x.type, nearest, x), _like(x, math.pi))
    return _odd_polynomial(arith.truncf(ir.F32Type.get(), angle), _SINE)


def _odd_polynomial(x: ir.Value, factors: Sequence[float]) -> ir.Value:
    square, total = arith.mulf(x, x), _like(x, factors[-1])
    for factor in reversed(factors[:-1]):
        total = arith.addf(arith.mulf(total, square), _like(x, factor))
    return arith.mulf(total, x)


def _like(x: ir.Value, number: float) -> ir.Value:
    return arith.constant(x.type, float(number))


def _narrowed(x: ir.Value, wanted: ir.Type) -> ir.Value:
    return x if x.type == wanted else arith.truncf(wanted, x)
