"""The audit of one op: a check with a small budget, whose outcomes become plain data."""

import contextlib
import hashlib
import itertools
import math
from collections import Counter
from typing import Any, NamedTuple

from workbench.checking import check
from workbench.checking.cases import vary
from workbench.checking.cases.draw import Draw
from workbench.checking.causes import by_symptom, cost
from workbench.checking.oracle import under_test
from workbench.checking.oracle.oracle import Oracle
from workbench.checking.oracle.outcome import REJECTED, Configuration, Outcome
from workbench.checking.oracle.shrink import shrink
from workbench.checking.search import Search
from workbench.core.executable import UNCHECKED
from workbench.errors import WorkbenchError
from workbench.support.as_code import as_python
from workbench.support.common.records import Compiler
from workbench.support.common.targets import IREE, LINALG
from workbench.support.process import jobs
from workbench.support.process.pool import Pool
from workbench.tools.audit.results import VERDICTS

_MOST_FAILURES = 3  # of different kinds, on one target
_COMMON_FORMS = 3
_SHRINKING = {"wrong": 24, "crashed": 8}  # attempts
_LONGEST_TEXT = 4000
_UNSPECIFIED = "unspecified"  # such a case is counted, and has no part in the op's verdict


class Settings(NamedTuple):
    targets: list[str]
    runners: list[str]
    budget: int
    seed: int
    timeout: float
    shard: str
    compiler: Compiler


