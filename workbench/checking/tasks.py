"""The pieces of a check that its processes share out."""

import contextlib
from collections.abc import Sequence

from workbench.checking import references, vary
from workbench.checking.blame import blame
from workbench.checking.draw import Draw
from workbench.checking.judge import Judge
from workbench.checking.outcome import PROTOTYPE, Cause, Outcome, Way
from workbench.checking.samples import LARGEST
from workbench.checking.shrink import shrink
from workbench.checking.subjects import Subject
from workbench.errors import WorkbenchError
from workbench.runtime import worker

Screened = tuple[tuple, set | None] | None


class Tasks:
    def __init__(self, subject: Subject, required: Sequence[str], timeout: float | None) -> None:
        self.subject, self.judge = subject, Judge(subject, required, timeout)

    def given(self, case: tuple, may_be_rejected: bool, chosen: bool) -> Screened:
        """The case with its features, or None if it would test nothing."""
        worker.start()
        if not chosen and not self.judge.is_fair(case):
            return None
        expectation = self.judge.expect(case)
        if not expectation.rejection:
            return case, vary.features(case, expectation.has_values)
        if chosen:
            raise WorkbenchError(
                "the reference rejects these inputs, so there is nothing to compare with "
                f"({expectation.rejection})"
            )
        return (case, None) if may_be_rejected else None

    def varied(self, case: tuple, seed: int) -> Screened:
        case, probing = vary.variation(case, Draw(seed), self.subject.arguments)
        with references.limited():
            results = self.judge.expect(case).results
            if sum(result.numel() for result in results) > 16 * LARGEST:
                return None
            return self.given(case, probing and self.subject.tests_rejection, False)

    def exactness_on(self, cases: list[tuple]) -> str:
        return (
            references.exactness(self.subject.reference, cases) if self.subject.is_op else "close"
        )

    def outcome(self, way: Way, case: tuple, seed: int, vary_values: bool) -> Outcome:
        return self.judge.thoroughly(way, case, seed, vary_values)

    def without_repairs(self, passed: Outcome) -> Outcome:
        return self.judge.thoroughly(
            passed.way._replace(repairs=False), passed.inputs, passed.number, True
        )

    def cause(self, failure: Outcome) -> Cause:
        """What is wrong in eager mode too is best shown there."""
        if failure.target != PROTOTYPE:
            eager = (
                self.judge.attempt(
                    Way(PROTOTYPE, name, exactness=failure.way.exactness), failure.inputs
                )
                for name in self.subject.prototypes
            )
            failure = next((outcome for outcome in eager if outcome.status == "failed"), failure)
        with contextlib.suppress(Exception):  # a failure is never lost for want of a smaller one
            failure = shrink(self.judge, failure)
        return blame(self.judge, failure)
