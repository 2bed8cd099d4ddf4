"""From many failures to a few causes, each small and located."""

import contextlib
import dataclasses
from collections.abc import Sequence

from workbench.checking.judging.blame import blame
from workbench.checking.judging.judge import Judge
from workbench.checking.judging.outcome import OURS, PROTOTYPE, Cause, Outcome, Route
from workbench.checking.judging.shrink import shrink
from workbench.checking.pool import Pool
from workbench.tensors import tensors_in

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
        (outcome.target, outcome.repaired, _first_dtype(outcome)): outcome
        for outcome in reversed(outcomes)
        if outcome.repaired and outcome.has_values
    }
    chosen = list(repaired.values())[::-1][:_MOST_UNREPAIRED]
    tasks = [(o.route._replace(repairs=False), o.inputs, o.number, True) for o in chosen]
    results = pool.map(Judge.attempt_and_rerun, tasks, "without the repairs", seconds)
    return [], _causes(pool, [r for r in results if getattr(r, "verdict", "") == "wrong"], seconds)


def _causes(pool: Pool, failures: list[Outcome], seconds: float) -> list[Cause]:
    """Grouped by symptom to be shrunk, and then again by the place that is blamed."""
    groups: dict[tuple, list[Outcome]] = {}
    in_eager: dict[int, tuple] = {}
    for failure in failures:
        # Wrong values of floats and of integers often have different causes.
        of_floats = any(dtype.is_floating_point for dtype in _first_dtype(failure))
        floats = failure.symptom == "values" and of_floats
        key: tuple = (failure.layer, failure.verdict, failure.symptom, floats)
        if failure.target == PROTOTYPE:
            in_eager.setdefault(failure.number, key)
        else:  # a wrong prototype compiles to wrong code
            own = (*key, failure.verdict == "wrong" and failure.target)
            key = in_eager.get(failure.number, own) if failure.route.by == OURS else own
        groups.setdefault(key, []).append(failure)
    firsts = [min(group, key=_cost) for group in groups.values()]
    found = pool.map(_cause, [(f,) for f in firsts[:MOST_SHRUNK]], "shrinking", seconds)
    merged: dict[object, Cause] = {}
    for position, (first, group) in enumerate(zip(firsts, groups.values(), strict=True)):
        cause = found[position] if position < len(found) else None
        cause = cause if isinstance(cause, Cause) else Cause(first, origin=first.origin)
        place: tuple = cause.origin.lines[:1] or cause.origin.names or (first.layer, first.symptom)
        if first.route.by != OURS:  # every fault is then at the op itself
            place = (first.layer, first.target, first.symptom, _first_dtype(cause.smallest))
        place = (place, first.symptom) if cause.values else place
        earlier = merged.get(place, dataclasses.replace(cause, count=0))
        merged[place] = dataclasses.replace(earlier, count=earlier.count + len(group))
    return list(merged.values())


def _cause(judge: Judge, failure: Outcome) -> Cause:
    """What is wrong in eager mode too is best shown there."""
    is_compiled_prototype = failure.target != PROTOTYPE and failure.route.by == OURS
    for name in judge.subject.prototypes if is_compiled_prototype else ():
        route = Route(PROTOTYPE, name, exactness=failure.route.exactness)
        if (in_eager := judge.attempt(route, failure.inputs)).status == "failed":
            failure = in_eager
            break
    with contextlib.suppress(Exception):  # a failure is never lost for want of a smaller one
        failure = shrink(judge, failure)
    return blame(judge, failure)


def _cost(failure: Outcome) -> tuple:
    size = sum(x.numel() for x in tensors_in(failure.inputs))
    return failure.target != PROTOTYPE, failure.traced_on is not None, size


def _first_dtype(outcome: Outcome) -> tuple:
    return tuple(x.dtype for x in tensors_in(outcome.inputs)[:1])
