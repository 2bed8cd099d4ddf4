"""What `check` found."""

import textwrap
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

PROTOTYPE = "prototype"
REJECTED = "raised an error, as the reference does"
_SHOWN_FAILURES = 5

Status = Literal["passed", "failed", "refused"]


@dataclass(frozen=True)
class Outcome:
    """One case, run one way: as the eager prototype, or compiled for a target and a runner."""

    case: str
    target: str
    how: str
    status: Status
    detail: str = ""
    inputs: tuple = field(default=(), repr=False, compare=False)
    has_values: bool = field(default=False, repr=False)  # not just an empty result or an error

    def __str__(self) -> str:
        headline = f"{self.target} ({self.how}) {self.status} on {self.case}"
        return f"{headline}\n{textwrap.indent(self.detail, '  ')}".rstrip()


@dataclass(frozen=True)
class Report:
    subject: str
    outcomes: Sequence[Outcome]
    required: Sequence[str] = ()  # the targets that were asked for by name

    @property
    def passed(self) -> list[Outcome]:
        return self._with("passed")

    @property
    def failures(self) -> list[Outcome]:
        return self._with("failed")

    @property
    def refusals(self) -> list[Outcome]:
        return self._with("refused")

    @property
    def ok(self) -> bool:
        """Nothing failed, compiled code gave results, and no named target only refused."""
        ran = any(o.target != PROTOTYPE and o.detail != REJECTED for o in self.passed)
        return ran and not self.failures and not self._unproven()

    def _unproven(self) -> list[str]:
        proven = {outcome.target for outcome in self.passed if outcome.has_values}
        refusing = {outcome.target for outcome in self.refusals}
        return [target for target in self.required if target in refusing - proven]

    def _with(self, status: Status) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.status == status]

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        lines = [f"{self.subject}: {'ok' if self.ok else 'NOT ok'}"]
        for target, how in dict.fromkeys((o.target, o.how) for o in self.outcomes):
            counts = Counter(o.status for o in self.outcomes if (o.target, o.how) == (target, how))
            tally = ", ".join(
                f"{counts[s]} {s}" for s in ("passed", "failed", "refused") if counts[s]
            )
            lines.append(f"  {target:<10} {how:<22} {tally}")
        if rejected := {o.case for o in self.passed if o.detail == REJECTED}:
            lines.append(f"in {len(rejected)} case(s) the right result was an error")
        reasons = Counter((o.target, o.detail.splitlines()[0]) for o in self.refusals)
        lines += [f"{count} refused on {target}: {why}" for (target, why), count in reasons.items()]
        lines += map(str, self.failures[:_SHOWN_FAILURES])
        if len(self.failures) > _SHOWN_FAILURES:
            lines.append(f"... and {len(self.failures) - _SHOWN_FAILURES} more in report.failures")
        return "\n".join(lines)
