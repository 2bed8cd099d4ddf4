"""Workarounds, in the torch dialect, for comparisons."""

import ctypes

import numpy as np
from torch_mlir import ir

from workbench.support.common.build import create, integer
from workbench.worker.ir import values
from workbench.worker.ir.values import constant_of, dtype_of, retyped, tensor_of
from workbench.worker.workarounds.declaring import Phase, workaround

_COMPARISONS = "aten.eq.Scalar aten.ne.Scalar aten.[lg][te].Scalar"


@workaround(Phase.FOLDING, "aten.eq.Tensor")
def equal_to_itself(op: ir.Operation) -> ir.Value | None:
    """`x == x` is folded to true, NaN or not. Two tensors of one type may prove to be one."""
    if "float" not in dtype_of(op.operands[0]) or op.operands[0].type != op.operands[1].type:
        return None
    differ = create("torch.aten.ne.Tensor", op.result.type, *op.operands)
    return create("torch.aten.logical_not", op.result.type, differ)


@workaround(Phase.REWRITING, "aten.ne.Scalar", on="linalg stablehlo", fault="IREE")
def zero_by_bits(op: ir.Operation) -> ir.Value | None:
    """A float comparison takes a subnormal for zero, so `x != 0` must read the bits."""
    x = op.operands[0]
    dtype = {"bfloat16": "int16", "float32": "int32", "float64": "int64"}.get(dtype_of(x))
    if dtype is None or constant_of(op.operands[1]) != 0:
        return None
    bits = create("torch.aten.view.dtype", retyped(x, dtype), x, values.dtype_number(dtype))
    # LLVM turns a plain test of all but the sign bit back into a float comparison. So compare the
    # middle bits with minus the lowest: they are equal only if both are 0.
    middle, lowest = values.masked(bits, np.iinfo(dtype).max - 1), values.masked(bits, 1)
    negated = create("torch.aten.mul.Scalar", bits.type, lowest, integer(-1))
    return create("torch.aten.ne.Tensor", op.result.type, middle, negated)


@workaround(Phase.REWRITING, _COMPARISONS, reported=True)
def compare_narrow(op: ir.Operation) -> ir.Value | None:
    """A 16-bit float is compared with a Python number in the number's type, and not its own."""
    return _compare_in_own_dtype(op, ("float16", "bfloat16"))


@workaround(Phase.DTYPES, _COMPARISONS, reported=True)
def compare_in_float32(op: ir.Operation) -> ir.Value | None:
    """A float32 is compared with a Python float in float64, so `tensor(0.1) == 0.1` is false."""
    x, other = op.operands
    if dtype_of(x) != "float32" or str(other.type) != "!torch.float":
        return None
    number = constant_of(other)
    if isinstance(number, float) and (number != number or ctypes.c_float(number).value == number):
        return None
    return create(
        op.name.replace("Scalar", "Tensor"), op.result.type, x, tensor_of(other, "float32")
    )


@workaround(Phase.CONVERTING, _COMPARISONS, on="tosa")
def compare_without_64_bits(op: ir.Operation) -> ir.Value | None:
    """Comparing in the number's width needs an extension, or for float64 is invalid."""
    return _compare_in_own_dtype(op, ("bool", "int32", "float32"))


def _compare_in_own_dtype(op: ir.Operation, dtypes: tuple[str, ...]) -> ir.Value | None:
    if (dtype := dtype_of(op.operands[0])) not in dtypes:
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
    return create(op.name.replace("Scalar", "Tensor"), op.result.type, x, other)
