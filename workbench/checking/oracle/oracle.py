"""One case on one configuration, and the verdict on it."""

import contextlib
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from workbench import errors
from workbench.checking.cases import vary
from workbench.checking.cases.draw import Draw
from workbench.checking.oracle import disputes, references
from workbench.checking.oracle.compare import Tolerance, brief, difference, of_one
from workbench.checking.oracle.outcome import (
    NO_REFERENCE,
    PROTOTYPE,
    REJECTED,
    Configuration,
    Outcome,
    Status,
    Verdict,
)
from workbench.checking.oracle.programs import Programs, fits
from workbench.checking.oracle.references import Rule
from workbench.checking.oracle.rounding import Rounding
from workbench.checking.oracle.under_test import UnderTest, unknown
from workbench.core import external
from workbench.errors import Diagnostic, InvalidArgument, Origin, Refusal, TimedOut, WorkbenchError
from workbench.support import frames, tensors
from workbench.support.common.targets import TARGETS
from workbench.support.tensors import as_tensors, tensors_in

# Further runs of a program, which cost little once it is built.
_OTHER_VALUES, _OTHER_SIZES = 6, 8
_PINNED = re.compile(r"^assumed while tracing: .* == \d+$")
_VERIFIER = re.compile(r"'[\w.]+' op ")
_INVALID = re.compile("a node is invalid|is not a valid ONNX model")
_OF_DTYPES = re.compile("dtype|scalar type|not implemented for|it takes|does not take")
_LAYERS = {"load": "trace", "decompose": "trace", "onnx": "torch"}


class Expectation(NamedTuple):
    """If the reference rejects a case, the correct result is an error."""

    results: list[torch.Tensor]
    rules: list[Rule]
    tolerance: Tolerance
    rejection: str = ""
    reference: str = ""  # of a model: which of the two gave the results
    lengths: tuple = ()  # see `_lengths`
    second: disputes.SecondOpinion | None = None  # of a model

    @property
    def has_values(self) -> bool:
        return any(result.numel() for result in self.results)

    def difference(self, actual: list[torch.Tensor], exactness: str = "close") -> str:
        tolerance = self.tolerance._replace(exactness=exactness)
        return difference(actual, self.results, self.rules, tolerance)

    def dispute(self, actual: list[torch.Tensor], exactness: str, op: str, inputs: tuple) -> str:
        """Why results that differ from these are unspecified; empty if they are wrong."""
        tolerance, expected = self.tolerance._replace(exactness=exactness), self.results
        if exactness == "close":
            expected = disputes.by_any_formula(op, inputs, actual, expected)
            if not difference(actual, expected, self.rules, tolerance):
                return disputes.BY_THE_FORMULA

        def is_settled(others: list, is_rerun: bool) -> bool:
            merged = disputes.settled(actual, expected, others, tolerance, is_rerun)
            return not difference(actual, merged, self.rules, tolerance)

        if tolerance.measured and not all(result.isfinite().all() for result in self.results):
            if is_settled(tolerance.measured.exact, True):
                return disputes.WITH_FLOAT64
            if not self.second and is_settled(tolerance.measured.strided, True):
                return disputes.BY_THE_LAYOUT
        if not (others := self.second and self.second.results):
            return ""
        got, usual, other = ([x.shape for x in side] for side in (actual, self.results, others))
        if got == other != usual:  # then they agree on no element
            return disputes.BETWEEN_REFERENCES
        return disputes.BETWEEN_REFERENCES if is_settled(others, False) else ""


