"""Outcomes and causes as JSON."""

from typing import Any

from workbench.checking.oracle.outcome import Cause, Outcome
from workbench.support.as_code import as_data


def outcome_data(outcome: Outcome) -> dict[str, Any]:
    names = ("number", "case", "target", "how", "status", "layer", "verdict", "detail")
    reference = {"reference": outcome.reference} if outcome.reference else {}
    return {name: getattr(outcome, name) for name in names} | reference


def cause_data(cause: Cause) -> dict[str, Any]:
    return outcome_data(cause.smallest) | {
        "count": cause.count,
        "inputs": as_data(cause.smallest.inputs),
        "op": cause.op,
        "lines": [{"file": file, "line": line} for file, line in cause.origin.lines],
        "names": list(cause.origin.names),
        "explanation": cause.explanation,
    }
