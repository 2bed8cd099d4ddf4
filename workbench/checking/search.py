"""The search for a failure: many cases are tried in eager mode, and the most varied compiled."""

import dataclasses
import time
from collections.abc import Callable, Iterator, Sequence

from workbench.checking.cases import vary
from workbench.checking.cases.draw import Draw
from workbench.checking.cases.samples import LARGEST
from workbench.checking.judging import references, subjects
from workbench.checking.judging.judge import Expectation, Judge
from workbench.checking.judging.outcome import OURS, PROTOTYPE, Outcome, Route
from workbench.checking.pool import Pool, in_a_fork
from workbench.errors import Crash, NoReference, TimedOut, WorkbenchError
from workbench.process import jobs
from workbench.tensors import tensors_in

EAGER_SECONDS = 10.0
_BATCH, _ENOUGH_FAILURES = 12, 6
_ASSUMED_AWAY = "assumed away"  # in the place of a screened case
_FURTHER_OWN = 4  # for each unit of the budget, how many more of an op's own cases are screened

Screened = tuple | str | None

_samples: dict[str, list[tuple]] = {}


def samples_of(subject: subjects.Subject) -> list[tuple]:
    """PyTorch's or ONNX's own, read once and in a process of their own."""
    if subject.name not in _samples:
        label = f"finding samples of {subject.name}"
        _samples[subject.name] = in_a_fork(subject.samples, label, jobs.DEFAULT_SECONDS)
    return _samples[subject.name]


class Search:
    def __init__(self, pool: Pool, seed: int, deadline: float, varied: bool) -> None:
        self.pool, self.seed, self.deadline, self.varied = pool, seed, deadline, varied
        self.judge: Judge = pool.context
        self.subject, timeout = self.judge.subject, self.judge.timeout
        self.eager_limit = timeout or (
            EAGER_SECONDS if self.subject.is_op else jobs.time_limit(None)
        )
        self.limit = 10 * jobs.time_limit(timeout)  # of a whole task, in case tracing hangs
        self.exactness = "close"
        self.cases: list[tuple] = []  # those to compile come first
        self.own = self.compiled = 0  # how many of them were given, and are to be compiled
        self.left_out = 0  # by the op's `assume`
        self.outcomes: list[Outcome] = []
        self.notes = list(self.subject.notes)
        self.show: Callable[[str], None] | None = None  # until it has been given a failure

    def glance(self, own: list[tuple], routes: Sequence[Route]) -> None:
        """Most faults show on the first cases, so those need not wait for the samples."""
        asked = [(case, False, False) for case in own]
        screened = self.pool.map(_screened, asked, "reference", self.eager_limit)
        fair = [result[0] for result in screened if isinstance(result, tuple)]
        eager = [Route(PROTOTYPE, name) for name in self.subject.prototypes]
        tasks = [(route, case) for case in fair for route in eager]
        tasks += [(route, case) for case in fair[:1] for route in routes[: self.pool.size]]

        def is_enough(result: Outcome | Crash) -> bool:
            self._tell(result)
            return not self.show or _hung(result)

        list(self.pool.as_they_end(Judge.attempt, tasks, "first cases", EAGER_SECONDS, is_enough))

    def _tell(self, outcome: Outcome | Crash) -> None:
        if self.show and isinstance(outcome, Outcome) and outcome.status == "failed":
            self.show(f"a first failure, which is yet to be shrunk:\n{outcome}")
            self.show = None

    def samples(self, skipped: int, budget: int) -> list[tuple]:
        """The outside ones, and those of the op's own that come after the first."""
        task = skipped, _FURTHER_OWN * budget, self.seed
        (further,) = self.pool.map(_further_own, [task], "cases", self.eager_limit)
        return samples_of(self.subject) + ([] if isinstance(further, Crash) else further)

    def screen(self, own: list[tuple], samples: list[tuple], budget: int, user_given: bool) -> None:
        if not own and not samples:
            raise WorkbenchError(
                f"{self.subject.name} has no cases, and no samples were found: pass its arguments, "
                "as in wb.check(function, x, 2), or register some with "
                "@wb.decomposition(op, cases=[(x, 2)])"
            )
        rejections = self.subject.tests_rejection and not user_given
        first = self._valid(_screened, [(case, rejections, user_given) for case in own])
        more = self._valid(_screened, [(case, rejections, False) for case in samples])
        seeds = [case for case, features in first + more if features is not None]
        count = budget * self.subject.screened_per_case if seeds else 0
        step = next(n for n in (7, 11, 13, 1) if len(seeds) % n or n == 1)
        tasks = [(seeds[n * step % len(seeds)], self.seed * count + n) for n in range(count)]
        more += self._valid(_screened_variation, tasks)
        if not first + more:
            raise (WorkbenchError if self.subject.tests_rejection else NoReference)(
                f"the reference rejects every case of {self.subject.name}, so there is nothing to "
                "compare with: pass inputs that it takes"
            )
        picks = vary.most_varied([features or {"rejected"} for _, features in more], budget)
        order = dict.fromkeys([*picks, *range(len(more))])
        self.cases = [case for case, _ in first] + [more[position][0] for position in order]
        self.own, self.compiled = len(first), len(first) + len(picks)
        (found,) = self.pool.map(_exactness, [(seeds[:40],)], "probing", self.limit)
        self.exactness = "close" if isinstance(found, Crash) else found

    def target_written(self) -> str | None:
        """See `Programs.target_written`."""
        (found,) = self.pool.map(_target_written, [(self.cases[:4],)], "probing", self.limit)
        return None if isinstance(found, Crash) else found

    def run_eagerly(self) -> None:
        routes = [Route(PROTOTYPE, name) for name in self.subject.prototypes]
        self._try(len(self.cases), 10 * _BATCH, routes, "run in eager mode", self.eager_limit)

    def compile(self, routes: Sequence[Route]) -> None:
        self._try(self.compiled, _BATCH, routes, "compiled", self.limit)

    def _try(self, count: int, batch: int, routes: Sequence[Route], how: str, limit: float) -> None:
        for start in range(0, count, batch):
            if start and (reason := self._reason_to_stop()):
                self.notes.append(f"{count - start} more case(s) were not {how}, {reason}")
                return
            stop = min(start + batch, count)
            pairs = [(number, route) for number in range(start, stop) for route in routes]
            label = f"cases {start + 1} to {stop} of {count}, {how}"
            found: dict[int, Outcome] = {}
            try:
                found.update(self._as_they_end(pairs, label, limit))
            finally:  # after an interrupt too
                self.outcomes += [found[position] for position in sorted(found)]
            if self._is_late() and len(found) < len(pairs):
                left = len(routes) * (count - start) - len(found)
                self.notes.append(f"{left} more attempt(s) were not made, since time ran out")
                return

    def outcomes_of(
        self, pairs: list[tuple[int, Route]], label: str, limit: float
    ) -> list[Outcome]:
        """Each pair has the number of a case."""
        found = dict(self._as_they_end(pairs, label, limit))
        return [found[position] for position in sorted(found)]

    def _as_they_end(self, pairs: list, label: str, limit: float) -> Iterator[tuple[int, Outcome]]:
        def is_enough(result: Outcome | Crash) -> bool:
            return _hung(result) or (self._is_late() and pairs[0][1].target != PROTOTYPE)

        pairs = [(number, route._replace(exactness=self.exactness)) for number, route in pairs]
        tasks = [(route, self.cases[n], self.seed + n, self.varied) for n, route in pairs]
        results = self.pool.as_they_end(Judge.attempt_and_rerun, tasks, label, limit, is_enough)
        for position, result in results:
            number, route = pairs[position]
            if isinstance(result, Crash):
                result = self.judge.of_crash(route, self.cases[number], result)
            self._tell(result)
            yield position, dataclasses.replace(result, number=number)

    def _is_late(self) -> bool:
        """An op's first cases are always tried, but one case of a model may take minutes."""
        return not self.subject.is_op and time.monotonic() > self.deadline

    def _reason_to_stop(self) -> str:
        failures = [outcome for outcome in self.outcomes if outcome.status == "failed"]
        hung = any(failure.verdict == "timed out" for failure in failures)
        # C++ is quick to try, and mostly has gaps that would hide its wrong answers.
        is_alive = any(o.route.by != OURS and o.status == "passed" for o in self.outcomes)
        if hung or (len(failures) >= _ENOUGH_FAILURES and not is_alive):
            return "since enough had failed"
        return "since time ran out" if time.monotonic() > self.deadline else ""

    def _valid(self, function: Callable, tasks: list[tuple]) -> list[tuple[tuple, set | None]]:
        """Cases with their features, which are None if the right result is an error."""
        results = self.pool.map(function, tasks, "reference", self.eager_limit)
        if lost := sum(isinstance(result, Crash) for result in results):
            self.notes.append(f"the reference itself crashed or hung on {lost} case(s), left out")
        self.left_out += results.count(_ASSUMED_AWAY)
        return [result for result in results if isinstance(result, tuple)]


