"""The search for a failure: many cases are tried in eager mode, and the most varied compiled."""

import contextlib
import dataclasses
import time
from collections.abc import Sequence

from workbench.checking import subjects, vary
from workbench.checking.outcome import PROTOTYPE, Outcome, Way
from workbench.checking.pool import Pool
from workbench.errors import Crash, WorkbenchError
from workbench.runtime import worker

EAGER_SECONDS = 10.0
_BATCH, _ENOUGH_FAILURES = 12, 6

_samples: dict[str, list[tuple]] = {}


def samples_of(subject: subjects.Subject) -> list[tuple]:
    """PyTorch's or ONNX's own, read once and in a process of their own."""
    if subject.name not in _samples:
        with contextlib.closing(Pool(subject, 1)) as pool:
            (found,) = pool.map("samples", [()], "finding samples", worker.DEFAULT_SECONDS)
        if isinstance(found, Crash):
            raise WorkbenchError(f"reading the samples of {subject.name} {found.summary}")
        _samples[subject.name] = found
    return _samples[subject.name]


class Search:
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
        (found,) = self.pool.map("exactness_on", [(seeds[:40],)], "probing", self.limit)
        self.exactness = "close" if isinstance(found, Crash) else found
        ways = [Way(PROTOTYPE, name) for name in self.subject.prototypes]
        for start in range(0, len(self.cases), 10 * _BATCH):
            numbers = range(start, min(start + 10 * _BATCH, len(self.cases)))
            if start and self._should_stop(len(self.cases) - start, "run in eager mode"):
                break
            self._try(numbers, ways, "prototype", self.eager_limit)

    def compile(self, ways: Sequence[Way]) -> None:
        for start in range(0, self.compiled, _BATCH):
            if start and self._should_stop(self.compiled - start, "compiled"):
                break
            numbers = range(start, min(start + _BATCH, self.compiled))
            self._try(
                numbers,
                ways,
                f"compiling cases {start + 1} to {numbers.stop} of {self.compiled}",
                self.limit,
            )

    def _should_stop(self, left: int, what: str) -> bool:
        failures = [outcome for outcome in self.outcomes if outcome.status == "failed"]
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
        ways = [way._replace(exactness=self.exactness) for way in ways]
        pairs = [(number, way) for number in numbers for way in ways]
        tasks = [(way, self.cases[n], self.seed + n, self.vary_values) for n, way in pairs]
        results = self.pool.map("outcome", tasks, label, seconds)
        for (number, way), result in zip(pairs, results, strict=True):
            if isinstance(result, Crash):
                result = self.pool.servant.judge.of_error(way, self.cases[number], result)
            self.outcomes.append(dataclasses.replace(result, number=number))
