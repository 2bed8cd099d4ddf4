"""What a triage found."""

import bisect
import dataclasses
import json
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from typing import Any

from workbench.checking.oracle.outcome import Outcome
from workbench.core import registry
from workbench.errors import Origin
from workbench.support import frames, schemas, tensors
from workbench.support.as_code import as_data
from workbench.support.bug_report import versions
from workbench.support.drawing import html, pictures
from workbench.support.drawing.html import GREEN, GREY, RED, coloured
from workbench.support.drawing.strip import strip
from workbench.tools.triage.graph import Graph
from workbench.tools.triage.tester import Fault

JSON_VERSION = 1
_SHOWN = 3  # of a finding's places and types
_ORDER = {
    "does not import": 0,
    "cannot be decomposed": 1,
    "fails at run time": 3,
    "gives wrong values": 4,
}
_IN_A_SUBGRAPH = re.compile(r"^\s*(in ONNX node [yt]\d.*|at <mlir-\w+>:.*)\n?", re.MULTILINE)


@dataclass(frozen=True)
class Finding:
    """One `op` that fails in one way, at `count` of its uses.

    `kind` says how it fails, and `cause` has the error or the first wrong value. `places` are the
    nodes or source lines, and `types` the signatures. `context` has the ops before it, if it fails
    only after those. `reproducer` is a source for `wb.emit`, and `inputs` are the smallest
    failing inputs that were found for it.
    """

    op: str
    count: int
    reproducer: str
    kind: str
    cause: str
    places: Sequence[Origin]
    types: Sequence[str]
    context: Sequence[str] = ()
    inputs: tuple = field(default=(), repr=False, compare=False)
    results: tuple = field(default=(), repr=False, compare=False)  # actual and expected
    positions: Sequence[int] = ()  # among the model's ops

    def headline(self) -> str:
        after = f", after {html.shortened(', '.join(self.context), 120)}" if self.context else ""
        return f"{self.op} {self.kind}{after}: {self.count} time(s)"

    def details(self) -> str:
        places = list(dict.fromkeys(filter(None, map(_nearest, self.places))))
        return "\n".join([*_some(places), *_some(self.types), self.cause])

    def __str__(self) -> str:
        return f"{self.headline()}\n{textwrap.indent(self.details(), '  ')}"

    def data(self) -> dict[str, Any]:
        names = "op", "count", "kind", "cause", "types", "context", "reproducer"
        lines = dict.fromkeys(line for place in self.places for line in place.lines[:1])
        return {name: getattr(self, name) for name in names} | {
            "names": [name.removeprefix("ONNX node ") for p in self.places for name in p.names],
            "lines": [{"file": file, "line": line} for file, line in lines],
            "inputs": as_data(self.inputs),
        }


def _nearest(place: Origin) -> str:
    return Origin(place.lines[:1], place.names[:1]).describe().replace("\n", " ")


def _some(lines: Sequence[str]) -> list[str]:
    return [*lines[:_SHOWN], *([f"... and {len(lines) - _SHOWN} more"] if lines[_SHOWN:] else [])]


def kind_of(failure: Outcome) -> str:
    if failure.verdict == "wrong":
        return "gives wrong values"
    if failure.stage == "run":
        return "fails at run time"
    if failure.verdict == "timed out":
        return "hangs the compiler"
    if failure.stage in ("load", "decompose"):
        return "does not import" if failure.stage == "load" else "cannot be decomposed"
    return "does not lower" if failure.verdict == "not expressible" else "crashes the compiler"


def of_faults(graph: Graph, faults: list[Fault], smallest: Outcome | None) -> Finding:
    """They are of one op and one kind."""
    steps, failure = faults[0].steps, smallest or faults[0].outcome
    subgraph = graph.subgraph(steps) if steps else graph.whole
    assert subgraph
    culprits = sorted(fault.steps[-1] for fault in faults if fault.steps)
    subgraphs = filter(None, (graph.subgraph([step]) for step in culprits))
    numbers = [step.number for step in graph.ops]
    cause = _IN_A_SUBGRAPH.sub("", failure.detail) if steps else failure.detail
    return Finding(
        op=steps[-1].op if steps else "the model",
        count=len(faults),
        reproducer=graph.reproducer(subgraph, failure),
        kind=kind_of(failure),
        cause="\n".join([cause.strip(), *_users_part(failure)]),
        places=[step.origin for step in culprits] or [failure.origin],
        types=list(dict.fromkeys(subgraph.types for subgraph in subgraphs)),
        context=[step.op for step in steps[:-1]],
        inputs=(*tensors.tensors_in(failure.inputs),),
        results=failure.results,
        positions=[bisect.bisect_left(numbers, step.number) for step in culprits],
    )


