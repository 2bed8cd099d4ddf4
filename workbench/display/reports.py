"""A check's report as HTML: the causes with their smallest failures, and cases by layer."""

from collections import Counter
from html import escape

from workbench.checking import vary
from workbench.checking.outcome import PROTOTYPE, Cause, Outcome, Verdict
from workbench.checking.report import UPSTREAM_FAULT, Report
from workbench.display.ir import GREEN, GREY, ORANGE, RED, coloured, folded
from workbench.display.pictures import image_html, picture, side_by_side

SIGNS: dict[Verdict, tuple[str, str]] = {
    "right": ("✓", GREEN),
    "wrong": ("✗", RED),
    "crashed": ("!", RED),
    "timed out": ("T", RED),
    "not expressible": ("–", ORANGE),
}
_FIRST_ROWS, _MOST_ROWS, _MOST_DRAWN, _LONGEST_CASE = 6, 48, 3, 48
_CELL = "padding:1px 5px;text-align:center;white-space:nowrap"
_GROUP = f"{_CELL};border-left:1px solid #8888"


def report_html(report: Report) -> str:
    verdict = coloured("✓ ok", GREEN) if report.ok else coloured("✗ NOT ok", RED)
    parts = [f"<p><b>{escape(report.subject)}: {verdict}</b></p>"]
    parts += [cause_html(cause, n < _MOST_DRAWN) for n, cause in enumerate(report.causes)]
    parts.append(_matrix(report))
    parts += [f"<div>{coloured(remark, GREY)}</div>" for remark in report.remarks()]
    if faults := report.upstream_faults:
        body = "".join(cause_html(cause, n == 0) for n, cause in enumerate(faults))
        parts.append(folded(escape(UPSTREAM_FAULT), body))
    return f"<div>{''.join(parts)}</div>"


def text_html(text: str, colour: str = RED) -> str:
    style = (
        f"white-space:pre-wrap;border-left:3px solid {colour};margin:0.4em 0;padding-left:0.6em;"
        "line-height:1.35;font-size:12px"
    )
    return f'<pre style="{style}">{escape(text)}</pre>'


def cause_html(cause: Cause, drawn: bool) -> str:
    failure = cause.smallest
    panels = [(f"input {n}", x) for n, x in enumerate(vary.tensors_of(failure.inputs))] + compared(
        failure
    )
    return text_html(str(cause)) + (
        image_html(picture(panels), "the smallest failure") if drawn and panels else ""
    )


def compared(failure: Outcome) -> list:
    pairs = list(zip(*failure.results, strict=False))
    return [
        panel
        for n, pair in enumerate(pairs)
        for panel in side_by_side(pair[0], pair[1], f" {n}" * (len(pairs) > 1))
    ]


def _matrix(report: Report) -> str:
    """Failures come first. Cases that were only run in eager mode, and passed, are only counted."""
    ways = {(o.target, o.how): o.way.layers for o in report.outcomes}
    rows: dict[int, dict[tuple, Outcome]] = {}
    for outcome in report.outcomes:
        rows.setdefault(outcome.number, {})[outcome.target, outcome.how] = outcome
    failed = {outcome.number for outcome in report.failures}
    listed = [n for n, row in rows.items() if n in failed or any(t != PROTOTYPE for t, _ in row)]
    listed = sorted(listed, key=lambda number: number not in failed)[:_MOST_ROWS]
    head = _header(ways)
    lines = [_row(rows[number], ways) for number in listed]
    totals = "".join(
        f'<td colspan="{len(layers)}" style="{_GROUP}">{_tally(report, way)}</td>'
        for way, layers in ways.items()
    )
    first = _table(
        head, [*lines[:_FIRST_ROWS], f"<tr><th>all {len(rows)} case(s)</th>{totals}</tr>"]
    )
    legend = "&emsp;".join(f"{coloured(*sign)} {verdict}" for verdict, sign in SIGNS.items())
    rest = lines[_FIRST_ROWS:]
    more = folded(f"{len(rest)} more cases", _table(head, rest)) if rest else ""
    return f'{first}<div style="font-size:12px">{legend}</div>{more}'


def _table(head: str, rows: list[str]) -> str:
    table = (
        '<table style="font-size:11px;margin:0.4em 0;'
        f'table-layout:auto"><thead>{head}</thead><tbody>{"".join(rows)}</tbody></table>'
    )
    return f'<div style="overflow-x:auto">{table}</div>'


def _header(ways: dict[tuple, list[str]]) -> str:
    groups = "".join(
        f'<th colspan="{len(layers)}" style="{_GROUP}">{escape(target)}<br>{escape(how)}</th>'
        for (target, how), layers in ways.items()
    )
    names = "".join(
        f'<td style="{_CELL if n else _GROUP}">{layer.replace(PROTOTYPE, "eager")}</td>'
        for layers in ways.values()
        for n, layer in enumerate(layers)
    )
    return f"<tr><th></th>{groups}</tr><tr><td></td>{names}</tr>"


def _row(row: dict[tuple, Outcome], ways: dict[tuple, list[str]]) -> str:
    case = next(iter(row.values())).case
    short = case if len(case) <= _LONGEST_CASE else f"{case[: _LONGEST_CASE - 1]}…"
    cells = [f'<td style="{_CELL};text-align:left" title="{escape(case)}">{escape(short)}</td>']
    for way, layers in ways.items():
        verdicts = dict(row[way].verdicts()) if way in row else {}
        for n, layer in enumerate(layers):
            sign = coloured(*SIGNS[verdicts[layer]]) if layer in verdicts else ""
            cells.append(f'<td style="{_CELL if n else _GROUP}">{sign}</td>')
    return f"<tr>{''.join(cells)}</tr>"


def _tally(report: Report, way: tuple) -> str:
    counts = Counter(o.verdict for o in report.outcomes if (o.target, o.how) == way)
    return " ".join(
        coloured(f"{counts[v]} {sign}", colour) for v, (sign, colour) in SIGNS.items() if counts[v]
    )
