"""What became of one case, on one configuration; and a cause that several failures share."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from workbench.checking.oracle.compare import brief
from workbench.core import external
from workbench.errors import Origin
from workbench.support.bug_report import BugReport
from workbench.support.common.records import OWN, Compiler

PROTOTYPE = "prototype"
REJECTED = "raised an error, as the reference does"
NO_REFERENCE = "it compiles, but there is no reference to judge its results by"

_SHOWN_VALUES = 5

Status = Literal["passed", "failed", "refused"]
Verdict = Literal["right", "wrong", "crashed", "timed out", "not expressible", "unspecified"]


def in_words(stored: str) -> str:
    """A verdict or a status, as text for people shows it. The stored values are those of JSON."""
    words = {"right": "correct", "not expressible": "unsupported", "refused": "unproven"}
    return words.get(stored, stored)


class Configuration(NamedTuple):
    """How a case becomes a result. For the prototype, `runner` is the function's name."""

    target: str
    runner: str
    dynamic: Any = False
    compiler: Compiler = OWN
    exactness: str = "close"  # see `Tolerance`

    def with_workarounds(self, workarounds: bool) -> "Configuration":
        return self._replace(compiler=self.compiler._replace(workarounds=workarounds))

    @property
    def how(self) -> str:
        if self.target == PROTOTYPE:
            return self.runner
        shapes = "dynamic" if self.dynamic else "static"
        if not self.compiler.is_ours:
            return f"{shapes}, {self.runner}, {self.compiler.name}"
        return f"{shapes}, {self.runner}{'' if self.compiler.workarounds else ', no workarounds'}"

    @property
    def layers(self) -> list[str]:
        """What a case passes through, after the reference."""
        if self.target == PROTOTYPE:
            return [PROTOTYPE]
        own = [external.STAGE] if self.compiler.opt else []
        return list(dict.fromkeys(["trace", "verify", *own, "torch", self.target, self.runner]))


def _not_shown(default: Any) -> Any:
    return field(default=default, repr=False, compare=False)


@dataclass(frozen=True)
class Outcome:
    """What became of one case, on one `target`. `how` names the shapes and the runner.

    `inputs` are its arguments, and `case` describes them. `verdict`, `status` and `detail` are
    those of `layer`. The layers before that one were correct.
    """

    case: str
    config: Configuration
    status: Status
    detail: str = ""
    inputs: tuple = _not_shown(())
    has_values: bool = _not_shown(False)  # not just an empty result or an error
    layer: str = ""
    verdict: Verdict = "right"
    origin: Origin = _not_shown(Origin())
    number: int = _not_shown(0)  # of the case, within its report
    traced_on: tuple | None = _not_shown(None)  # what the program was made for, if not `inputs`
    symptom: str = _not_shown("")  # the detail less what varies from input to input
    results: tuple = _not_shown(())  # actual and expected, if they differ
    workarounds: tuple[str, ...] = _not_shown(())
    applied: frozenset[str] = _not_shown(frozenset())  # the decomposed ops of the code that ran
    raised: str = _not_shown("")  # the error's own words, where it was correct to raise one
    is_left: bool = _not_shown(False)  # by the user's command, as it was
    stage: str = _not_shown("")  # of the error, if there was one
    borrowed: tuple[str, ...] = _not_shown(())  # see `Program.borrowed`
    reference: str = _not_shown("")  # of an ONNX model: "ONNX Runtime", or "onnx.reference"

    target = property(lambda self: self.config.target)
    how = property(lambda self: self.config.how)

    def is_like(self, other: "Outcome") -> bool:
        names = "status", "verdict", "layer", "symptom"
        return all(getattr(self, name) == getattr(other, name) for name in names)

    def verdicts(self) -> list[tuple[str, Verdict]]:
        """Of each layer that the case reached."""
        before = self.config.layers[: self.config.layers.index(self.layer)]
        return [*((layer, "right") for layer in before), (self.layer, self.verdict)]

    def __str__(self) -> str:
        headline = f"{self.target} ({self.how}) {in_words(self.status)} on {self.case}"
        return f"{headline}\n{textwrap.indent(self.detail, '  ')}".rstrip()


@dataclass(frozen=True)
class Cause:
    """A group of `count` failures with one cause. `smallest` is the shrunk `Outcome`.

    `op`, `origin` and `explanation` say where it arises. If the prototype is wrong, no one line can
    be blamed. `origin` then has each line that computed something, and `values` what they named.
    """

    smallest: Outcome
    count: int = 1
    op: str = ""
    origin: Origin = field(default=Origin())
    explanation: str = ""
    values: Sequence[tuple[str, Any]] = field(default=(), repr=False)
    repro: BugReport = field(default=BugReport(), repr=False)
    arguments: Sequence[str] = field(default=(), repr=False)  # the names of an ATen op's

    ir = property(lambda self: self.repro.ir)

    def __str__(self) -> str:
        failure = self.smallest
        where = "in eager mode" if failure.target == PROTOTYPE else f"on {failure.target}"
        named = (
            f"{n} = {brief([x])}" for n, x in zip(self.arguments, failure.inputs, strict=False)
        )
        lines = [f"input: {', '.join(named) or failure.case}", failure.detail, self.explanation]
        if self.values:
            if (hidden := len(self.values) - _SHOWN_VALUES) > 0:
                lines.append(f"  ... {hidden} earlier ones are in cause.values")
            lines += [f"  {name} = {brief(x)}" for name, x in self.values[-_SHOWN_VALUES:]]
        elif self.origin.describe().rpartition("\n")[2] not in failure.detail:
            lines.append(self.origin.describe())
        return (
            f"{in_words(failure.verdict)} {where} ({failure.how}), at the layer `{failure.layer}`, "
            f"{self.count} time(s)\n{textwrap.indent(chr(10).join(filter(None, lines)), '  ')}"
        )
