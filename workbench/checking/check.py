"""`wb.check`: the reference, the prototype and the compiled code, side by side."""

import contextlib
import dataclasses
import functools
import os
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from workbench import registry
from workbench.checking import subjects, vary
from workbench.checking.causes import find_causes
from workbench.checking.outcome import PROTOTYPE, Outcome, Way
from workbench.checking.pool import Pool
from workbench.checking.report import Report
from workbench.checking.tasks import Tasks
from workbench.compiler.tracing.fx_import import import_trace
from workbench.compiler.tracing.trace import Parameter, trace
from workbench.errors import Crash, WorkbenchError
from workbench.runtime import worker
from workbench.runtime.executable import checked_runners
from workbench.runtime.signature import ValueType

DEFAULT_CASES, DEFAULT_BUDGET = 12, 24
EAGER_SECONDS = 10.0
GENERATED_STEP_SECONDS = 30.0  # a generated case is small, and there are many
_BATCH, _ENOUGH_FAILURES = 12, 6
_MOST_JOBS = 8

_samples: dict[str, list[tuple]] = {}


def check(
    subject: Any,
    *inputs: Any,
    targets: Iterable[str] | None = None,
    runner: str | Iterable[str] = "jit",
    dynamic: Any = None,
    cases: int | None = None,
    seed: int = 0,
    reference: Callable | None = None,
    timeout: float | None = None,
    budget: int | None = None,
    seconds: float | None = None,
    repairs: bool = True,
    jobs: int | None = None,
) -> Report:
    """Compare by shape, dtype and value with eager torch, or with ONNX Runtime for a model.

    `subject` is a decomposition or its op, or any source that `emit` takes. MLIR needs a
    `reference`. Without `inputs`, an op is tried on the first `cases` of its own, and on `budget`
    more: PyTorch's or ONNX's samples, and variations. `seconds` stops a check early.

    By default every target is tried with static shapes, and an op on linalg with `?` shapes too.
    `repairs=False` lowers without the workbench's repairs of upstream's faults.
    """
    runners = checked_runners(runner)
    for name, value, least in [("cases", cases, 1), ("budget", budget, 0), ("jobs", jobs, 0)]:
        if value is not None and (not isinstance(value, int) or value < least):
            raise WorkbenchError(f"{name} must be a whole number of {least} or more, not {value!r}")
    deadline = time.monotonic() + (
        float("inf") if seconds is None else worker.positive("seconds", seconds)
    )
    required = [] if targets is None else registry.checked_targets(targets)
    found = subjects.find(
        subject, reference, required or ["linalg", *registry.STATIC_TARGETS], timeout
    )
    if missing := [target for target in required if target not in found.tables]:
        raise WorkbenchError(f"this decomposition is not registered for {', '.join(missing)}")
    chosen = bool(inputs) or type(found) is subjects.Subject
    own = [found.checked(inputs)] if inputs else found.own_cases(cases or DEFAULT_CASES, seed)
    if budget is None:
        budget = DEFAULT_BUDGET if found.is_op and not inputs and not (cases and own) else 0
        budget = cases if cases and not own else budget
    if not chosen and timeout is None and found.is_op and "WORKBENCH_TIMEOUT" not in os.environ:
        timeout = GENERATED_STEP_SECONDS
    if jobs is None:
        jobs = 0 if chosen and not budget else min(os.cpu_count() or 1, _MOST_JOBS)
    ways = _ways(found, runners, dynamic, repairs)
    if jobs:
        _warm_up()
    with contextlib.closing(Pool(Tasks(found, required, timeout), jobs)) as pool:
        run = _Run(found, pool, seed, timeout, deadline, vary_values=bool(budget))
        run.screen(own, budget, chosen)
        run.compile(ways)
        causes, upstream = find_causes(pool, run.outcomes, run.limit)
    return Report(found.name, run.outcomes, required, causes, upstream, seed, run.notes)


def samples_of(subject: subjects.Subject) -> list[tuple]:
    """PyTorch's or ONNX's own, read once and in a process of their own."""
    if subject.name not in _samples:
        with contextlib.closing(Pool(subject, 1)) as pool:
            (found,) = pool.map("samples", [()], "finding samples", worker.DEFAULT_SECONDS)
        if isinstance(found, Crash):
            raise WorkbenchError(f"reading the samples of {subject.name} {found.summary}")
        _samples[subject.name] = found
    return _samples[subject.name]


def _ways(subject: subjects.Subject, runners: list[str], dynamic: Any, repairs: bool) -> list[Way]:
    ways = []
    for target in subject.tables:
        both = dynamic is None and subject.chooses_shapes and target not in registry.STATIC_TARGETS
        for shapes in (False, True) if both else (dynamic or False,):
            ways += [Way(target, runner, shapes, repairs) for runner in runners]
    return ways


