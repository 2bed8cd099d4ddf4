"""Workarounds made in the TOSA that upstream produces."""

import math

import numpy as np
from torch_mlir import ir

from workbench.support.common.build import create, producer_of
from workbench.worker.workarounds.declaring import Phase, workaround
from workbench.worker.workarounds.shapes import LATE_VALUES

# Pairs that TOSA cannot cast between, and a type on the way that loses nothing.
_DETOURS = {
    **{(small, "i64"): "i32" for small in ("i8", "i16")},
    **{("i64", small): "i32" for small in ("i8", "i16")},
    **{("i1", half): "i32" for half in ("f16", "bf16")},
    ("f16", "bf16"): "f32",
    ("bf16", "f16"): "f32",
}


@workaround(Phase.LOWERED, "tosa.cast", on="tosa")
def narrow_constant(op: ir.Operation) -> ir.Value | None:
    """An int32 `arange` is an int64 constant and a cast, which would need the int64 extension."""
    if (_element(op.operands[0]), _element(op.result)) != ("i64", "i32"):
        return None
    constant = producer_of(op.operands[0])
    values = constant.attributes["values"] if constant and constant.name == "tosa.const" else None
    if not isinstance(values, ir.DenseIntElementsAttr):
        return None
    narrow = np.array(values).astype(np.int32, order="C")
    return create("tosa.const", op.result.type, values=ir.DenseElementsAttr.get(narrow))


@workaround(Phase.LOWERED, "tosa.custom", on="tosa")
def late_constant(op: ir.Operation) -> ir.Value | None:
    """Empty and uint8 constants cannot pass the pipeline, so a stand-in held their place."""
    if LATE_VALUES not in op.attributes:
        return None
    values = op.attributes[LATE_VALUES]
    if 0 in values.type.shape:  # the backend contract admits this one op from outside TOSA
        return create("arith.constant", values.type, value=values)
    return create("tosa.const", values.type, values=values)


@workaround(Phase.LOWERED, "tosa.cast", on="tosa")
def cast_by_detour(op: ir.Operation) -> None:
    """Casts are made between types that TOSA cannot cast between directly."""
    if detour := _DETOURS.get((_element(op.operands[0]), _element(op.result))):
        op.operands[0] = _cast(op.operands[0], detour)


@workaround(Phase.LOWERED, "tosa.cast", on="tosa")
def int64_to_float(op: ir.Operation) -> ir.Value | None:
    """TOSA has no cast from int64 to a float. The low half is signed here, so nothing cancels."""
    if _element(op.operands[0]) != "i64" or "f" not in _element(op.result):
        return None

    def shifted(x: ir.Value, by: int) -> ir.Value:
        rounds = ir.BoolAttr.get(False)
        bits = create("tosa.arithmetic_right_shift", x.type, x, _splat(by, x), round=rounds)
        return _cast(_cast(bits, "i32"), "f32")

    low = _cast(op.operands[0], "i32")
    rest = _cast(low, "f32")
    high = create("tosa.sub", rest.type, shifted(op.operands[0], 32), shifted(low, 31))
    no_shift = ir.Attribute.parse("dense<0> : tensor<1xi8>")
    factors = _splat(2.0**32, rest), create("tosa.const", no_shift.type, values=no_shift)
    total = create("tosa.add", rest.type, create("tosa.mul", rest.type, high, *factors), rest)
    return _cast(total, _element(op.result))


@workaround(Phase.LOWERED, "tosa.gather", on="tosa")
def gather_int64(op: ir.Operation) -> None:
    """A gather's indices are always narrowed to int32, but int64 data needs int64 indices."""
    if _element(op.result) == "i64" != _element(op.operands[1]):
        op.operands[1] = _cast(op.operands[1], "i64")


def _cast(value: ir.Value, element: str) -> ir.Value:
    wanted = ir.RankedTensorType.get(value.type.shape, ir.Type.parse(element))
    return value if wanted == value.type else create("tosa.cast", wanted, value)


def _element(value: ir.Value) -> str:
    return str(value.type.element_type)


@workaround(
    Phase.LOWERED, "tosa.reduce_max tosa.reduce_min tosa.max_pool2d", on="tosa", fault="MLIR"
)
def extreme_of_infinities(op: ir.Operation) -> ir.Value | None:
    """A maximum starts from the least finite float, so that of -∞ alone is finite."""
    x, result = op.operands[0], op.result.type
    if "f" not in _element(x):
        return None
    attributes = {name: op.attributes[name] for name in op.attributes}
    start, mark = (math.inf, 1.0) if "min" in op.name else (-math.inf, -1.0)
    marks = _where_equal(x, start, _splat(mark, x), _splat(0.0, x))
    plain, marked = (create(op.name, result, each, **attributes) for each in (x, marks))
    return _where_equal(marked, mark, _splat(start, x), plain)


@workaround(Phase.LOWERED, "tosa.pow", on="tosa", fault="TOSA")
def power_inside_its_domain(op: ir.Operation) -> ir.Value | None:
    """`tosa.pow` is undefined unless its base is positive and both operands are finite."""
    (x, y), result = op.operands, op.result.type
    bools, one = (
        ir.RankedTensorType.get(result.shape, ir.IntegerType.get_signless(1)),
        _splat(1.0, x),
    )
    no_shift = ir.Attribute.parse("dense<0> : tensor<1xi8>")
    factors = create("tosa.log", x.type, x), y, create("tosa.const", no_shift.type, values=no_shift)
    logarithm = create("tosa.mul", result, *factors)
    size = create("tosa.abs", result, logarithm)
    is_inside = create("tosa.greater", bools, _splat(math.inf, x), size)
    power = create(
        "tosa.pow", result, *(create("tosa.select", result, is_inside, z, one) for z in (x, y))
    )
    outside = _where_equal(y, 0.0, one, create("tosa.exp", result, logarithm))
    return create("tosa.select", result, is_inside, power, outside)


def _where_equal(x: ir.Value, number: float, then: ir.Value, otherwise: ir.Value) -> ir.Value:
    bools = ir.RankedTensorType.get(x.type.shape, ir.IntegerType.get_signless(1))
    is_equal = create("tosa.equal", bools, x, _splat(number, x))
    shape = np.broadcast_shapes(x.type.shape, otherwise.type.shape)
    result = ir.RankedTensorType.get(shape, otherwise.type.element_type)
    return create("tosa.select", result, is_equal, then, otherwise)


def _splat(number: float, like: ir.Value) -> ir.Value:
    shape = ir.RankedTensorType.get([1] * like.type.rank, element := like.type.element_type)
    kind = ir.FloatAttr if isinstance(element, ir.FloatType) else ir.IntegerAttr
    values = ir.DenseElementsAttr.get_splat(shape, kind.get(element, number))
    return create("tosa.const", shape, values=values)
