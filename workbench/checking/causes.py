"""From many failures to a few causes, each small and located."""

import dataclasses
from collections.abc import Sequence

from workbench.checking import vary
from workbench.checking.outcome import PROTOTYPE, Cause, Outcome
from workbench.checking.pool import Pool

MOST_SHRUNK = 6
_MOST_UNREPAIRED = 6


def find_causes(
    pool: Pool, outcomes: Sequence[Outcome], seconds: float
) -> tuple[list[Cause], list[Cause]]:
    """Those of the failures, and the faults of upstream that only the workbench's repairs hide."""
    failures = [outcome for outcome in outcomes if outcome.status == "failed"]
    if failures:
        return _causes(pool, failures, seconds), []
    repaired = {
        (outcome.target, outcome.repaired, _dtypes(outcome)[:1]): outcome
        for outcome in reversed(outcomes)
        if outcome.repaired and outcome.has_values
    }
    tasks = [(outcome,) for outcome in repaired.values()][::-1][:_MOST_UNREPAIRED]
    results = pool.map("without_repairs", tasks, "without the repairs", seconds)
    return [], _causes(pool, [r for r in results if getattr(r, "verdict", "") == "wrong"], seconds)


def _causes(pool: Pool, failures: list[Outcome], seconds: float) -> list[Cause]:
    """Grouped by symptom to be shrunk, and then again by the place that is blamed."""
    groups: dict[tuple, list[Outcome]] = {}
    in_eager: dict[int, tuple] = {}
    for failure in failures:
        # Wrong values of floats and of integers often have different causes.
        floats = failure.symptom == "values" and any(
            d.is_floating_point for d in _dtypes(failure)[:1]
        )
        key: tuple = (failure.layer, failure.verdict, failure.symptom, floats)
        if failure.target == PROTOTYPE:
            in_eager.setdefault(failure.number, key)
        else:  # a wrong prototype compiles to wrong code
            key = in_eager.get(
                failure.number, (*key, failure.verdict == "wrong" and failure.target)
            )
        groups.setdefault(key, []).append(failure)
    firsts = [min(group, key=_cost) for group in groups.values()]
    found = pool.map("cause", [(f,) for f in firsts[:MOST_SHRUNK]], "shrinking", seconds)
    merged: dict[object, Cause] = {}
    for position, (first, group) in enumerate(zip(firsts, groups.values(), strict=True)):
        cause = found[position] if position < len(found) else None
        cause = cause if isinstance(cause, Cause) else Cause(first, origin=first.origin)
        place = cause.origin.lines[:1] or cause.origin.names or (first.layer, first.symptom)
        earlier = merged.get(place, dataclasses.replace(cause, count=0))
        merged[place] = dataclasses.replace(earlier, count=earlier.count + len(group))
    return list(merged.values())


def _cost(failure: Outcome) -> tuple:
    size = sum(x.numel() for x in vary.tensors_of(failure.inputs))
    return failure.target != PROTOTYPE, failure.traced_on is not None, size


def _dtypes(outcome: Outcome) -> tuple:
    return tuple(x.dtype for x in vary.tensors_of(outcome.inputs))
