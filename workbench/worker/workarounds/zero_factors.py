"""The workarounds for TOSA's folder, which takes 0 × x and 0 / x to be 0 whatever x is."""

import math

from torch_mlir import ir

from workbench.support.common.build import create, producer_of
from workbench.worker.ir import values
from workbench.worker.ir.values import FLOATS, dtype_of, tensor_of
from workbench.worker.workarounds.declaring import Phase, workaround

_PRODUCTS = "aten.mul.Tensor aten.mul.Scalar aten.div.Tensor aten.div.Scalar"
_HIDES = "workbench.factor"
_DEEPEST = 6  # ops between a constant and a product


@workaround(Phase.CONVERTING, _PRODUCTS, on="tosa", fault="MLIR")
def hide_factors(op: ir.Operation) -> ir.Value | None:
    """A product with 0 is folded to 0. So each factor that may become 0 is hidden."""
    (a, b), dtype = op.operands, dtype_of(op.result)
    if dtype not in FLOATS:
        return None
    a = op.operands[0] = _hidden(a, dtype) if _may_be_zero(a) else a
    if "div" in op.name or not _may_be_zero(b):
        return None
    return create("torch.aten.mul.Tensor", op.result.type, a, _hidden(b, dtype))


def _may_be_zero(x: ir.Value) -> bool:
    return _may_fold(x) if (number := values.same_everywhere(x)) is None else number == 0


def _may_fold(x: ir.Value, depth: int = _DEEPEST) -> bool:
    """An integer may even if it is made from an argument, as `x - x` is."""
    if not (maker := producer_of(x)) or not depth:
        return False
    is_whole = "vtensor" in str(x.type) and dtype_of(x) not in FLOATS
    return is_whole or all(_may_fold(operand, depth - 1) for operand in maker.operands)


def _hidden(x: ir.Value, dtype: str) -> ir.Value:
    x = tensor_of(x, dtype)
    stand_in = values.opaque([values.builtin_type(x)], [values.to_builtin(x)])
    stand_in.attributes[_HIDES] = ir.UnitAttr.get()
    return create("torch_c.from_builtin_tensor", x.type, stand_in.result)


@workaround(Phase.LOWERED, "tosa.custom", on="tosa", fault="MLIR")
def show_factors(op: ir.Operation) -> ir.Value | None:
    """Once all that can be folded has been, the hidden factors come back."""
    return op.operands[0] if _HIDES in op.attributes else None


@workaround(Phase.LOWERED, "tosa.mul", on="tosa", fault="MLIR", reported=True)
def product_with_zero(op: ir.Operation) -> ir.Value | None:
    """`x * 0` is folded to 0, though for a NaN or an infinity it is NaN, as `(x - x) * x` is."""
    *factors, shift = op.operands
    x, zero = sorted(factors, key=lambda factor: _float_in(factor) == 0)
    if (number := _float_in(zero)) != 0 or _float_in(x) == 0:
        return None
    kind, sign = op.result.type, ir.FloatAttr.get(x.type.element_type, math.copysign(1, number))
    signs = create("tosa.const", zero.type, values=ir.DenseElementsAttr.get_splat(zero.type, sign))
    signed = create("tosa.mul", kind, x, signs, shift)
    return create("tosa.mul", kind, create("tosa.sub", x.type, x, x), signed, shift)


def _float_in(x: ir.Value) -> float:
    """NaN, unless it is a constant of one float."""
    while (maker := producer_of(x)) and maker.name == "tosa.reshape":
        x = maker.operands[0]
    held = maker.attributes["values"] if maker and maker.name == "tosa.const" else None
    is_splat = isinstance(held, ir.DenseFPElementsAttr) and held.is_splat
    return held.get_splat_value().value if is_splat else math.nan  # type: ignore[union-attr]
