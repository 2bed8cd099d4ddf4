"""Outcomes and causes as JSON."""

import math
from typing import Any

import torch

from workbench.checking.judging.outcome import Cause, Outcome
from workbench.compiler.as_code import MOST_ELEMENTS, as_text
from workbench.tensors import dtype_name


def outcome_data(outcome: Outcome) -> dict[str, Any]:
    names = ("number", "case", "target", "how", "status", "layer", "verdict", "detail")
    return {name: getattr(outcome, name) for name in names}


def cause_data(cause: Cause) -> dict[str, Any]:
    return outcome_data(cause.smallest) | {
        "count": cause.count,
        "inputs": _plain(cause.smallest.inputs),
        "op": cause.op,
        "lines": [{"file": file, "line": line} for file, line in cause.origin.lines],
        "names": list(cause.origin.names),
        "explanation": cause.explanation,
    }


def _plain(value: Any) -> Any:
    """Strict JSON has no NaN or infinity, so they are strings."""
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, torch.Tensor):
        values = _plain(value.tolist()) if value.numel() <= MOST_ELEMENTS else None
        return {"dtype": dtype_name(value.dtype), "shape": list(value.shape), "values": values}
    is_number = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
    return value if is_number or value is None else as_text(value)
