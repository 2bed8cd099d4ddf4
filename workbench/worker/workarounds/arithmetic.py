"""Workarounds, in the torch dialect, for arithmetic."""

import math

from torch_mlir import ir

from workbench.support.common import primitives
from workbench.support.common.build import create, integer
from workbench.support.common.signature import ValueType
from workbench.worker.ir import mlir, series, values
from workbench.worker.ir.expressions import Tensor, where
from workbench.worker.ir.values import constant_of, dtype_of, tensor_of, type_of
from workbench.worker.workarounds.declaring import Phase, workaround

ADDITIONS = [f"aten.{op}.{form}" for op in ("add", "sub", "rsub") for form in ("Tensor", "Scalar")]


@workaround(Phase.TORCH, primitives.SHIFTS, reported=True)
def shift_past_the_width(op: ir.Operation) -> ir.Value | None:
    """A shift by the width or more, or by a negative count, is undefined. Torch shifts all out."""
    if dtype_of(op.result) not in ("int32", "int64") or mlir.is_left_to_upstream(op):
        return None
    (x, count), bits = map(Tensor, op.operands), int(dtype_of(op.result)[3:])
    if values.same_everywhere(count) in range(bits):
        return None
    is_out = (count < 0) | (count >= bits)
    shifted = create(op.name, op.result.type, x, where(is_out, bits - 1, count))
    return shifted if "right" in op.name else where(is_out, 0, shifted)


@workaround(Phase.REWRITING, primitives.SHIFTS, on="stablehlo")
def broadcast_shift(op: ir.Operation) -> None:
    """A shift crashes if its first operand must broadcast."""
    x, shape = op.operands[0], type_of(op.result).shape
    if type_of(x).shape != shape and None not in shape:
        sizes = create("torch.prim.ListConstruct", "!torch.list<int>", *map(integer, shape))  # type: ignore[arg-type]
        op.operands[0] = create("torch.aten.broadcast_to", op.result.type, x, sizes)


@workaround(Phase.REWRITING, "aten.to.dtype", on="tosa", fault="TOSA")
def float_to_int64(op: ir.Operation) -> ir.Value | None:
    """TOSA has no cast from a float to int64. Each of three pieces fits an int32."""
    if dtype_of(op.result) != "int64" or dtype_of(op.operands[0]) not in (
        *values.HALVES,
        "float32",
    ):
        return None
    rest, pieces = Tensor(tensor_of(op.operands[0], "float32")), []
    for unit in (2**40, 2**20, 1):
        piece = tensor_of(rest * (1 / unit), "int32")
        rest = rest - Tensor(tensor_of(piece, "float32")) * unit
        pieces.append(Tensor(tensor_of(piece, "int64")) * unit)
    return pieces[0] + pieces[1] + pieces[2]


@workaround(Phase.CONVERTING, "aten.gelu", on="stablehlo", reported=True)
def tail_of_gelu(op: ir.Operation) -> ir.Value | None:
    """`1 + erf(x)` cancels below 0, where this target's `erf` is a few roundings off."""
    if constant_of(op.operands[1]) != "none" or dtype_of(op.result) != "float32":
        return None
    x, wanted = Tensor(op.operands[0]), values.builtin_type(op.result)
    share = create("chlo.erfc", wanted, values.to_builtin(x * -math.sqrt(0.5)))
    return x * 0.5 * values.as_result(op, share)


@workaround(Phase.REWRITING, "aten.neg", on="linalg tosa", reported=True)
def negate_integer(op: ir.Operation) -> ir.Value | None:
    """An integer `neg` goes through a float on linalg. On TOSA it saturates, or fails on int64."""
    if dtype_of(op.result) not in ("int32", "int64"):
        return None
    return create("torch.aten.mul.Scalar", op.result.type, op.operands[0], integer(-1))


@workaround(Phase.CONVERTING, "aten.reciprocal", on="linalg")
def reciprocal_of_zero(op: ir.Operation) -> ir.Value | None:
    """`1 / 0` stops the program, where torch gives infinity."""
    if "float" not in dtype_of(op.result):
        return None
    one = values.literal(1.0, dtype_of(op.result))
    return create("torch.aten.div.Tensor", op.result.type, one, op.operands[0])


@workaround(Phase.CONVERTING, series.WHOLE, on="tosa", reported=True)
def series_near_zero(op: ir.Operation) -> ir.Value | None:
    """`log1p` and `expm1` become `log(1 + x)` and `exp(x) - 1`, which lose all of a small `x`."""
    if dtype_of(op.operands[0]) not in ("float16", "bfloat16", "float32"):
        return None
    x = Tensor(tensor_of(op.operands[0], "float32"))
    return tensor_of(series.near_zero(mlir.op_name(op), x, 1 / 4), dtype_of(op.result))


@workaround(Phase.CONVERTING, ADDITIONS, on="tosa", reported=True)
def add_int64_in_tosa(op: ir.Operation) -> ir.Value | None:
    """int64 is added and subtracted in 32 bits."""
    if dtype_of(op.result) != "int64":
        return None
    a, b, alpha = op.operands
    a, b = (_int64_of_rank(x, len(type_of(op.result).shape)) for x in (a, b))
    if "rsub" in op.name:
        a, b = b, a
    if constant_of(alpha) != 1:
        b = create("torch.aten.mul.Scalar", b.type, b, alpha)
    name = "tosa.add" if "add" in op.name else "tosa.sub"
    exact = create(name, values.builtin_type(op.result), *map(values.to_builtin, (a, b)))
    return values.as_result(op, exact)


def _int64_of_rank(x: ir.Value, rank: int) -> ir.Value:
    x = tensor_of(x, "int64")
    while len(shape := type_of(x).shape) < rank:
        x = create("torch.aten.unsqueeze", ValueType((1, *shape), "int64").mlir, x, integer(0))
    return x
