"""One case, run one way, and the verdict on it."""

import contextlib
import dataclasses
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from workbench import registry, tensors
from workbench.checking import references, vary
from workbench.checking.compare import Rule, Standard, as_tensors, brief, difference
from workbench.checking.draw import Draw
from workbench.checking.outcome import PROTOTYPE, REJECTED, Outcome, Status, Verdict, Way
from workbench.checking.programs import Programs
from workbench.checking.subjects import Subject
from workbench.compiler.tracing import frames
from workbench.errors import (
    Finding,
    InvalidArgument,
    InvalidIR,
    NoLowering,
    Origin,
    Refusal,
    SubnormalWarning,
    TimedOut,
    WorkbenchError,
    first_line,
)

_OTHER_VALUES, _OTHER_SIZES = 6, 8  # further runs of a program, which cost little once it is built
_PINNED = re.compile(r"^assumed while tracing: .* == \d+$")
_LAYERS = {"load": "trace", "decompose": "trace", "onnx": "torch", "tosa-validate": "tosa"}


class Expectation(NamedTuple):
    """If the reference rejects a case, the right result is an error."""

    results: list[torch.Tensor]
    rules: list[Rule]
    rejection: str = ""

    @property
    def has_values(self) -> bool:
        return any(result.numel() for result in self.results)


class Judge:
    def __init__(self, subject: Subject, required: Sequence[str], timeout: float | None) -> None:
        self.subject, self.required, self.timeout = subject, required, timeout
        self.programs = Programs(subject, timeout)

    def expect(self, inputs: tuple) -> Expectation:
        try:
            results, rules = references.eager(self.subject.reference, inputs)
        except Exception as error:
            return Expectation([], [], first_line(error))
        if self.subject.compare:
            rules = [Rule(self.subject.compare, range(len(results)), inputs, {})]
        return Expectation(results, rules)

    def is_fair(self, inputs: tuple) -> bool:
        """Whether the source takes them, and its result is specified."""
        if not self.programs.could_take(inputs):
            return False
        with contextlib.suppress(RuntimeError, IndexError):
            return not self.subject.assume or bool(self.subject.assume(*inputs))
        return True

    def attempt(self, way: Way, inputs: tuple, traced_on: tuple | None = None) -> Outcome:
        expectation, built = self.expect(inputs), None
        try:
            with warnings.catch_warnings(record=True) as warned:
                warnings.simplefilter("always", SubnormalWarning)
                if way.target == PROTOTYPE:
                    prototype = self.subject.prototypes[way.runner]
                    actual = as_tensors(references.call(prototype, inputs, pure=self.subject.is_op))
                else:
                    built = self.programs.build(way, traced_on or inputs)
                    actual = as_tensors(self.programs.run(built, inputs))
        except Exception as error:
            return self.of_error(way, inputs, error, expectation, traced_on)
        if expectation.rejection:
            detail = f"gave a result where the reference raises {expectation.rejection}"
        else:
            standard = Standard(
                way.exactness, lambda: references.in_float64(self.subject.reference, inputs)
            )
            detail = difference(actual, expectation.results, expectation.rules, standard)
        outcome = _outcome(
            way, inputs, expectation, repaired=built.program.repairs if built else ()
        )
        if not detail:
            return outcome
        if flushed := [str(w.message) for w in warned if w.category is SubnormalWarning]:
            return _changed(outcome, "refused", "not expressible", f"{flushed[0]}\n{detail}")
        alike = [(x.shape, x.dtype) for x in actual] == [
            (x.shape, x.dtype) for x in expectation.results
        ]
        return _changed(
            outcome,
            "failed",
            "wrong",
            detail,
            symptom="values" if alike else _without_specifics(detail)[:60],
            results=(actual, expectation.results),
            traced_on=traced_on,
        )

    def of_error(
        self,
        way: Way,
        inputs: tuple,
        error: Exception,
        expectation: Expectation | None = None,
        traced_on: tuple | None = None,
    ) -> Outcome:
        expectation = expectation or Expectation([], [])
        outcome = _outcome(way, inputs, expectation)
        raised_well = way.target == PROTOTYPE or isinstance(error, InvalidArgument)
        if not isinstance(error, WorkbenchError):
            kind = Refusal if isinstance(error, NotImplementedError) else WorkbenchError
            error = kind(first_line(error), [Finding("raised", Origin(frames.raised_at(error)))])
        if raised_well and expectation.rejection and not isinstance(error, Refusal | TimedOut):
            return dataclasses.replace(outcome, detail=REJECTED)
        finding = next((f for f in error.findings if f.origin.lines), None)
        finding = finding or next(iter(error.findings), Finding(""))
        status: Status = "failed"
        verdict: Verdict = "timed out" if isinstance(error, TimedOut) else "crashed"
        if isinstance(error, Refusal | NoLowering):
            optional = way.target in registry.STATIC_TARGETS and way.target not in self.required
            verdict = "not expressible"
            status = "refused" if optional or isinstance(error, Refusal) else "failed"
        elif traced_on and isinstance(error, InvalidArgument) and _is_assumption(finding):
            status, verdict = "refused", "not expressible"
        layer = (
            "verify"
            if isinstance(error, InvalidIR)
            else _LAYERS.get(error.stage or "", error.stage)
        )
        command, error.command = error.command, None
        return _changed(
            outcome,
            status,
            verdict,
            str(error),
            layer=layer if layer in way.layers else way.layers[-1],
            origin=finding.origin,
            symptom=repr((_without_specifics(error.summary)[:60], finding.origin.lines[:1])),
            command=command,
            traced_on=traced_on,
        )

    def thoroughly(self, way: Way, inputs: tuple, seed: int, vary_values: bool) -> Outcome:
        """A program that is right is run again on other values and, if it has `?`, other sizes."""
        outcome = self.attempt(way, inputs)
        if way.target == PROTOTYPE or outcome.status != "passed" or outcome.detail:
            return outcome
        draw = Draw(seed)
        others = [vary.revalued(inputs, draw) for _ in range(_OTHER_VALUES * vary_values)]
        others += (
            self._other_sizes(way, inputs, draw, vary_values) if way.dynamic or vary_values else []
        )
        for other in others:
            with references.limited():
                if not self.is_fair(other) or self.expect(other).rejection:
                    continue
            further = self.attempt(way, other, traced_on=inputs)
            if further.status == "failed":
                return further if way.dynamic else dataclasses.replace(further, traced_on=None)
        return outcome

    def _other_sizes(
        self, way: Way, inputs: tuple, draw: Draw, vary_values: bool
    ) -> Iterator[tuple]:
        """Equal sizes change together at first, and then each on its own."""
        types = self.programs.build(way, inputs).run.signature.inputs
        if len(types) != len(vary.tensors_of(inputs)) or all(None not in t.shape for t in types):
            return

        def resized(new_size: Callable[[int], int]) -> tuple:
            return vary.resized(
                inputs, lambda i, dim, n: n if types[i].shape[dim] is not None else new_size(n)
            )

        yield resized(lambda n: n + 1)
        if not vary_values:
            return
        yield from map(resized, [lambda n: 1, lambda n: 0])
        for attempt in range(_OTHER_SIZES):
            shared = {
                n: draw.choice([0, 1, n, n, n + 1, n + 3])
                for x in vary.tensors_of(inputs)
                for n in x.shape
            }
            other = resized(shared.__getitem__ if attempt % 2 else lambda n: n + draw.integer(0, 2))
            yield vary.revalued(other, draw)