@functools.cache
def _warm_up() -> None:
    """The first trace in a process takes seconds, which each fork would otherwise spend again."""
    parameter = Parameter("x", ValueType((None,), "float32"), [2])
    import_trace(trace(lambda x: [(x + 1)[x > 0].sum()], [parameter], ()), "main")


class _Run:
    """Many cases are tried in eager mode, which is cheap, and the most varied are compiled."""

    def __init__(
        self,
        subject: subjects.Subject,
        pool: Pool,
        seed: int,
        timeout: float | None,
        deadline: float,
        vary_values: bool,
    ) -> None:
        self.subject, self.pool, self.seed = subject, pool, seed
        self.deadline, self.vary_values = deadline, vary_values
        self.eager_limit = timeout or EAGER_SECONDS
        self.limit = 10 * worker.time_limit(timeout)  # of a whole task, in case tracing hangs
        self.exactness = "close"
        self.cases: list[tuple] = []  # those to compile come first
        self.compiled = 0
        self.outcomes: list[Outcome] = []
        self.notes: list[str] = []

    def screen(self, own: list[tuple], budget: int, chosen: bool) -> None:
        samples = samples_of(self.subject) if budget and not chosen else []
        if not own and not samples:
            raise WorkbenchError(
                f"{self.subject.name} has no cases, and no samples were found: pass its arguments, "
                "as in wb.check(function, x, 2), or register some with "
                "@wb.decomposition(op, cases=[(x, 2)])"
            )
        rejections = self.subject.tests_rejection and not chosen
        first = self._valid("given", [(case, rejections, chosen) for case in own])
        more = self._valid("given", [(case, rejections, False) for case in samples])
        seeds = [case for case, features in first + more if features is not None]
        count = budget * self.subject.screened_per_case if seeds else 0
        step = next(n for n in (7, 11, 13, 1) if len(seeds) % n or n == 1)
        more += self._valid(
            "varied", [(seeds[n * step % len(seeds)], self.seed * count + n) for n in range(count)]
        )
        if not first + more:
            raise WorkbenchError(
                f"the reference rejects every case of {self.subject.name}, so there is nothing to "
                "compare with: pass inputs that it takes"
            )
        picks = vary.most_varied([features or {"rejected"} for _, features in more], budget)
        order = dict.fromkeys([*picks, *range(len(more))])
        self.cases = [case for case, _ in first] + [more[position][0] for position in order]
        self.compiled = len(first) + len(picks)
        (self.exactness,) = self.pool.map("exactness_on", [(seeds[:40],)], "probing", self.limit)
        ways = [Way(PROTOTYPE, name) for name in self.subject.prototypes]
        for start in range(0, len(self.cases), 10 * _BATCH):
            numbers = range(start, min(start + 10 * _BATCH, len(self.cases)))
            if start and self._should_stop(
                self.outcomes, len(self.cases) - start, "run in eager mode"
            ):
                break
            self._try(numbers, ways, "prototype", self.eager_limit)

    def compile(self, ways: Sequence[Way]) -> None:
        before = len(self.outcomes)
        for start in range(0, self.compiled, _BATCH):
            if start and self._should_stop(
                self.outcomes[before:], self.compiled - start, "compiled"
            ):
                break
            numbers = range(start, min(start + _BATCH, self.compiled))
            self._try(
                numbers,
                ways,
                f"compiling cases {start + 1} to {numbers.stop} of {self.compiled}",
                self.limit,
            )

    def _should_stop(self, outcomes: list[Outcome], left: int, what: str) -> bool:
        failures = [outcome for outcome in outcomes if outcome.status == "failed"]
        if len(failures) >= _ENOUGH_FAILURES or any(f.verdict == "timed out" for f in failures):
            self.notes.append(f"{left} more case(s) were not {what}, since enough had failed")
        elif time.monotonic() > self.deadline:
            self.notes.append(f"{left} more case(s) were not {what}, since time ran out")
        else:
            return False
        return True

    def _valid(self, method: str, tasks: list[tuple]) -> list[tuple[tuple, set | None]]:
        """Cases with their features, which are None if the right result is an error."""
        results = self.pool.map(method, tasks, "reference", self.eager_limit)
        if lost := sum(isinstance(result, Crash) for result in results):
            self.notes.append(f"the reference itself crashed or hung on {lost} case(s), left out")
        return [result for result in results if isinstance(result, tuple)]

    def _try(self, numbers: range, ways: Sequence[Way], label: str, seconds: float) -> None:
        pairs = [(number, way) for number in numbers for way in ways]
        tasks = [
            (way, self.cases[n], self.seed + n, self.vary_values, self.exactness)
            for n, way in pairs
        ]
        for (number, way), result in zip(
            pairs, self.pool.map("outcome", tasks, label, seconds), strict=True
        ):
            if isinstance(result, Crash):
                result = self.pool.servant.judge.of_error(way, self.cases[number], result)  # type: ignore[attr-defined]
            self.outcomes.append(dataclasses.replace(result, number=number))
