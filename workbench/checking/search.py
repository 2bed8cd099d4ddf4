"""The search for a failure: many cases are tried in eager mode, and the most varied compiled."""

import dataclasses
import time
from collections.abc import Callable, Iterator, Sequence

from workbench.checking.cases import vary
from workbench.checking.cases.draw import Draw
from workbench.checking.cases.samples import LARGEST
from workbench.checking.oracle import references, under_test
from workbench.checking.oracle.oracle import Expectation, Oracle
from workbench.checking.oracle.outcome import PROTOTYPE, Configuration, Outcome
from workbench.errors import Crash, NoReference, TimedOut, WorkbenchError
from workbench.support.process import jobs
from workbench.support.process.pool import Pool, in_a_fork
from workbench.support.tensors import tensors_in

EAGER_SECONDS = 10.0
_BATCH, _ENOUGH_FAILURES, _ENOUGH_UNSUPPORTED = 12, 6, 4
_ASSUMED_AWAY = "assumed away"  # in the place of a screened case
_FURTHER_OWN = 4  # for each unit of the budget, how many more of an op's own cases are screened

Screened = tuple | str | None

_samples: dict[str, list[tuple]] = {}


def samples_of(tested: under_test.UnderTest) -> list[tuple]:
    """PyTorch's or ONNX's own, read once and in a process of their own."""
    if tested.name not in _samples:
        label = f"finding samples of {tested.name}"
        _samples[tested.name] = in_a_fork(tested.samples, label, jobs.DEFAULT_SECONDS)
    return _samples[tested.name]


