"""Repairs, in the torch dialect, of elementwise maxima, minima and clamps."""

import math

from torch_mlir import ir

from workbench.common.build import create, real
from workbench.worker.repairs.values import FLOATS, dtype_of, elementwise, tensor_of

_EXTREMES = ("torch.aten.maximum", "torch.aten.minimum", "torch.aten.clamp")


def keep_nan(op: ir.Operation) -> ir.Value | None:
    """linalg passes over a NaN in the first operand. `relu6` and the like are made of these."""
    if op.name not in _EXTREMES or dtype_of(first := op.operands[0]) not in FLOATS:
        return None
    first = tensor_of(first, dtype_of(op.result))
    extreme = create(op.name, op.result.type, *op.operands)
    is_nan = elementwise("ne.Tensor", first, first)
    return create("torch.aten.where.self", op.result.type, is_nan, first, extreme)


def keep_infinity(op: ir.Operation) -> ir.Value | None:
    """On TOSA a bound that is not given is the largest float, so `relu` makes infinity finite."""
    if op.name not in ("torch.aten.clamp", "torch.aten.relu") or dtype_of(op.result) not in FLOATS:
        return None
    if op.name == "torch.aten.relu":
        return create("torch.aten.clamp", op.result.type, op.operands[0], real(0.0), real(math.inf))
    for position, bound in ((1, -math.inf), (2, math.inf)):
        if str(op.operands[position].type) == "!torch.none":
            op.operands[position] = real(bound)
    return None
