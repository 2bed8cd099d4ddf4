"""Repairs, in the torch dialect, of elementwise ops whose operands differ in dtype."""

import re

import numpy as np
from torch_mlir import ir

from workbench.common.build import integer, real
from workbench.worker.repairs.values import constant_of, dtype_of, tensor_of, type_of

_ARITHMETIC = re.compile(
    r"torch\.aten\.(add|r?sub|mul|div|floor_divide|remainder|fmod|addcmul|addcdiv|clamp|m..imum"
    r"|bitwise_(and|x?or))\b"
)
_OF_TWO_TENSORS = re.compile(r"torch\.aten\.(eq|ne|lt|le|gt|ge)\.Tensor")
_NARROW = {"bool", "uint8", "int8", "int16"}
_WHOLE = {*_NARROW, "int32", "int64"}


def negative_number(op: ir.Operation) -> None:
    """Upstream folds -1 as 2⁶⁴ - 1 beside floats, yet keeps it beside a uint8, where it is 255."""
    dtype = dtype_of(op.results[0]) if _ARITHMETIC.match(op.name) else ""
    for position, operand in enumerate(op.operands if dtype else ()):
        if not isinstance(number := constant_of(operand), int):
            continue
        if "float" in dtype and number < 0:
            op.operands[position] = real(number)
        elif dtype == "uint8" and not 0 <= number < 256:
            op.operands[position] = integer(number % 256)


def narrow_with_wide(op: ir.Operation) -> None:
    """Upstream extends true to -1, and does not narrow a tensor of rank 0 to the other's dtype."""
    is_comparison = _OF_TWO_TENSORS.fullmatch(op.name)
    if not (is_comparison or _ARITHMETIC.match(op.name)):
        return
    tensors = {n: x for n, x in enumerate(op.operands) if dtype_of(x) in _WHOLE}
    dtypes = {dtype_of(x) for x in tensors.values()}
    compares_bools = is_comparison and len(tensors) == 2 and dtypes == {"bool"}
    if not (compares_bools or (len(dtypes) > 1 and dtypes & _NARROW)):
        return
    dtype = _promoted(*tensors.values()) if is_comparison else dtype_of(op.result)
    for position, x in tensors.items() if dtype in _WHOLE else ():
        op.operands[position] = tensor_of(x, dtype)


def _promoted(*given: ir.Value) -> str:
    numbers = [x for x in given if dtype_of(x) != "bool"]
    deciding = [x for x in numbers if type_of(x).shape] or numbers
    return np.result_type(*map(dtype_of, deciding)).name if numbers else "int32"


def divide_by_a_fraction(op: ir.Operation) -> None:
    """On TOSA the divisor takes the dtype of a tensor of integers, so `x / 1.5` is `x / 1`."""
    if op.name.startswith("torch.aten.div.Scalar") and dtype_of(x := op.operands[0]) in _WHOLE:
        op.operands[0] = tensor_of(x, dtype_of(op.result))
