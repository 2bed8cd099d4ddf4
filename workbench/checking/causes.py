"""From many failures to a few causes, each small and located."""

import contextlib
import dataclasses
from collections.abc import Sequence

from workbench.checking.oracle.blame import blame
from workbench.checking.oracle.oracle import Oracle
from workbench.checking.oracle.outcome import PROTOTYPE, Cause, Configuration, Outcome
from workbench.checking.oracle.shrink import shrink
from workbench.support.process.pool import Pool
from workbench.support.tensors import tensors_in

MOST_SHRUNK = 6
_MOST_WITHOUT_WORKAROUNDS = 6
_MOST_VARIED = 2**16  # elements
_SPARE_SECONDS = 3.0


def find_causes(
    pool: Pool, outcomes: Sequence[Outcome], seconds: float
) -> tuple[list[Cause], list[Cause]]:
    """Those of the failures, and the faults of upstream that only our workarounds hide."""
    failures = [outcome for outcome in outcomes if outcome.status == "failed"]
    if failures:
        return _causes(pool, failures, seconds), []
    helped = {
        (outcome.target, outcome.workarounds, _first_dtype(outcome)): outcome
        for outcome in reversed(outcomes)
        if outcome.workarounds and outcome.has_values
    }
    chosen = list(helped.values())[::-1][:_MOST_WITHOUT_WORKAROUNDS]
    tasks = [(o.config.with_workarounds(False), o.inputs, o.number, _is_small(o)) for o in chosen]
    # A loop may now never end, which is not reported. Each of these has run once, with more to do.
    soon = min(seconds, 2 * pool.longest + _SPARE_SECONDS)
    results = pool.map(Oracle.attempt_and_rerun, tasks, "without the workarounds", soon)
    return [], _causes(pool, [r for r in results if getattr(r, "verdict", "") == "wrong"], seconds)


def _is_small(outcome: Outcome) -> bool:
    """Then further runs on other values cost little."""
    return all(x.numel() <= _MOST_VARIED for x in tensors_in(outcome.inputs))


def by_symptom(failures: Sequence[Outcome]) -> list[list[Outcome]]:
    """Those of one group probably have one cause."""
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
            key = in_eager.get(failure.number, own) if failure.config.compiler.is_ours else own
        groups.setdefault(key, []).append(failure)
    return list(groups.values())


def _causes(pool: Pool, failures: list[Outcome], seconds: float) -> list[Cause]:
    """One of each symptom is shrunk. Then they are grouped again, by the place that is blamed."""
    groups = by_symptom(failures)
    firsts = [min(group, key=cost) for group in groups]
    found = pool.map(_cause, [(f,) for f in firsts[:MOST_SHRUNK]], "shrinking", seconds)
    merged: dict[object, Cause] = {}
    for position, (first, group) in enumerate(zip(firsts, groups, strict=True)):
        cause = found[position] if position < len(found) else None
        cause = cause if isinstance(cause, Cause) else Cause(first, origin=first.origin)
        place: tuple = cause.origin.lines[:1] or cause.origin.names or (first.layer, first.symptom)
        if not first.config.compiler.is_ours:  # every fault is then at the op itself
            place = (first.layer, first.target, first.symptom, _first_dtype(cause.smallest))
        place = (place, first.symptom) if cause.values else place
        earlier = merged.get(place, dataclasses.replace(cause, count=0))
        merged[place] = dataclasses.replace(earlier, count=earlier.count + len(group))
    return list(merged.values())


def _cause(oracle: Oracle, failure: Outcome) -> Cause:
    """What is wrong in eager mode too is best shown there."""
    is_compiled_prototype = failure.target != PROTOTYPE and failure.config.compiler.is_ours
    for name in oracle.tested.prototypes if is_compiled_prototype else ():
        config = Configuration(PROTOTYPE, name, exactness=failure.config.exactness)
        if (in_eager := oracle.attempt(config, failure.inputs)).status == "failed":
            failure = in_eager
            break
    with contextlib.suppress(Exception):  # a failure is never lost for want of a smaller one
        failure = shrink(oracle, failure)
    return blame(oracle, failure)


def cost(failure: Outcome) -> tuple:
    size = sum(x.numel() for x in tensors_in(failure.inputs))
    return failure.target != PROTOTYPE, failure.traced_on is not None, size


def _first_dtype(outcome: Outcome) -> tuple:
    return tuple(x.dtype for x in tensors_in(outcome.inputs)[:1])
