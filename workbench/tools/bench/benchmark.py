"""What `bench` returns: a table, JSON, and in a notebook a plot."""

import itertools
import json
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from matplotlib.figure import Figure

from workbench.support.bug_report import versions
from workbench.support.common.records import EXTERNAL, OURS, UPSTREAM
from workbench.support.common.targets import RUNNERS
from workbench.support.drawing.html import GREY, STORE_INSTEAD, folded, image_html, text_html
from workbench.support.drawing.pictures import as_png

EAGER, ONNX_RUNTIME = "eager torch", "ONNX Runtime"
JSON_VERSION = 1
_COLOURS = {OURS: "#1f6fc5", EXTERNAL: "#a23fb5", UPSTREAM: "#d0701a"}
_COLOURS |= {EAGER: "black", ONNX_RUNTIME: "#2a9147"}
_LINES = {EAGER: "x-", ONNX_RUNTIME: "^-"}
_LINES.update(zip(RUNNERS, itertools.cycle(["o--", "s-", "d:"])))
_HEADINGS = f"  {'':<15}{'median ms':>10}{'quartiles':>20}{'ratio':>8}{'transfer ms':>13}"
_NOT_STORED = "<timings depend on the machine and are not stored: run this cell to see the plot>"


@dataclass
class Timing:
    """One `peer` at one `size`. `status` is ok, wrong, failed or timed out.

    If it is ok, it has a `median`, `quartiles` and `transfer`, in seconds.
    """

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
        twice = self.seconds * 2  # since one alone has no quantiles
        return statistics.quantiles(twice, method="inclusive")[::2] if twice else []

    @property
    def transfer(self) -> float | None:
        """What a call costs on top, to reach the worker and come back."""
        return statistics.median(self.transfers) if self.transfers and self.peer != EAGER else None


@dataclass(frozen=True)
class Benchmark:
    """What `wb.bench` measured. `timings` has a `Timing` for each peer and size."""

    subject: str
    timings: Sequence[Timing]
    threads: int
    dynamic: bool

    @property
    def ok(self) -> bool:
        """Whether our code and `opt` were correct at every size. Without them, upstream must be."""
        own = [t for t in self.timings if t.peer.startswith((OURS, EXTERNAL))]
        own = own or [t for t in self.timings if t.peer.startswith(UPSTREAM)]
        return all(timing.status == "ok" for timing in own)

    def ratio(self, timing: Timing) -> float | None:
        """A timing's median over that of eager torch, or of ONNX Runtime for a model."""
        base = next(other for other in self.timings if other.size == timing.size).median
        return timing.median / base if timing.median and base else None

    def to_json(self) -> str:
        """All of it, as version 1 of the format."""
        names = ("peer", "size", "case", "status", "detail", "median", "quartiles", "transfer")
        rows = [
            {name: getattr(t, name) for name in names} | {"ratio": self.ratio(t)}
            for t in self.timings
        ]
        head = {name: getattr(self, name) for name in ("subject", "threads", "dynamic")}
        data = {"version": JSON_VERSION, **head, "timings": rows, "versions": versions()}
        return json.dumps(data, indent=1)

    def __repr__(self) -> str:
        shapes = "dynamic" if self.dynamic else "static"
        lines = [f"{self.subject}: {shapes} shapes, {self.threads} thread(s); the jit has only one"]
        for size in dict.fromkeys(timing.size for timing in self.timings):
            rows = [timing for timing in self.timings if timing.size == size]
            lines += ["", rows[0].case[:90], _HEADINGS, *map(self._row, rows)]
        return "\n".join(lines)

    def _row(self, timing: Timing) -> str:
        if timing.status != "ok":
            return f"  {timing.peer:<15}{timing.status:>10}: {timing.detail[:70]}"
        spread = " to ".join(map(_milliseconds, timing.quartiles))
        found = self.ratio(timing)
        ratio = "" if not found else f"{found:.2f}" if found >= 0.1 else f"{found:#.2g}"
        median, transfer = _milliseconds(timing.median), _milliseconds(timing.transfer)
        return f"  {timing.peer:<15}{median:>10}{spread:>20}{ratio:>8}{transfer:>13}"

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict, dict]:
        title = f"{' '.join(self.subject.split())[:50]}, {self.threads} thread(s)"
        html = image_html(_plot(self.timings, title), "time against size", may_shrink=True)
        html += folded("the table", text_html(repr(self), GREY), is_open=not self.ok)
        return {"text/html": html, "text/plain": repr(self)}, {STORE_INSTEAD: _NOT_STORED}


def _milliseconds(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{1000 * seconds:.3g}" if seconds < 1 else f"{1000 * seconds:.0f}"


def _plot(timings: Sequence[Timing], title: str) -> bytes:
    figure = Figure(figsize=(7.5, 3.4), layout="constrained")
    axes = figure.add_subplot(xscale="log", yscale="log", xlabel="size", ylabel="milliseconds")
    for peer in dict.fromkeys(timing.peer for timing in timings):
        own = [timing for timing in timings if timing.peer == peer]
        timed = [timing for timing in own if timing.status == "ok"]
        troubles = ", ".join(dict.fromkeys(t.status for t in own if t.status != "ok"))
        sizes, who = [max(timing.size, 1) for timing in timed], peer.split(", ")
        colour, label = _COLOURS[who[0]], f"{peer} ({troubles})" if troubles else peer
        medians = [1000 * (timing.median or 0) for timing in timed]
        axes.plot(sizes, medians, _LINES[who[-1]], color=colour, label=label)
        low, high = ([1000 * timing.quartiles[end] for timing in timed] for end in (0, 1))
        axes.fill_between(sizes, low, high, color=colour, alpha=0.15, linewidth=0)
    axes.set_title(title, parse_math=False)
    axes.grid(alpha=0.25)
    axes.tick_params(axis="x", which="minor", labelbottom=False)  # they would overlap
    figure.legend(loc="outside right center", frameon=False)
    return as_png(figure)