def _is_assumption(finding: Finding) -> bool:
    """Whether a failed check is the source's own, and not a size that became a constant.

    torch's shape rules take two `?` that meet to be equal. No decomposition can undo that.
    """
    in_decomposition = bool(finding.origin.names and finding.origin.lines)
    return not in_decomposition and not (finding.origin.lines and _PINNED.match(finding.message))


def _without_specifics(text: str) -> str:
    return re.sub(r"\b(u?int|b?float)\d+|\bbool\b|-?\d+|[\[\],?]", "", text.partition("\n")[0])


def _outcome(way: Way, inputs: tuple, expectation: Expectation, **more: Any) -> Outcome:
    has_values, layer = expectation.has_values, way.layers[-1]
    return Outcome(
        brief(inputs), way.target, way.how, "passed", "", inputs, has_values, layer, way=way, **more
    )


def _changed(
    outcome: Outcome, status: Status, verdict: Verdict, detail: str, **more: Any
) -> Outcome:
    traced_on = more.get("traced_on")
    if traced_on and [x.shape for x in vary.tensors_of(traced_on)] != [
        x.shape for x in vary.tensors_of(outcome.inputs)
    ]:
        types = ", ".join(str(tensors.type_of(x)) for x in vary.tensors_of(traced_on))
        detail = f"at another size than the {types} that it was traced on: {detail}"
    return dataclasses.replace(outcome, status=status, verdict=verdict, detail=detail, **more)
