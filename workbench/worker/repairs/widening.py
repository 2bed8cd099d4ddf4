"""Repairs, in the torch dialect, that do an op in a wider dtype."""

import re

from torch_mlir import ir

from workbench.common.build import none, producer_of
from workbench.worker.repairs import values
from workbench.worker.repairs.values import dtype_of, retyped, tensor_of, type_of

_MOVES_DATA = re.compile(
    r"torch\.(vtensor\.literal|tensor_static_info_cast|prim\..*|prims\.(collapse|split_dim)|aten\."
    r"(view|reshape|permute|transpose|slice|cat|embedding|gather|index|squeeze|unsqueeze|flip|"
    r"broadcast_to|clone|flatten|unflatten|contiguous|size|_make_per|int_repr).*)|torch_c\..*"
)
_EXTREMES = re.compile(r"torch\.aten\.(a|arg)?(max|min)(\.dim)?")
_ORDERINGS = re.compile(r"torch\.aten\.([lg][te]\.Tensor|m..imum)")
_ON_INTEGERS = re.compile(
    r"torch\.aten\.(abs|max|min|m..imum|(add|r?sub|mul|eq|ne|[lg][te])\.(Tensor|Scalar))"
)
_SUMS_TO_A_DTYPE = re.compile(r"torch\.aten\.(sum|mean)(\.dim(_IntList)?)?")
_OTHER_SUMS = re.compile(r"torch\.aten\.(var_mean.*|_?(adaptive_)?avg_pool\dd)")
_SUMS_OF_PRODUCTS = re.compile(r"torch\.aten\.(mm|bmm|matmul|linear|convolution)")
_IN_STEPS = re.compile(r"torch\.aten\.(sigmoid|[cgs]?elu|leaky_relu|logaddexp2?|round\.decimals)")
_SCALINGS = re.compile(r"torch\.aten\.((mul|div)\.(Tensor|Scalar)(_mode)?|floor_divide(\.Scalar)?)")
_HALVES = ("float16", "bfloat16")


def widen_uint8(op: ir.Operation) -> None:
    """uint8 is often read as int8, so whatever computes on it gets a masked int32 instead."""
    if not op.name.startswith("torch.") or _MOVES_DATA.fullmatch(op.name):
        return
    narrow = [position for position, x in enumerate(op.operands) if dtype_of(x) == "uint8"]
    for position in narrow:
        op.operands[position] = values.masked(values.converted(op.operands[position], "int32"), 255)
    # A cast from a float would saturate at 127, so it goes through int32 too.
    is_cast = op.name == "torch.aten.to.dtype" and dtype_of(op.result) == "uint8"
    if is_cast:
        op.operands[1] = values.dtype_number("int32")
    if narrow or is_cast:
        _widen_results(op, "uint8", "int32")


def narrow_integers(op: ir.Operation) -> None:
    """TOSA computes on 32 bits or more. On linalg some of these crash with fewer."""
    if _ON_INTEGERS.fullmatch(op.name):
        for dtype in sorted({"int8", "int16"} & {*map(dtype_of, op.operands)}):
            _widen(op, dtype, "int32")


def uint8_in_stablehlo(op: ir.Operation) -> None:
    """It keeps them unsigned, but starts their maximum from the least int8.

    A constant of them is signed in a comparison.
    """
    if _EXTREMES.fullmatch(op.name) or _ORDERINGS.fullmatch(op.name):
        widen_uint8(op)
    elif re.match(r"torch\.aten\.(any|all)\b", op.name):  # which would be of the bits
        _widen(op, "uint8", "bool")


def extreme_of_bools(op: ir.Operation) -> None:
    """It starts from the least or the largest number of one signed bit, where true is -1."""
    if _EXTREMES.fullmatch(op.name) and dtype_of(op.operands[0]) == "bool":
        _widen(op, "bool", "int32")


def sum_of_bools(op: ir.Operation) -> None:
    """In one bit, true and true add up to false."""
    if op.name.startswith("torch.aten.add.") and dtype_of(op.result) == "bool":
        _widen(op, "bool", "int32")


def sum_in_float32(op: ir.Operation) -> None:
    """Upstream adds 16-bit floats up in 16 bits, where 2,048 + 1 is 2,048."""
    takes_a_dtype = _SUMS_TO_A_DTYPE.fullmatch(op.name)
    if not (takes_a_dtype or _OTHER_SUMS.fullmatch(op.name)):
        return
    if (dtype := dtype_of(op.results[0])) not in _HALVES or dtype_of(op.operands[0]) == "unknown":
        return
    if takes_a_dtype:
        op.operands[0], op.operands[-1] = tensor_of(op.operands[0], dtype), none()
    _widen(op, dtype, "float32")


def products_in_float32(op: ir.Operation) -> None:
    """On StableHLO it does so in a matrix product and a convolution too."""
    if _SUMS_OF_PRODUCTS.fullmatch(op.name):
        _widen_halves(op)


def steps_in_float32(op: ir.Operation) -> None:
    """Torch rounds these once. Upstream rounds each step to 16 bits, where e¹² is infinite."""
    if _IN_STEPS.fullmatch(op.name):
        _widen_halves(op)


def factor_in_float32(op: ir.Operation) -> None:
    """Torch leaves a single factor or divisor its float32 digits, so `x / 100_000` is not 0."""
    if not _SCALINGS.fullmatch(op.name) or (dtype := dtype_of(op.result)) not in _HALVES:
        return
    x, factor = op.operands[:2]
    if type_of(factor).shape or dtype_of(factor) in (dtype, "unknown") or dtype_of(x) == "unknown":
        return
    op.operands[0] = tensor_of(x, dtype)
    if dtype_of(factor):
        op.operands[1] = tensor_of(factor, "float32")
    _widen(op, dtype, "float32")


def quotient_in_float32(op: ir.Operation) -> None:
    """TOSA multiplies by the reciprocal, which in 16 bits is inexact, or infinite."""
    if op.name.startswith("torch.aten.div."):
        _widen_halves(op)


def _widen_halves(op: ir.Operation) -> None:
    if (dtype := dtype_of(op.result)) in _HALVES:
        _widen(op, dtype, "float32")


def _widen(op: ir.Operation, narrow: str, wide: str) -> None:
    for position, x in enumerate(op.operands):
        if dtype_of(x) == narrow:
            op.operands[position] = values.converted(x, wide)
    _widen_results(op, narrow, wide)


def _widen_results(op: ir.Operation, narrow: str, wide: str) -> None:
    """Their users get them converted back."""
    for result in op.results:
        if dtype_of(result) == narrow:
            result.set_type(retyped(result, wide))
            with ir.InsertionPoint.after(op):
                back = values.converted(result, narrow)
            result.replace_all_uses_except(back, producer_of(back))