class Search:
    """One that `is_sparing` tries `?` on every other case, and stops if nothing lowers."""

    def __init__(
        self, pool: Pool, seed: int, deadline: float, varied: bool, is_sparing: bool = False
    ) -> None:
        self.is_sparing = is_sparing
        self.pool, self.seed, self.deadline, self.varied = pool, seed, deadline, varied
        self.oracle: Oracle = pool.context
        self.tested, timeout = self.oracle.tested, self.oracle.timeout
        self.eager_limit = timeout or (
            EAGER_SECONDS if self.tested.is_op else jobs.time_limit(None)
        )
        self.limit = 10 * jobs.time_limit(timeout)  # of a whole task, in case tracing hangs
        self.exactness = "close"
        self.cases: list[tuple] = []  # those to compile come first
        self.own = self.compiled = 0  # how many of them were given, and are to be compiled
        self.left_out = 0  # by the op's `assume`
        self.outcomes: list[Outcome] = []
        self.notes = list(self.tested.notes)
        self.show: Callable[[str], None] | None = None  # until it has been given a failure

    def glance(self, own: list[tuple], configs: Sequence[Configuration]) -> None:
        """Most faults show on the first cases, so those need not wait for the samples."""
        asked = [(case, False, False) for case in own]
        screened = self.pool.map(_screened, asked, "reference", self.eager_limit)
        fair = [result[0] for result in screened if isinstance(result, tuple)]
        eager = [Configuration(PROTOTYPE, name) for name in self.tested.prototypes]
        tasks = [(config, case) for case in fair for config in eager]
        tasks += [(config, case) for case in fair[:1] for config in configs[: self.pool.size]]

        def is_enough(result: Outcome | Crash) -> bool:
            self._tell(result)
            return not self.show or _hung(result)

        list(self.pool.as_they_end(Oracle.attempt, tasks, "first cases", EAGER_SECONDS, is_enough))

    def _tell(self, outcome: Outcome | Crash) -> None:
        if self.show and isinstance(outcome, Outcome) and outcome.status == "failed":
            self.show(f"a first failure, which is yet to be shrunk:\n{outcome}")
            self.show = None

    def samples(self, skipped: int, budget: int) -> list[tuple]:
        """The outside ones, and those of the op's own that come after the first."""
        task = skipped, _FURTHER_OWN * budget, self.seed
        (further,) = self.pool.map(_further_own, [task], "cases", self.eager_limit)
        return samples_of(self.tested) + ([] if isinstance(further, Crash) else further)

    def screen(self, own: list[tuple], samples: list[tuple], budget: int, user_given: bool) -> None:
        if not own and not samples:
            raise NoReference(
                f"{self.tested.name} has no cases, and no samples were found: pass its arguments, "
                "as in wb.check(function, x, 2), or register some with "
                "@wb.decomposition(op, cases=[(x, 2)])"
            )
        rejections = self.tested.tests_rejection and not user_given
        first = self._valid(_screened, [(case, rejections, user_given) for case in own])
        more = self._valid(_screened, [(case, rejections, False) for case in samples])
        seeds = [case for case, features in first + more if features is not None]
        count = budget * self.tested.screened_per_case if seeds else 0
        step = next(n for n in (7, 11, 13, 1) if len(seeds) % n or n == 1)
        tasks = [(seeds[n * step % len(seeds)], self.seed * count + n) for n in range(count)]
        more += self._valid(_screened_variation, tasks)
        if not first + more:
            raise (WorkbenchError if self.tested.tests_rejection else NoReference)(
                f"the reference rejects every case of {self.tested.name}, so there is nothing to "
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
        configs = [Configuration(PROTOTYPE, name) for name in self.tested.prototypes]
        self._try(len(self.cases), 10 * _BATCH, configs, "run in eager mode", self.eager_limit)

    def compile(self, configs: Sequence[Configuration]) -> None:
        batch = 1 if self.is_sparing else _BATCH
        self._try(self.compiled, batch, configs, "compiled", self.limit)

    def _try(self, count: int, batch: int, configs: Sequence, how: str, limit: float) -> None:
        for start in range(0, count, batch):
            if start and (reason := self._reason_to_stop()):
                self.notes.append(f"{count - start} more case(s) were not {how}, {reason}")
                return
            stop, is_static = min(start + batch, count), self.is_sparing and start % 2
            chosen = [config for config in configs if not (is_static and config.dynamic)]
            pairs = [(number, config) for number in range(start, stop) for config in chosen]
            label = f"cases {start + 1} to {stop} of {count}, {how}"
            found: dict[int, Outcome] = {}
            try:
                found.update(self._as_they_end(pairs, label, limit))
            finally:  # after an interrupt too
                self.outcomes += [found[position] for position in sorted(found)]
            if self._is_late() and len(found) < len(pairs):
                left = len(configs) * (count - start) - len(found)
                self.notes.append(f"{left} more attempt(s) were not made, since time ran out")
                return

    def outcomes_of(
        self, pairs: list[tuple[int, Configuration]], label: str, limit: float
    ) -> list[Outcome]:
        """Each pair has the number of a case."""
        found = dict(self._as_they_end(pairs, label, limit))
        return [found[position] for position in sorted(found)]

    def _as_they_end(self, pairs: list, label: str, limit: float) -> Iterator[tuple[int, Outcome]]:
        def is_enough(result: Outcome | Crash) -> bool:
            return _hung(result) or (self._is_late() and pairs[0][1].target != PROTOTYPE)

        pairs = [(number, config._replace(exactness=self.exactness)) for number, config in pairs]
        tasks = [(config, self.cases[n], self.seed + n, self.varied) for n, config in pairs]
        results = self.pool.as_they_end(Oracle.attempt_and_rerun, tasks, label, limit, is_enough)
        for position, result in results:
            number, config = pairs[position]
            if isinstance(result, Crash):
                result = self.oracle.of_crash(config, self.cases[number], result)
            self._tell(result)
            yield position, dataclasses.replace(result, number=number)

    def _is_late(self) -> bool:
        """An op's first cases are always tried, but one case of a model may take minutes."""
        return not self.tested.is_op and time.monotonic() > self.deadline

    def _reason_to_stop(self) -> str:
        failures = [outcome for outcome in self.outcomes if outcome.status == "failed"]
        hung = any(failure.verdict == "timed out" for failure in failures)
        # C++ is quick to try, and mostly has gaps that would hide its wrong answers.
        is_alive = any(
            not o.config.compiler.is_ours and o.status == "passed" for o in self.outcomes
        )
        is_enough = len(failures) >= _ENOUGH_FAILURES and not is_alive
        if self.is_sparing:
            told = [outcome.verdict for outcome in self.outcomes if outcome.has_values]
            is_enough = len(told) >= _ENOUGH_UNSUPPORTED and {*told} == {"not expressible"}
        if hung or is_enough:
            return "since enough had failed"
        return "since time ran out" if time.monotonic() > self.deadline else ""

    def _valid(self, function: Callable, tasks: list[tuple]) -> list[tuple[tuple, set | None]]:
        """Cases with their features, which are None if the correct result is an error."""
        results = self.pool.map(function, tasks, "reference", self.eager_limit)
        if lost := sum(isinstance(result, Crash) for result in results):
            self.notes.append(f"the reference itself crashed or hung on {lost} case(s), left out")
        self.left_out += results.count(_ASSUMED_AWAY)
        return [result for result in results if isinstance(result, tuple)]


def _hung(result: Outcome | Crash) -> bool:
    """Then the others are likely to, and each would take as long."""
    return isinstance(result, TimedOut) or getattr(result, "verdict", "") == "timed out"


def _target_written(oracle: Oracle, cases: list[tuple]) -> str | None:
    return oracle.programs.target_written(list(filter(oracle.has_values, cases)))


def _further_own(oracle: Oracle, skipped: int, count: int, seed: int) -> list[tuple]:
    try:
        with references.limited():
            cases = oracle.tested.own_cases(skipped + count, seed)[skipped:]
    except Exception:  # they may grow without end
        return []
    return [case for case in cases if all(x.numel() <= LARGEST for x in tensors_in(case))]


def _screened(oracle: Oracle, case: tuple, may_be_rejected: bool, user_given: bool) -> Screened:
    """The case with its features, or None if it would test nothing."""
    jobs.start()
    if not user_given and not oracle.is_fair(case):
        return _ASSUMED_AWAY if oracle.is_assumed_away(case) else None
    expectation = oracle.expect(case)
    if expectation.rejection and user_given:
        raise WorkbenchError(
            "the reference rejects these inputs, so there is nothing to compare with "
            f"({expectation.rejection})"
        )
    return _described(case, expectation, may_be_rejected)


def _screened_variation(oracle: Oracle, case: tuple, seed: int) -> Screened:
    case, probing = vary.variation(case, Draw(seed), oracle.tested.arguments)
    expectation = oracle.expect_of_made_up(case)
    if not expectation:
        with references.limited():
            return _ASSUMED_AWAY if oracle.is_assumed_away(case) else None
    if sum(x.numel() for x in expectation.results) > 16 * LARGEST:
        return None
    return _described(case, expectation, probing and oracle.tested.tests_rejection)


def _described(case: tuple, expectation: Expectation, may_be_rejected: bool) -> tuple | None:
    if expectation.rejection:
        return (case, None) if may_be_rejected else None
    return case, vary.features(case, expectation.results)


def _exactness(oracle: Oracle, cases: list[tuple]) -> str:
    return references.exactness(oracle.tested.reference, cases) if oracle.tested.is_op else "close"
