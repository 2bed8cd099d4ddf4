"""The least input that fails the same way."""

import time
from collections.abc import Iterator

import torch

from workbench import tensors
from workbench.checking.cases import simpler
from workbench.checking.judging.judge import Judge
from workbench.checking.judging.outcome import Outcome
from workbench.checking.judging.programs import fits

MOST_ATTEMPTS = 400
MOST_SECONDS = 20.0


def shrink(judge: Judge, failure: Outcome) -> Outcome:
    """Greedy: shapes first, since they decide most, and then values, which need no new program."""
    if failure.verdict == "timed out":
        return failure
    deadline, attempts = time.monotonic() + MOST_SECONDS, iter(range(1, MOST_ATTEMPTS + 1))
    was_rejected = bool(judge.expect(failure.inputs).rejection)

    def outcomes(candidates: Iterator[tuple]) -> Iterator[Outcome]:
        for inputs in candidates:
            if time.monotonic() > deadline:
                return
            is_whole = all(a.has_default_value() for a in judge.subject.arguments[len(inputs) :])
            expectation = judge.expect_of_made_up(inputs) if is_whole else None
            if expectation and bool(expectation.rejection) == was_rejected:
                if not next(attempts, 0):
                    return
                traced_on = _program_for(judge, failure, inputs)
                yield judge.attempt(failure.route, inputs, traced_on, expectation)

    for simplify in (simpler.smaller, simpler.plainer):
        while found := next(filter(failure.is_like, outcomes(simplify(failure.inputs))), None):
            failure = found
    return failure


def _program_for(judge: Judge, failure: Outcome, inputs: tuple) -> tuple | None:
    """A dynamic program that was built stays as it is, and takes whatever fits its signature."""
    if failure.traced_on is None:
        return None
    given, traced = (
        [x for x in tensors.leaves(case) if not torch.is_tensor(x)]
        for case in (inputs, failure.traced_on)
    )
    declared = judge.programs.build(failure.route, failure.traced_on).signature.inputs
    return failure.traced_on if given == traced and fits(inputs, declared) else None