def _hung(result: Outcome | Crash) -> bool:
    """Then the others are likely to, and each would take as long."""
    return isinstance(result, TimedOut) or getattr(result, "verdict", "") == "timed out"


def _target_written(judge: Judge, cases: list[tuple]) -> str | None:
    return judge.programs.target_written(list(filter(judge.has_values, cases)))


def _further_own(judge: Judge, skipped: int, count: int, seed: int) -> list[tuple]:
    try:
        with references.limited():
            cases = judge.subject.own_cases(skipped + count, seed)[skipped:]
    except Exception:  # they may grow without end
        return []
    return [case for case in cases if all(x.numel() <= LARGEST for x in tensors_in(case))]


def _screened(judge: Judge, case: tuple, may_be_rejected: bool, user_given: bool) -> Screened:
    """The case with its features, or None if it would test nothing."""
    jobs.start()
    if not user_given and not judge.is_fair(case):
        return _ASSUMED_AWAY if judge.is_assumed_away(case) else None
    expectation = judge.expect(case)
    if expectation.rejection and user_given:
        raise WorkbenchError(
            "the reference rejects these inputs, so there is nothing to compare with "
            f"({expectation.rejection})"
        )
    return _described(case, expectation, may_be_rejected)


def _screened_variation(judge: Judge, case: tuple, seed: int) -> Screened:
    case, probing = vary.variation(case, Draw(seed), judge.subject.arguments)
    expectation = judge.expect_of_made_up(case)
    if not expectation:
        with references.limited():
            return _ASSUMED_AWAY if judge.is_assumed_away(case) else None
    if sum(x.numel() for x in expectation.results) > 16 * LARGEST:
        return None
    return _described(case, expectation, probing and judge.subject.tests_rejection)


def _described(case: tuple, expectation: Expectation, may_be_rejected: bool) -> tuple | None:
    if expectation.rejection:
        return (case, None) if may_be_rejected else None
    return case, vary.features(case, expectation.results)


def _exactness(judge: Judge, cases: list[tuple]) -> str:
    return references.exactness(judge.subject.reference, cases) if judge.subject.is_op else "close"