class Oracle:
    def __init__(
        self,
        tested: UnderTest,
        required: Sequence[str],
        timeout: float | None,
        tolerance: Tolerance | None = None,
    ) -> None:
        self.tested, self.required, self.timeout = tested, required, timeout
        self.tolerance = tolerance or Tolerance()
        self.programs = Programs(tested, timeout)

    def expect(self, inputs: tuple) -> Expectation:
        references.latest.set("")
        try:
            returned, rules = references.eager(self.tested.reference, inputs)
            results, name = as_tensors(returned), references.latest.get()
        except Exception as error:
            return Expectation([], [], self.tolerance, errors.first_line(error))
        if self.tested.compare:
            rules = [Rule(self.tested.compare, range(len(results)), inputs, {})]
        measured = Rounding(self.tested.reference, self.tested.in_float64, inputs, results)
        tolerance = self.tolerance._replace(measured=measured)
        if not name:
            return Expectation(results, rules, tolerance)
        second = disputes.SecondOpinion(self.tested.reference, inputs, name)
        return Expectation(results, rules, tolerance, "", name, _lengths(returned), second)

    def is_fair(self, inputs: tuple) -> bool:
        """Whether the source takes them, and its result is specified."""
        return self._is_taken(inputs) and _holds(self.tested.assume, inputs)

    def is_assumed_away(self, inputs: tuple) -> bool:
        """Whether the op's `assume` alone leaves the case out."""
        return self._is_taken(inputs) and not _holds(self.tested.assume, inputs)

    def _is_taken(self, inputs: tuple) -> bool:
        return fits(inputs, self.programs.declared) and _holds(self.tested.only, inputs)

    def has_values(self, inputs: tuple) -> bool:
        return self.is_fair(inputs) and self.expect(inputs).has_values

    def expect_of_made_up(self, inputs: tuple) -> Expectation | None:
        """Within tight limits; None if the case is not fair."""
        with references.limited():
            return self.expect(inputs) if self.is_fair(inputs) else None

    def attempt(
        self,
        config: Configuration,
        inputs: tuple,
        traced_on: tuple | None = None,
        expectation: Expectation | None = None,
    ) -> Outcome:
        """With `traced_on`, the program is the one made for those inputs."""
        expectation = expectation or self.expect(inputs)
        outcome = _passed(config, inputs, traced_on, expectation.has_values)
        outcome, lengths = replace(outcome, reference=expectation.reference), expectation.lengths
        try:
            with warnings.catch_warnings(record=True) as warned:
                warnings.simplefilter("always", errors.SubnormalWarning)
                warnings.simplefilter("always", errors.SourceWarning)
                if config.target == PROTOTYPE:
                    prototype = self.tested.prototypes[config.runner]
                    actual = as_tensors(references.call(prototype, inputs, pure=self.tested.is_op))
                else:
                    self.tested.require_reached(inputs)
                    function = self.programs.build(config, traced_on or inputs)
                    outcome = replace(outcome, workarounds=tuple(function.workarounds))
                    applied, borrowed = self.programs.applied, self.programs.borrowed
                    outcome = replace(outcome, applied=applied, borrowed=borrowed)
                    if self.tested.reference is unknown and not inputs:
                        return _changed(outcome, "refused", "not expressible", NO_REFERENCE)
                    actual = as_tensors(returned := self.programs.run(function, inputs))
                    if lengths and any(function.containers.results):
                        lengths = _lengths(returned if type(returned) is tuple else [returned])
        except Exception as error:
            if config.target != PROTOTYPE:
                outcome = replace(outcome, applied=self.programs.applied)
            found = self._of_error(outcome, error, bool(expectation.rejection))
            is_rejection = _is_rejection(config, error) and found.verdict == "crashed"
            outcome = replace(outcome, raised=found.detail)
            if is_rejection and expectation.second and expectation.second.rejects:
                return _unspecified(outcome, disputes.BETWEEN_REFERENCES, found.detail)
            if is_rejection and found.stage == "load" and self._is_by_rule(inputs, found.detail):
                return _unspecified(outcome, disputes.WITH_THE_SHAPE_RULE, found.detail)
            if is_rejection and self._is_taken_only_while_empty(inputs, found.detail):
                return _unspecified(outcome, disputes.WHILE_EMPTY, found.detail)
            return found
        if self.tested.reference is unknown:
            return _changed(
                outcome, "refused", "not expressible", f"{NO_REFERENCE}: {brief(actual)}"
            )
        if expectation.rejection:
            detail = f"gave a result where the reference raises {expectation.rejection}"
        elif lengths != expectation.lengths:
            detail = f"the results are {', '.join(lengths)}, not {', '.join(expectation.lengths)}"
        else:
            detail = expectation.difference(actual, config.exactness)
        if not detail:
            return outcome
        detail += "".join(f"\n{w.message}" for w in warned if w.category is errors.SourceWarning)
        flushing = [str(w.message) for w in warned if w.category is errors.SubnormalWarning]
        if flushing and self._is_correct_but_for_subnormals(inputs, actual, expectation):
            return _changed(outcome, "refused", "not expressible", f"{flushing[0]}\n{detail}")
        is_comparable = lengths == expectation.lengths and not expectation.rejection
        if is_comparable and (
            why := expectation.dispute(actual, config.exactness, self.tested.name, inputs)
        ):
            return _unspecified(outcome, why, detail)
        results = actual, expectation.results
        got, wanted = ([*map(tensors.type_of, side)] for side in results)
        is_traced = config.target != PROTOTYPE and not expectation.rejection
        if is_traced and got != wanted and self._is_by_rule(inputs, actual):
            return _unspecified(outcome, disputes.WITH_THE_SHAPE_RULE, detail)
        symptom = "values" if got == wanted else _without_specifics(detail)
        layer = (
            external.STAGE if config.compiler.opt else outcome.layer
        )  # which is what is under test
        outcome = replace(outcome, symptom=symptom, results=results, layer=layer)
        return _changed(outcome, "failed", "wrong", detail)

    def _is_by_rule(self, inputs: tuple, got: list | str) -> bool:
        is_aten = self.tested.tests_rejection
        return is_aten and disputes.follows_the_shape_rule(self.tested.reference, inputs, got)

    def _is_taken_only_while_empty(self, inputs: tuple, objection: str) -> bool:
        """Whether the reference, too, objects to their dtypes once they have elements."""
        if all(x.numel() for x in tensors_in(inputs)) or not _OF_DTYPES.search(objection):
            return False
        filled = self.expect_of_made_up(vary.resized(inputs, lambda _, __, size: size or 1))
        return bool(filled and _OF_DTYPES.search(filled.rejection))

    def _is_correct_but_for_subnormals(
        self, inputs: tuple, actual: list, exact: Expectation
    ) -> bool:
        """Each result must be the reference's, or the reference's with zero for each subnormal."""
        flushed = self.expect(_flushed(inputs))
        if not len(actual) == len(flushed.results) == len(exact.results):
            return False
        if not flushed._replace(results=_flushed(flushed.results)).difference(_flushed(actual)):
            return True
        return not any(
            all(of_one(got, side.results[n], side.tolerance, n) for side in (exact, flushed))
            for n, got in enumerate(actual)
        )

    def of_crash(self, config: Configuration, inputs: tuple, crash: Exception) -> Outcome:
        """Of the process that made the attempt."""
        return self._of_error(_passed(config, inputs, None, False), crash, False)

    def _of_error(self, outcome: Outcome, error: Exception, is_expected: bool) -> Outcome:
        config = outcome.config
        raised_well = config.target == PROTOTYPE or isinstance(error, InvalidArgument)
        is_malformed = _wrote_invalid_ir(config, error)
        if (
            not config.compiler.is_ours
            and isinstance(error, errors.NoLowering)
            and not is_malformed
        ):
            raised_well = True  # that is how a pattern rejects
        if not isinstance(error, WorkbenchError):
            kind = Refusal if isinstance(error, NotImplementedError) else WorkbenchError
            lines = frames.raised_at(error)
            error = kind(
                errors.first_line(error), [Diagnostic("raised", Origin(lines))] if lines else []
            )
        if is_malformed:
            error.summary = "the compiler wrote IR that does not verify"
        if raised_well and is_expected and not isinstance(error, Refusal | TimedOut):
            error.command = None
            return replace(outcome, detail=REJECTED, raised=str(error))
        finding = min(error.findings, key=lambda f: not f.origin.lines, default=Diagnostic(""))
        status: Status = "failed"
        verdict: Verdict = "timed out" if isinstance(error, TimedOut) else "crashed"
        is_static = config.target in TARGETS and TARGETS[config.target].is_static
        # No fault of another's compiler: it never got the IR, or what it wrote was valid.
        is_beside = error.stage == "load" or (is_static and error.stage == config.runner)
        if not config.compiler.is_ours and is_beside and not isinstance(error, errors.Crash):
            status, verdict = "refused", "not expressible"
        elif isinstance(error, Refusal | errors.NoLowering) and not is_malformed:
            optional = is_static and config.target not in self.required
            verdict = "not expressible"
            status = "refused" if optional or isinstance(error, Refusal) else "failed"
        elif outcome.traced_on and isinstance(error, InvalidArgument) and _is_assumption(finding):
            status, verdict = "refused", "not expressible"
        stage = (error.stage or "").removesuffix("-validate")
        is_invalid = isinstance(error, errors.InvalidIR) and not config.compiler.opt
        layer = "verify" if is_invalid else _LAYERS.get(stage, stage)
        layer = layer if layer in config.layers else config.layers[-1]
        # Of another's C++ there is no line, so only the message tells one fault from another.
        place = (
            finding.origin.lines[:1]
            if config.compiler.is_ours
            else _without_specifics(finding.message)
        )
        symptom = repr((_without_specifics(error.summary), place))
        error.command = None  # it names a file, which would differ from run to run
        outcome = replace(outcome, layer=layer, origin=finding.origin, symptom=symptom)
        outcome = replace(outcome, is_left=isinstance(error, errors.LeftAsItWas), stage=stage)
        return _changed(outcome, status, verdict, str(error))

    def attempt_and_rerun(
        self, config: Configuration, inputs: tuple, seed: int, varied: bool
    ) -> Outcome:
        """A program that is correct runs again on other values and, if it has `?`, other sizes."""
        outcome = self.attempt(config, inputs)
        has_run = outcome.verdict == "unspecified" or (
            outcome.status == "passed" and not outcome.detail
        )
        if config.target == PROTOTYPE or not has_run or outcome.raised:
            return outcome
        draw = Draw(seed)
        others = [vary.revalued(inputs, draw) for _ in range(_OTHER_VALUES if varied else 0)]
        if config.dynamic or varied:
            others += self._other_sizes(config, inputs, draw, varied)
        is_strict = varied and self.tested.tests_rejection and not TARGETS[config.target].is_static
        for number, other in enumerate(others + (vary.at_edges(inputs, draw) if is_strict else [])):
            expectation = self.expect_of_made_up(other)
            if expectation and (not expectation.rejection or number >= len(others)):
                further = self.attempt(config, other, inputs, expectation)
                if further.status == "failed":
                    if further.case == outcome.case:
                        further = replace(further, case=f"{further.case} (other values)")
                    return further if config.dynamic else replace(further, traced_on=None)
        return outcome

    def _other_sizes(
        self, config: Configuration, inputs: tuple, draw: Draw, varied: bool
    ) -> Iterator[tuple]:
        """Equal sizes change together at first, and then each on its own."""
        types = self.programs.build(config, inputs).signature.inputs
        is_free = [[size is None for size in value_type.shape] for value_type in types]
        if len(types) != len(tensors_in(inputs)) or not any(map(any, is_free)):
            return

        def resized(new_size: Callable[[int], int]) -> tuple:
            return vary.resized(inputs, lambda i, d, n: new_size(n) if is_free[i][d] else n)

        yield resized(lambda n: n + 1)
        if not varied:
            return
        yield from map(resized, [lambda n: 1, lambda n: 0])
        sizes = [n for x in tensors_in(inputs) for n in x.shape]
        for attempt in range(_OTHER_SIZES):
            shared = {n: draw.choice([0, 1, n, n, n + 1, n + 3]) for n in sizes}
            other = resized(shared.__getitem__ if attempt % 2 else lambda n: n + draw.integer(0, 2))
            yield vary.revalued(other, draw)


