"""Workarounds, in the torch dialect, for elementwise maxima, minima and clamps."""

import math

from torch_mlir import ir

from workbench.support.common.build import create, integer, real
from workbench.worker.ir.expressions import Tensor, aten
from workbench.worker.ir.values import FLOATS, constant_of, dtype_of, tensor_of
from workbench.worker.workarounds.declaring import Phase, workaround


@workaround(Phase.REWRITING, "aten.maximum aten.minimum aten.clamp", on="linalg", reported=True)
def keep_nan(op: ir.Operation) -> ir.Value | None:
    """`maximum`, `minimum` and `clamp` drop a NaN in their first operand."""
    if dtype_of(op.operands[0]) not in FLOATS:
        return None
    first = Tensor(tensor_of(op.operands[0], dtype_of(op.result)))
    extreme = create(op.name, op.result.type, *op.operands)
    return create("torch.aten.where.self", op.result.type, first != first, first, extreme)


@workaround(Phase.REWRITING, "aten.clamp aten.relu", on="tosa", reported=True)
def keep_infinity(op: ir.Operation) -> ir.Value | None:
    """A bound that is not given becomes the largest float, so `relu` makes infinity finite."""
    if dtype_of(op.result) not in FLOATS:
        return None
    if op.name == "torch.aten.relu":
        return create("torch.aten.clamp", op.result.type, op.operands[0], real(0.0), real(math.inf))
    for position, bound in ((1, -math.inf), (2, math.inf)):
        if str(op.operands[position].type) == "!torch.none":
            op.operands[position] = real(bound)
    low, high = map(constant_of, op.operands[1:])
    if None not in (low, high) and low > high:  # type: ignore[operator]
        op.operands[1] = op.operands[2]  # the upper bound wins, where TOSA would be invalid
    return None


@workaround(Phase.REWRITING, "aten.relu aten.clamp", on="tosa", fault="TOSA")
def clamp_of_integers(op: ir.Operation) -> ir.Value | None:
    """`tosa.clamp` takes no integers of 32 bits or more."""
    if (dtype := dtype_of(op.result)) not in ("int32", "int64"):
        return None
    x, *bounds = op.operands
    for name, bound in zip(["maximum", "minimum"], bounds or [integer(0)], strict=False):
        x = x if str(bound.type) == "!torch.none" else aten(name, x, tensor_of(bound, dtype))
    return x
