"""Repairs, in the torch dialect, of comparisons."""

import ctypes
import re

import numpy as np
from torch_mlir import ir

from workbench.common.build import create, integer
from workbench.worker.repairs import values
from workbench.worker.repairs.values import constant_of, dtype_of, retyped, tensor_of

_COMPARISONS = re.compile(r"torch\.aten\.(eq|ne|lt|le|gt|ge)\.Scalar")


def equal_to_itself(op: ir.Operation) -> ir.Value | None:
    """Upstream folds `x == x` to true, NaN or not. Two tensors of one type may prove to be one."""
    if op.name != "torch.aten.eq.Tensor" or "float" not in dtype_of(op.operands[0]):
        return None
    if op.operands[0].type != op.operands[1].type:
        return None
    differ = create("torch.aten.ne.Tensor", op.result.type, *op.operands)
    return create("torch.aten.logical_not", op.result.type, differ)


def zero_by_bits(op: ir.Operation) -> ir.Value | None:
    """IREE takes a subnormal for zero in a float comparison, so `x != 0` reads the bits."""
    if op.name != "torch.aten.ne.Scalar" or constant_of(op.operands[1]) != 0:
        return None
    x = op.operands[0]
    dtype = {"bfloat16": "int16", "float32": "int32", "float64": "int64"}.get(dtype_of(x))
    if dtype is None:
        return None
    bits = create("torch.aten.view.dtype", retyped(x, dtype), x, values.dtype_number(dtype))
    # LLVM turns a plain test of all but the sign bit back into a float comparison. So compare the
    # middle bits with minus the lowest: they are equal only if both are 0.
    middle, lowest = values.masked(bits, np.iinfo(dtype).max - 1), values.masked(bits, 1)
    negated = create("torch.aten.mul.Scalar", bits.type, lowest, integer(-1))
    return create("torch.aten.ne.Tensor", op.result.type, middle, negated)


def compare_narrow(op: ir.Operation) -> ir.Value | None:
    """torch converts a Python number to the tensor's dtype; upstream converts the tensor."""
    return _compare_in_own_dtype(op, ("float16", "bfloat16"))


def compare_without_64_bits(op: ir.Operation) -> ir.Value | None:
    """On TOSA, comparing in the number's width needs an extension, or for f64 is invalid."""
    return _compare_in_own_dtype(op, ("bool", "int32", "float32"))


def _compare_in_own_dtype(op: ir.Operation, dtypes: tuple[str, ...]) -> ir.Value | None:
    match = _COMPARISONS.fullmatch(op.name)
    if not match or (dtype := dtype_of(op.operands[0])) not in dtypes:
        return None
    number = constant_of(op.operands[1])
    if "float" in dtype and number is not None:
        single = ctypes.c_float(number).value  # type: ignore[arg-type]  # torch rounds twice
        other = values.literal(single, dtype)
    elif isinstance(number, int) and -(2**31) <= number < 2**31:
        dtype, other = "int32", values.literal(number, "int32")
    else:
        return None
    x = tensor_of(op.operands[0], dtype)
    return create(f"torch.aten.{match[1]}.Tensor", op.result.type, x, other)