def _holds(condition: Callable | None, inputs: tuple) -> bool:
    """A case on which it raises is for the reference to reject."""
    with contextlib.suppress(RuntimeError, IndexError):
        return not condition or bool(condition(*inputs))
    return True


def _is_rejection(config: Configuration, error: Exception) -> bool:
    """Whether it finds fault with the case. At the stage `load`, ONNX's own inference does."""
    is_invalid = getattr(error, "stage", "") == "load" and bool(_INVALID.search(str(error)))
    return config.target == PROTOTYPE or isinstance(error, InvalidArgument) or is_invalid


def _unspecified(outcome: Outcome, why: str, detail: str) -> Outcome:
    return replace(outcome, status="refused", verdict="unspecified", detail=f"{why}\n{detail}")


def _lengths(results: Sequence) -> tuple[str, ...]:
    """Of a model's results, whose tensors are then compared in one flat list."""
    return tuple(
        f"a list of {len(x)}" if isinstance(x, list) else "None" if x is None else "a tensor"
        for x in results
    )


def _flushed(values: Any) -> Any:
    def flush(_: int, x: torch.Tensor) -> torch.Tensor:
        if not x.is_floating_point() or x.dtype == torch.float16:  # which is widened first
            return x
        return torch.where(x.abs() < torch.finfo(x.dtype).tiny, x * 0, x)

    return tensors.map_tensors(values, flush)


