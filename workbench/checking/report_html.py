"""The parts of a report as HTML: a cause with its smallest failure, and cases by layer."""

from collections import Counter
from collections.abc import Sequence
from html import escape

from workbench.checking.oracle.outcome import PROTOTYPE, Cause, Outcome, Verdict, in_words
from workbench.support.drawing import html
from workbench.support.drawing.html import GREEN, GREY, ORANGE, RED, coloured
from workbench.support.tensors import tensors_in

SIGNS: dict[Verdict, tuple[str, str]] = {
    "right": ("✓", GREEN),
    "wrong": ("✗", RED),
    "crashed": ("!", RED),
    "timed out": ("T", RED),
    "not expressible": ("–", ORANGE),
    "unspecified": ("?", GREY),
}
_FIRST_ROWS, _MOST_ROWS, _LONGEST_CASE = 6, 48, 48
_CELL = "padding:1px 5px;text-align:center;white-space:nowrap"
_GROUP = f"{_CELL};border-left:1px solid #8888"


def cause_html(cause: Cause, drawn: bool) -> str:
    from workbench.support.drawing import pictures  # matplotlib takes half a second to load

    failure = cause.smallest
    steps = [(name, value) for name, value in cause.values if name.partition(" ")[0] != "result"]
    panels = [
        *(steps or pictures.numbered("input", tensors_in(failure.inputs))),
        *compared(failure),
    ]
    png = drawn and panels and pictures.picture(panels)
    return html.text_html(str(cause)) + (html.image_html(png, "the failure") if png else "")


def compared(failure: Outcome) -> list:
    from workbench.support.drawing import pictures

    panels, pairs = [], list(zip(*failure.results, strict=False))
    for n, (actual, expected) in enumerate(pairs):
        panels += pictures.side_by_side(actual, expected, f" {n}" if len(pairs) > 1 else "")
    return panels


def matrix_html(outcomes: Sequence[Outcome]) -> str:
    """Failures come first. Cases that were only run in eager mode, and passed, are only counted."""
    configs = {(o.target, o.how): o.config.layers for o in outcomes}
    # A program that fails on further values is listed under those, not under its first ones.
    rows: dict[tuple, dict[tuple, Outcome]] = {}
    for outcome in outcomes:
        rows.setdefault((outcome.number, outcome.case), {})[outcome.target, outcome.how] = outcome
    failed = {(o.number, o.case) for o in outcomes if o.status == "failed"}
    worthy = [n for n, row in rows.items() if n in failed or any(t != PROTOTYPE for t, _ in row)]
    listed = sorted(worthy, key=lambda number: number not in failed)[:_MOST_ROWS]
    head = _header(configs)
    lines = [_row(rows[number], configs) for number in listed]
    totals = "".join(
        f'<td colspan="{len(layers)}" style="{_GROUP}">{_tally(outcomes, config)}</td>'
        for config, layers in configs.items()
    )
    last = f"<tr><th>all {len({number for number, _ in rows})} case(s)</th>{totals}</tr>"
    first = _table(head, [*lines[:_FIRST_ROWS], last])
    legend = "&emsp;".join(f"{coloured(*sign)} {in_words(v)}" for v, sign in SIGNS.items())
    rest = lines[_FIRST_ROWS:]
    others = (
        f"and {len(worthy) - len(listed)} more in report.outcomes" if worthy[_MOST_ROWS:] else ""
    )
    more = html.folded(f"{len(rest)} more case(s)", _table(head, rest) + others) if rest else ""
    return f'{first}<div style="font-size:12px">{legend}</div>{more}'


def _table(head: str, rows: list[str]) -> str:
    body = f"<thead>{head}</thead><tbody>{''.join(rows)}</tbody>"
    table = f'<table style="font-size:11px;margin:0.4em 0;table-layout:auto">{body}</table>'
    return f'<div style="overflow-x:auto">{table}</div>'


def _header(configs: dict[tuple, list[str]]) -> str:
    groups = "".join(
        f'<th colspan="{len(layers)}" style="{_GROUP}">{escape(target)}<br>{escape(how)}</th>'
        for (target, how), layers in configs.items()
    )
    names = "".join(
        f'<td style="{_CELL if n else _GROUP}">{layer.replace(PROTOTYPE, "eager")}</td>'
        for layers in configs.values()
        for n, layer in enumerate(layers)
    )
    return f"<tr><th></th>{groups}</tr><tr><td></td>{names}</tr>"


def _row(row: dict[tuple, Outcome], configs: dict[tuple, list[str]]) -> str:
    case = next(iter(row.values())).case
    short = html.shortened(case, _LONGEST_CASE)
    cells = [f'<td style="{_CELL};text-align:left" title="{escape(case)}">{escape(short)}</td>']
    for config, layers in configs.items():
        verdicts = dict(row[config].verdicts()) if config in row else {}
        for n, layer in enumerate(layers):
            sign = coloured(*SIGNS[verdicts[layer]]) if layer in verdicts else ""
            cells.append(f'<td style="{_CELL if n else _GROUP}">{sign}</td>')
    return f"<tr>{''.join(cells)}</tr>"


def _tally(outcomes: Sequence[Outcome], config: tuple) -> str:
    counts = Counter(o.verdict for o in outcomes if (o.target, o.how) == config)
    return " ".join(
        coloured(f"{counts[v]} {sign}", colour) for v, (sign, colour) in SIGNS.items() if counts[v]
    )
