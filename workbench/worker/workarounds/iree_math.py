"""Workarounds for IREE's math functions, which lose large angles or small results."""

import math
import re
from collections.abc import Callable
from ctypes import c_int32
from itertools import pairwise
from typing import Any

from torch_mlir import ir
from torch_mlir.dialects import arith, func
from torch_mlir.passmanager import PassManager

from workbench.support.common.build import create, producer_of
from workbench.worker.ir import mlir, series
from workbench.worker.ir.expressions import aten, has_minus, narrowed, where, wide_operands
from workbench.worker.ir.values import FLOATS, dtype_of
from workbench.worker.workarounds.declaring import Phase, workaround

_NARROW = ("f32", "f16", "bf16")  # float64 goes to the C library
# 24 zeros, and then the first 200 bits of 1 / π.
_INVERSE_PI = 0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F10E4107F9 >> 3
_NEAR_ZERO = {"float32": 1 / 2, "float64": 1 / 16}  # below which the series have enough terms
_ERF_TERMS = 105


def _operator(name: str) -> Callable[..., Any]:
    return lambda x, *others: type(x)(create(name, x.type, x, *map(x.like, others)))


def _comparison(kind: str, how: str) -> Callable[..., ir.Value]:
    predicate = getattr(getattr(arith, f"Cmp{kind.upper()}Predicate"), how)
    return lambda x, y: getattr(arith, f"cmp{kind}")(predicate, x, x.like(y))


class _Float(ir.Value):
    """A builtin float, whose operators emit ops."""

    __add__, __sub__ = _operator("arith.addf"), _operator("arith.subf")
    __mul__, __truediv__ = _operator("arith.mulf"), _operator("arith.divf")
    __abs__, sin, __lt__ = _operator("math.absf"), _operator("math.sin"), _comparison("f", "OLT")

    def like(self, number: ir.Value | float) -> "_Float":
        is_value = isinstance(number, ir.Value)
        return _Float(number if is_value else arith.constant(self.type, float(number)))


class _Word(ir.Value):
    """An unsigned i32. `--iree-input-demote-i64-to-i32` would cut a wider one."""

    __add__, __sub__, __mul__ = map(_operator, ["arith.addi", "arith.subi", "arith.muli"])
    __and__, __or__, __xor__ = map(_operator, ["arith.andi", "arith.ori", "arith.xori"])
    __lshift__, __rshift__ = _operator("arith.shli"), _operator("arith.shrui")
    __lt__ = _comparison("i", "ult")

    def like(self, number: ir.Value | int) -> "_Word":
        is_value = isinstance(number, ir.Value)
        return _Word(number if is_value else arith.constant(self.type, c_int32(number).value))

    def high_word(self, other: "_Word") -> "_Word":
        """Of the product. IREE has no `mului_extended` of a vector of rank 2."""
        (a, b), (c, d) = ((x >> 16, x & 0xFFFF) for x in (self, other))
        middle = a * d + (b * d >> 16)
        return a * c + (middle >> 16) + ((middle & 0xFFFF) + b * c >> 16)

    def as_float(self) -> _Float:
        return _Float(arith.uitofp(ir.F32Type.get(), self))


@workaround(Phase.TORCH, "aten.atan2", on="linalg stablehlo", fault="IREE")
def angle_of_zeros(op: ir.Operation) -> ir.Value | None:
    """`atan2` divides its operands: two zeros or infinities give NaN, and -0 gives no sign."""
    if dtype_of(op.result) not in FLOATS:
        return None
    y, x = wide_operands(op)
    is_vague = (x + x == x) & (abs(y) == abs(x))
    height = where(is_vague, aten("minimum", abs(y), 1), abs(y))
    is_left = is_vague & has_minus(x)
    angle = aten("atan2", height, where(is_left, -1, where(is_vague, 1, x)))
    return narrowed(op, where(has_minus(y), -angle, angle))


@workaround(Phase.LOWERED, "stablehlo.convert", on="stablehlo", fault="IREE")
def convert_numbers_now(op: ir.Operation) -> ir.Value | None:
    """Each Python number is a cast of a constant. IREE hoists those, and takes several for one."""
    maker, wanted = producer_of(op.operands[0]), op.result.type
    if not (maker and re.search(r"[x<][if]64>", str(op.operands[0].type))):
        return None
    held: Any = maker.attributes.get("value")
    if not (getattr(held, "is_splat", False) and isinstance(wanted.element_type, ir.FloatType)):
        return None
    number = ir.FloatAttr.get(wanted.element_type, float(held.get_splat_value().value))
    splat = ir.DenseElementsAttr.get_splat(wanted, number)
    constant = create("stablehlo.constant", wanted, value=splat)
    op.operands[0] = constant
    if not mlir.is_used(maker.result):
        maker.erase()
    return constant