def _wrote_invalid_ir(config: Configuration, error: Exception) -> bool:
    """The compiler under test did, which is a fault and not a lack of a lowering."""
    if not isinstance(error, errors.NoLowering) or config.compiler.is_ours:
        return False
    stages = [external.STAGE] if config.compiler.opt else ["onnx", "torch", config.target]
    return error.stage in stages and any(_VERIFIER.search(f.message) for f in error.findings)


def _is_assumption(finding: Diagnostic) -> bool:
    """Whether a failed check is the source's own, and not a size that became a constant.

    torch's shape rules take two `?` that meet to be equal. No decomposition can undo that, nor
    give `squeeze` a rank that depends on a `?`.
    """
    if "aten.squeeze: needs" in finding.message:
        return True
    in_decomposition = bool(finding.origin.names and finding.origin.lines)
    return not in_decomposition and not (finding.origin.lines and _PINNED.match(finding.message))


def _without_specifics(text: str) -> str:
    specifics = r"\b(u?int|b?float)\d+|\bbool\b|-?\d+|[\[\],?]"
    return re.sub(specifics, "", text.partition("\n")[0])[:60]


def _passed(
    config: Configuration, inputs: tuple, traced_on: tuple | None, has_values: bool
) -> Outcome:
    case, last = brief(inputs), config.layers[-1]
    return Outcome(case, config, "passed", "", inputs, has_values, last, traced_on=traced_on)


def _changed(outcome: Outcome, status: Status, verdict: Verdict, detail: str) -> Outcome:
    cases = outcome.inputs, outcome.traced_on or outcome.inputs
    given, traced = (", ".join(str(tensors.type_of(x)) for x in tensors_in(c)) for c in cases)
    if given != traced:
        detail = f"at another size than the {traced} that it was traced on: {detail}"
    return replace(outcome, status=status, verdict=verdict, detail=detail)
