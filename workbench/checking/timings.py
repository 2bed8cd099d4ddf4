"""What `bench` measured."""

import json
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from workbench.checking import export

EAGER, ONNX_RUNTIME = "eager torch", "ONNX Runtime"
JSON_VERSION = 1


@dataclass
class Timing:
    """One peer at one size. `status` is ok, wrong, failed or timed out; only ok has times."""

    peer: str
    size: int
    case: str
    status: str = "ok"
    detail: str = ""
    seconds: list[float] = field(default_factory=list, repr=False)
    transfers: list[float] = field(default_factory=list, repr=False)

    def fail(self, status: str, detail: str) -> None:
        self.status, self.detail = status, detail.partition("\n")[0]
        self.seconds, self.transfers = [], []

    @property
    def median(self) -> float | None:
        return statistics.median(self.seconds) if self.seconds else None

    @property
    def quartiles(self) -> list[float]:
        return (
            statistics.quantiles(self.seconds * 2, method="inclusive")[::2] if self.seconds else []
        )

    @property
    def transfer(self) -> float | None:
        """What a call costs on top, to reach the worker and come back."""
        return statistics.median(self.transfers) if self.transfers and self.peer != EAGER else None


@dataclass(frozen=True)
class Benchmark:
    subject: str
    timings: Sequence[Timing]
    threads: int
    dynamic: bool

    @property
    def ok(self) -> bool:
        """Whether our own compiled code was right, and so was timed, everywhere."""
        return all(
            timing.status == "ok" for timing in self.timings if timing.peer.startswith("ours")
        )

    def ratio(self, timing: Timing) -> float | None:
        """Its median over that of the first peer: eager torch, or ONNX Runtime for a model."""
        base = next(other for other in self.timings if other.size == timing.size).median
        return timing.median / base if timing.median and base else None

    def to_json(self) -> str:
        names = ("peer", "size", "case", "status", "detail", "median", "quartiles", "transfer")
        rows = [
            {name: getattr(t, name) for name in names} | {"ratio": self.ratio(t)}
            for t in self.timings
        ]
        head = {
            "version": JSON_VERSION,
            "subject": self.subject,
            "threads": self.threads,
            "dynamic": self.dynamic,
        }
        return json.dumps(head | {"timings": rows, "versions": export.versions()}, indent=1)

    def __repr__(self) -> str:
        shapes = "dynamic" if self.dynamic else "static"
        lines = [f"{self.subject}: {shapes} shapes, {self.threads} thread(s); the jit has only one"]
        for size in dict.fromkeys(timing.size for timing in self.timings):
            rows = [timing for timing in self.timings if timing.size == size]
            lines += [
                "",
                rows[0].case[:90],
                f"  {'':<15}{'median ms':>10}{'quartiles':>20}{'ratio':>8}{'transfer ms':>13}",
            ]
            lines += map(self._row, rows)
        return "\n".join(lines)

    def _row(self, timing: Timing) -> str:
        if timing.status != "ok":
            return f"  {timing.peer:<15}{timing.status:>10}: {timing.detail[:70]}"
        spread = " to ".join(map(_milliseconds, timing.quartiles))
        ratio = f"{ratio:.2f}" if (ratio := self.ratio(timing)) else ""
        median, transfer = _milliseconds(timing.median), _milliseconds(timing.transfer)
        return f"  {timing.peer:<15}{median:>10}{spread:>20}{ratio:>8}{transfer:>13}"

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict, dict]:
        from workbench.display.plots import bundle  # loaded only where there is a notebook

        return bundle(self)


def _milliseconds(seconds: float | None) -> str:
    return (
        ""
        if seconds is None
        else f"{1000 * seconds:.3g}"
        if seconds < 1
        else f"{1000 * seconds:.0f}"
    )