def _users_part(failure: Outcome) -> Iterator[str]:
    for op, function in registry.functions_for(failure.target).items():
        if schemas.op_name(op) in failure.applied and not registry.is_shipped(function):
            place = Origin(frames.definition(function)).describe()
            yield f"your decomposition of {schemas.op_name(op)} is involved, {place}".rstrip(", ")


def merged(findings: Iterable[Finding]) -> list[Finding]:
    """Those of several bodies or functions. What stops the model soonest comes first."""
    found: dict[tuple, Finding] = {}
    for new in findings:
        if old := found.get(key := (new.op, new.kind, *new.context)):
            lists = {n: [*getattr(old, n), *getattr(new, n)] for n in ("places", "positions")}
            types = list(dict.fromkeys([*old.types, *new.types]))
            new = dataclasses.replace(old, count=old.count + new.count, types=types, **lists)  # type: ignore[arg-type]
        found[key] = new
    return sorted(found.values(), key=lambda f: (_ORDER.get(f.kind, 2), f.positions[:1]))


@dataclass(frozen=True)
class Triage:
    """What `wb.triage` found: its `findings`, and `notes` on what was not tried or compared."""

    subject: str
    target: str
    findings: Sequence[Finding]
    is_proven: bool  # the whole was compiled and run, and is correct
    counts: Mapping[str, int]
    inputs: str  # in words
    notes: Sequence[str] = ()

    @property
    def ok(self) -> bool:
        """Whether there is no finding, and the whole model gave a correct result."""
        return self.is_proven and not self.findings

    def __bool__(self) -> bool:
        return self.ok

    def to_json(self) -> str:
        """All of it, as version 1 of the format."""
        data = {"version": JSON_VERSION, "subject": self.subject, "target": self.target}
        data |= {"ok": self.ok, "findings": [finding.data() for finding in self.findings]}
        data |= {"counts": dict(self.counts), "inputs": self.inputs, "notes": list(self.notes)}
        return json.dumps(data | {"versions": versions()}, indent=1, allow_nan=False)

    def _verdict(self) -> str:
        if self.findings:
            return f"NOT ok: {len(self.findings)} finding(s)"
        return (
            "ok" if self.ok else "NOT ok: no fault was found, but the whole is not proven correct"
        )

    def _remarks(self) -> list[str]:
        ops, distinct, right = (self.counts.get(name, 0) for name in ("ops", "distinct", "right"))
        lines = [
            f"{ops} op(s), {distinct} distinct; {right} correct alone, on the reference's values"
        ]
        return [*lines, *([f"inputs: {self.inputs}"] if self.inputs else []), *self.notes]

    def __repr__(self) -> str:
        lines = [f"{self.subject} on {self.target}: {self._verdict()}", *self._remarks()]
        lines += [f"\n{n}. {finding}" for n, finding in enumerate(self.findings, 1)]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        verdict = coloured(
            f"{'✓' if self.ok else '✗'} {self._verdict()}", GREEN if self.ok else RED
        )
        parts = [f"<p><b>{escape(self.subject)} on {self.target}: {verdict}</b></p>"]
        if rows := [(f"{n}. {f.op}", f.positions) for n, f in enumerate(self.findings, 1)]:
            png = strip(self.counts["ops"], rows)
            parts.append(html.image_html(png, "where in the model each finding is"))
        parts += [_finding_html(n, finding) for n, finding in enumerate(self.findings, 1)]
        parts += [f"<div>{coloured(remark, GREY)}</div>" for remark in self._remarks()]
        return f"<div>{''.join(parts)}</div>"


def _finding_html(number: int, finding: Finding) -> str:
    parts = [f"<b>{number}. {escape(finding.headline())}</b>", html.text_html(finding.details())]
    if finding.results and number <= _SHOWN:
        panels = pictures.numbered("input", finding.inputs)
        for actual, expected in zip(*finding.results, strict=False):
            panels += pictures.side_by_side(actual, expected)
        parts.append(html.image_html(pictures.picture(panels), "the smallest failure"))
    parts.append(html.folded("reproducer", html.text_html(finding.reproducer, GREY)))
    return f'<div style="margin:0.6em 0">{"".join(parts)}</div>'