@workaround(Phase.IREE_KERNELS, "math.sin math.cos math.tan", on="linalg", fault="IREE")
def reduce_angles(op: ir.Operation) -> ir.Value | None:
    """Multiples of π are taken off in float32, which leaves nothing of an angle of 10⁷."""
    x, wide, name = op.operands[0], ir.F32Type.get(), op.name.removeprefix("math.")
    if str(x.type) not in _NARROW or op.parent.name == "func.func":
        return None
    module = op
    while module.parent:
        module = module.parent
    if (symbol := f"accurate_{name}") not in ir.SymbolTable(module):
        with ir.InsertionPoint(module.regions[0].blocks[0]):
            helper = func.FuncOp(symbol, ([wide], [wide]), visibility="private")
        with ir.InsertionPoint(helper.add_entry_block()):
            angle = _Float(helper.arguments[0])
            value = _sine(angle, is_cosine=name == "cos")
            func.return_([value / _sine(angle, is_cosine=True) if name == "tan" else value])
        PassManager.parse("func.func(cse)").run(helper.operation)
    result = func.call([wide], symbol, [x if x.type == wide else arith.extf(wide, x)])
    return result if x.type == wide else arith.truncf(x.type, result)


@workaround(Phase.REWRITING, series.ODD | series.WHOLE, on="linalg stablehlo", fault="IREE")
def keep_small_results(op: ir.Operation) -> ir.Value | None:
    """`sinh`, `asinh`, `atanh`, and in float64 `expm1` and `log1p`, cancel near 0."""
    if dtype_of(op.result) not in (FLOATS if mlir.op_name(op) in series.ODD else ["float64"]):
        return None
    (x,) = wide_operands(op)
    return narrowed(op, series.near_zero(mlir.op_name(op), x, _NEAR_ZERO[dtype_of(x)]))


@workaround(Phase.IREE_KERNELS, "math.erf", fault="IREE")
def erf_of_float64(op: ir.Operation) -> ir.Value | None:
    """There is none. This series has only positive terms, and from 6 on the result is 1."""
    if str((given := _Float(op.operands[0])).type) != "f64":
        return None
    x = _Float(arith.minimumf(arith.maximumf(given, given.like(-6)), given.like(6)))
    twice, total = x * x * 2, x.like(1)
    for k in range(_ERF_TERMS, 0, -1):
        total = total * twice * (1 / (2 * k + 1)) + 1
    result = total * x * create("math.exp", x.type, twice * -0.5) * (2 / math.sqrt(math.pi))
    return arith.select(
        x.like(5.95) < abs(x), create("math.copysign", x.type, x.like(1), x), result
    )


def _half_turns(bits: _Word) -> tuple[_Word, _Word]:
    """|x| / π for a float32 of 1 or more, with one bit before the point and 63 after it.

    This is Payne and Hanek's method: the exponent picks the 96 bits of 1 / π that matter.
    """
    exponent, mantissa = (bits >> 23 & 255) - 127, bits & 2**23 - 1 | 2**23
    table = [bits.like(_INVERSE_PI >> 32 * n & 2**32 - 1) for n in reversed(range(7))]
    for step in (2, 1):
        stays = exponent & 32 * step < 1
        table = [
            _Word(arith.select(stays, *pair)) for pair in zip(table, table[step:], strict=False)
        ]
    shift = exponent & 31
    first, second, third = (a << shift | b >> 1 >> (shift ^ 31) for a, b in pairwise(table))
    low = mantissa * second
    total = low + mantissa.high_word(third)
    carry = arith.extui(bits.type, total < low)
    return mantissa * first + mantissa.high_word(second) + carry, total


def _sine(x: _Float, is_cosine: bool) -> _Float:
    """By IREE's sine of the distance to the nearest root, which is accurate up to π / 2."""
    bits = _Word(arith.bitcast(ir.IntegerType.get_signless(32), x))
    high, low = _half_turns(bits)
    high = high + 2**30 if is_cosine else high
    backwards = bits.like(0) - (high >> 30 & 1)
    upper, lower = (high ^ backwards) & 2**30 - 1, low ^ backwards
    far = (upper.as_float() + lower.as_float() * 2**-32) * (math.pi * 2**-31)
    near = x.like(math.pi / 2) - abs(x) if is_cosine else abs(x)
    is_near = abs(x) < 1
    size = _Float(arith.select(is_near, near, far + (x - x))).sin()  # NaN, if x is not finite
    sign = _Word(arith.select(is_near, bits.like(0), high))
    sign = (sign if is_cosine else sign ^ bits) & 2**31
    return _Float(arith.bitcast(x.type, sign | arith.bitcast(bits.type, abs(size))))