def audited(settings: Settings, name: str, forks: int) -> dict[str, Any]:
    """For a fork, since finding samples leaves a mess. With `forks`, torch itself may crash."""
    try:
        oracle = Oracle(_tested(settings, name), settings.targets, settings.timeout)
        if not (samples := oracle.tested.samples()):
            return {"skipped": "no sample calls it"}
        with contextlib.closing(Pool(oracle, forks)) as pool:
            search = Search(pool, settings.seed, math.inf, varied=True, is_sparing=True)
            is_few = isinstance(oracle.tested, under_test.OnnxOp)  # and each is there for a reason
            own, budget = (samples, settings.budget // 2) if is_few else ([], settings.budget)
            search.screen(own, [] if is_few else samples, budget, user_given=False)
            found = {target: _on_target(search, settings, target) for target in settings.targets}
            return {"targets": found, "left_out": search.left_out}
    except WorkbenchError as error:
        return {"skipped": error.summary}


def _tested(settings: Settings, name: str) -> under_test.UnderTest:
    compiler = settings.compiler
    tested = under_test.find(name, None, settings.targets, settings.timeout, compiler)
    tested.widen(settings.targets)
    if compiler.opt and compiler.opt.is_build:  # it gets what stock does, so that the two compare
        tested.compiler = compiler._replace(must_replace="")
    return tested


def _on_target(search: Search, settings: Settings, target: str) -> dict[str, Any]:
    configs = check.configs_of(search.tested, search.cases, settings.runners, None)
    outcomes = search.outcomes = list[Outcome]()
    search.compile([config for config in configs if config.target == target])
    outcomes += _common_forms(search, outcomes)
    outcomes += _unchecked_indices(search, settings, outcomes)
    counts = Counter(map(_verdict, outcomes))
    if not (outcomes := [outcome for outcome in outcomes if outcome.verdict != _UNSPECIFIED]):
        raise WorkbenchError("the references disagree with each other on every case")
    failures = [o for o in outcomes if o.status == "failed" or (o.is_left and o.has_values)]
    if all(outcome.detail == REJECTED for outcome in outcomes):
        raise WorkbenchError("the reference rejects every sample")
    is_proven = any(o.status == "passed" and o.detail != REJECTED for o in outcomes)
    if not any(o.status == "passed" and o.has_values for o in outcomes):
        failures = failures or [outcome for outcome in outcomes if outcome.status == "refused"]
    worst = _distinct(failures, search.own)[:_MOST_FAILURES]
    return {
        "verdict": min(map(_verdict, failures), key=VERDICTS.index, default="")
        or ("right" if is_proven else "missing"),
        "counts": {
            verdict: counts[verdict] for verdict in [*VERDICTS, _UNSPECIFIED] if counts[verdict]
        },
        "failures": [_described(search, f, not n) for n, f in enumerate(worst)],
        "cases": {_key(search.cases[o.number], o.config): _verdict(o) for o in outcomes},
    }


def _common_forms(search: Search, outcomes: list[Outcome]) -> list[Outcome]:
    """Varied cases join rare options, so one option that does not lower can hide a wrong value."""
    verdicts = {_verdict(outcome) for outcome in outcomes if outcome.has_values}
    if "wrong" in verdicts or verdicts <= {"right", _UNSPECIFIED} or verdicts == {"missing"}:
        return []
    if any(outcome.verdict == "timed out" for outcome in outcomes):
        return []
    forms: dict[tuple, list[int]] = {}
    for number, case in list(enumerate(search.cases))[search.compiled :]:
        forms.setdefault(_form(case), []).append(number)
    for outcome in outcomes:
        if outcome.status == "passed" and outcome.has_values:
            forms.pop(_form(outcome.inputs), None)
    config, pairs = outcomes[0].config, []
    for numbers in sorted(forms.values(), key=len, reverse=True)[:_COMMON_FORMS]:
        with_values = (n for n in numbers if search.oracle.has_values(search.cases[n]))
        pairs += [(number, config) for number in itertools.islice(with_values, 1)]
    return search.outcomes_of(pairs, config.target, search.limit)


def _form(case: tuple) -> tuple:
    """Which options are set."""
    return tuple(x if isinstance(x, bool | str | None) else type(x) for x in case)


def _unchecked_indices(
    search: Search, settings: Settings, outcomes: list[Outcome]
) -> list[Outcome]:
    """IREE drops an assertion inside a kernel, so one index out of range is tried there too."""
    if IREE.name in settings.runners or not IREE.is_installed():
        return []
    for outcome in outcomes if search.tested.tests_rejection else []:
        if outcome.status == "passed" and outcome.has_values and outcome.target == LINALG.name:
            for case in vary.at_edges(outcome.inputs, Draw(settings.seed))[:1]:
                if search.oracle.expect(case).rejection:
                    config = outcome.config._replace(runner=IREE.name, dynamic=False)
                    search.cases.append(case)
                    found = search.outcomes_of([(len(search.cases) - 1, config)], "", search.limit)
                    jobs.stop()  # it may have written outside its buffers
                    return [o for o in found if o.verdict in ("right", "wrong")]
    return []


def _verdict(outcome: Outcome) -> str:
    """An access out of bounds that only the jit's own checks stop is silent everywhere else."""
    if outcome.verdict == "crashed" and UNCHECKED in outcome.detail:
        return "wrong"
    return {"timed out": "crashed", "not expressible": "missing"}.get(
        outcome.verdict, outcome.verdict
    )


def _key(case: tuple, config: Configuration) -> str:
    data = as_python([case, bool(config.dynamic), config.runner]).encode()
    return hashlib.sha256(data).hexdigest()[:8]


def _distinct(failures: list[Outcome], own: int) -> list[Outcome]:
    """The worst first: a wrong value for a valid input, and best for one of the first `own`."""

    def order(failure: Outcome) -> tuple:
        is_made_up = failure.number >= own
        worse = VERDICTS.index(_verdict(failure)), not failure.results, not failure.has_values
        return *worse, is_made_up, cost(failure)

    return sorted((min(group, key=order) for group in by_symptom(failures)), key=order)


def _described(search: Search, failure: Outcome, is_worst: bool) -> dict[str, Any]:
    if attempts := is_worst and _SHRINKING.get(_verdict(failure), 0):
        (smaller,) = search.pool.map(shrink, [(failure, attempts)], "shrinking", search.limit)
        failure = smaller if isinstance(smaller, Outcome) else failure
    code = as_python(failure.inputs)
    return {
        "verdict": _verdict(failure),
        "how": failure.how,
        "layer": failure.layer,
        "case": failure.case,
        "inputs": code if len(code) <= _LONGEST_TEXT else None,
        "detail": failure.detail[:_LONGEST_TEXT],
        "is_valid_input": not search.oracle.expect(failure.inputs).rejection,
    }
