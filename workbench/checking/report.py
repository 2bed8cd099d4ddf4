"""What `check` found."""

import json
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from html import escape

from workbench.checking import end_to_end, export
from workbench.checking.oracle.outcome import PROTOTYPE, REJECTED, Cause, Outcome, Status, in_words
from workbench.checking.report_html import cause_html, matrix_html
from workbench.core import registry
from workbench.errors import CheckFailed, WorkbenchError
from workbench.support import files
from workbench.support.bug_report import quoted, versions
from workbench.support.common.records import EVALUATOR, RUNTIME
from workbench.support.drawing.html import GREEN, GREY, RED, coloured, folded

UPSTREAM_FAULT = "Correct here, but only because the workbench works around a fault of torch-mlir:"
JSON_VERSION = 1
_SHOWN_CAUSES, _DRAWN_CAUSES = 6, 3


@dataclass(frozen=True)
class Report:
    """What `wb.check` found.

    `causes` has one `Cause` for each kind of failure. `upstream_faults` has one for each wrong
    result that only a workaround prevents. `left_out` counts the cases that `assume` left out.
    """

    subject: str
    outcomes: Sequence[Outcome]
    required: Sequence[str] = ()  # the targets that were asked for by name
    causes: Sequence[Cause] = ()
    upstream_faults: Sequence[Cause] = ()
    seed: int = 0
    notes: Sequence[str] = ()
    others: Mapping[str, str] = field(default_factory=dict)  # by target, the variant that ran there
    without_reference: Sequence[Cause] = ()  # of MLIR, for a bug report
    is_stopped: bool = False  # by an interrupt
    left_out: int = 0

    @property
    def passed(self) -> list[Outcome]:
        """The outcomes that are correct."""
        return self._with("passed")

    @property
    def failures(self) -> list[Outcome]:
        """The outcomes that failed."""
        return self._with("failed")

    @property
    def refusals(self) -> list[Outcome]:
        """The outcomes that are unsupported for a known limit."""
        return [outcome for outcome in self._with("refused") if outcome.verdict != "unspecified"]

    @property
    def unspecified(self) -> list[Outcome]:
        """The outcomes on which the references disagree. They neither pass nor fail."""
        return [outcome for outcome in self.outcomes if outcome.verdict == "unspecified"]

    @property
    def borrowed(self) -> tuple[str, ...]:
        """The ops for which PyTorch's own decomposition ran, or ONNX's own function."""
        return tuple(sorted({name for outcome in self.outcomes for name in outcome.borrowed}))

    @property
    def ok(self) -> bool:
        """Whether nothing failed, and compiled code gave correct results on each named target."""
        own = [o for o in self.outcomes if o.target != PROTOTYPE and o.target not in self.others]
        right = [o for o in own if o.status == "passed" and o.detail != REJECTED]
        # An empty result proves nothing of a function that refuses the cases with values.
        ran = any(o.has_values for o in right) or (right and not any(o.has_values for o in own))
        return bool(ran) and not (
            self.failures or self._unproven() or self._left() or self.is_stopped
        )

    def assert_ok(self) -> "Report":
        """Returns the report if it is ok, or else raises an error with the counterexamples."""
        if self.ok:
            return self
        error = CheckFailed(repr(self))
        error.report, error.reporter = self, lambda _, path: self.bug_report(path)
        raise error

    def headline(self) -> str:
        """That it is ok, or why not, in one line."""
        if self.ok:
            return f"{self.subject}: ok"
        why = str(self.causes[0]) if self.causes else self.remarks()[-1]
        return f"{self.subject}: NOT ok: {why.splitlines()[0]}"

    def layers(self) -> dict[str, dict[str, int]]:
        """How often each layer had each verdict. What fails at one layer reaches no later one."""
        counts = {"reference": Counter(right=len({outcome.number for outcome in self.outcomes}))}
        for outcome in self.outcomes:
            for layer, verdict in outcome.verdicts():
                counts.setdefault(layer, Counter())[verdict] += 1
        return {layer: dict(verdicts) for layer, verdicts in counts.items()}

    def to_json(self) -> str:
        """All of it, as version 1 of the format."""
        data = {
            "version": JSON_VERSION,
            "subject": self.subject,
            "ok": self.ok,
            "seed": self.seed,
            "layers": self.layers(),
            "causes": list(map(export.cause_data, self.causes)),
            "upstream_faults": list(map(export.cause_data, self.upstream_faults)),
            "notes": list(self.notes),
            "left_out": self.left_out,
            "borrowed": list(self.borrowed),
            "outcomes": list(map(export.outcome_data, self.outcomes)),
            "versions": versions(),
        }
        return json.dumps(data, indent=1, allow_nan=False)

    def bug_report(self, path: str | os.PathLike | None = None, *, cause: int = 0) -> str:
        """Markdown for one cause, with its IR, input, command and versions. `path` must be new."""
        known = [*self.causes, *self.upstream_faults, *self.without_reference]
        if cause not in range(len(known)):
            raise WorkbenchError(f"there is no cause {cause}: the check found {len(known)}")
        failure = known[cause].smallest
        title = (
            f"{quoted(self.subject)}: {in_words(failure.verdict)} at the layer `{failure.layer}`"
        )
        return known[cause].repro.markdown(title, str(known[cause]), path)

    def e2e_tests(self, path: str | os.PathLike | None = None) -> str:
        """The smallest failures and a few varied passes, for torch-mlir's end-to-end suite."""
        failures = [cause.smallest for cause in [*self.causes, *self.upstream_faults]]
        end_to_end.require_aten(self.subject)
        outcomes = {registry.op_named(self.subject): (failures, self.passed)}
        return files.written_new(path, end_to_end.tests(outcomes))

    def _unproven(self) -> list[str]:
        proven = {outcome.target for outcome in self.passed if outcome.has_values}
        refusing = {outcome.target for outcome in self._with("refused")}
        tried = {outcome.target for outcome in self.outcomes}
        return [t for t in self.required if t in refusing - proven or t not in tried]

    def _left(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.is_left and outcome.has_values]

    def _with(self, status: Status) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.status == status]

    def __bool__(self) -> bool:
        return self.ok

    def remarks(self) -> list[str]:
        """Why the report may prove less than its counts suggest."""
        lines = list(self.notes)
        lines += [f"on {target} the variant {name} ran" for target, name in self.others.items()]
        for source, is_onnx in [("PyTorch", False), ("ONNX", True)]:
            if ops := [op for op in self.borrowed if op.startswith("onnx.") == is_onnx]:
                lines.append(f"fallback decompositions from {source}: {', '.join(ops)}")
        if count := len({o.number for o in self.outcomes if o.reference == EVALUATOR}):
            lines.append(
                f"in {count} case(s) the reference is {EVALUATOR}: {RUNTIME} cannot run it"
            )
        if rejected := {o.number for o in self.passed if o.detail == REJECTED}:
            lines.append(f"in {len(rejected)} case(s) the correct result was an error")
        if self.left_out:
            lines.append(f"the op's `assume` left out {self.left_out} case(s)")
        disputed = {(o.number, o.detail.splitlines()[0]) for o in self.unspecified}
        for why, count in sorted(Counter(why for _, why in disputed).items()):
            lines.append(f"in {count} case(s) the result is unspecified: {why}")
        others = (outcome for outcome in self.refusals if not outcome.is_left)
        reasons = Counter((o.target, o.detail.splitlines()[0]) for o in others)
        lines += [
            f"{count} unsupported on {target}: {why}" for (target, why), count in reasons.items()
        ]
        if left := self._left():
            cases = len({outcome.number for outcome in left})
            lines.append(f"in {cases} case(s), such as {left[0].case}: {left[0].detail}")
        elif self.is_stopped:
            lines.append("it was stopped, and this is what it had found")
        elif not self.ok and not self.failures:
            lines.append(f"no result was correct on {', '.join(self._unproven()) or 'any target'}")
        return lines

    def __repr__(self) -> str:
        lines = [f"{self.subject}: {'ok' if self.ok else 'NOT ok'}"]
        for target, how in dict.fromkeys((o.target, o.how) for o in self.outcomes):
            counts = Counter(o.verdict for o in self.outcomes if (o.target, o.how) == (target, how))
            tally = ", ".join(
                f"{count} {in_words(verdict)}" for verdict, count in counts.most_common()
            )
            lines.append(f"  {target:<10} {how:<25} {tally}")
        lines += self.remarks()
        lines += [f"\n{cause}" for cause in self.causes[:_SHOWN_CAUSES]]
        if len(self.causes) > _SHOWN_CAUSES:
            lines.append(f"... and {len(self.causes) - _SHOWN_CAUSES} more in report.causes")
        lines += [f"\n{UPSTREAM_FAULT}\n{cause}" for cause in self.upstream_faults]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        verdict = coloured("✓ ok", GREEN) if self.ok else coloured("✗ NOT ok", RED)
        parts = [f"<p><b>{escape(self.subject)}: {verdict}</b></p>"]
        parts += [cause_html(cause, n < _DRAWN_CAUSES) for n, cause in enumerate(self.causes)]
        parts.append(matrix_html(self.outcomes))
        parts += [f"<div>{coloured(remark, GREY)}</div>" for remark in self.remarks()]
        if faults := self.upstream_faults:
            body = "".join(cause_html(cause, n == 0) for n, cause in enumerate(faults))
            parts.append(folded(escape(UPSTREAM_FAULT), body))
        return f"<div>{''.join(parts)}</div>"
