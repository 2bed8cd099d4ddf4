"""MLIR as HTML: highlighted, folded, by source line, and as a diff from step to step."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from html import escape
from typing import Any

from mlir_pygments import MLIRLexer
from pygments.token import Token

from workbench.errors import Origin
from workbench.support.drawing import html
from workbench.support.drawing.diff import Row, diff
from workbench.support.drawing.html import GREY, coloured, folded

MOST_LINES, FOLD_ABOVE = 5000, 30
_LEXED_LINES, _LEXED_WIDTH = 150, 400  # the lexer is slow, so past these only an op is coloured
_COLOURS = {Token.Comment: GREY, Token.Keyword: html.TEAL}
_COLOURS |= {Token.String: html.PINK, Token.Number: html.ORANGE}
_OP = re.compile(r'^\s*(?:%[^=]*= )?(?:torch\.operator )?"?([a-z_]\w*(?:\.\w+)+)', re.MULTILINE)
_DULL = re.compile(r"constant|literal|ListConstruct|yield|^func\.")
_BOX = (
    "max-height:28em;overflow:auto;white-space:pre;margin:0.3em 0;padding:0.5em;line-height:1.35;"
    "font-size:12px;background:#8881"
)
_SIDE = "flex:1;min-width:0;white-space:pre-wrap;overflow-wrap:anywhere;padding:0 0.4em"
_CHANGES = {"+": "#2a914730", "-": "#e5484d30"}


def whole_text(name: str, number: int = 0) -> str:
    """The code that prints a stage, or a step of `program.passes`, that is too long to show."""
    is_stage, stage = name.startswith("stage "), name.removeprefix("stage ")
    return (
        f"print(program.elided({stage!r}))" if is_stage else f"print(program.passes[{number}][1])"
    )


def highlighted(text: str, whole: str) -> str:
    lines = text.split("\n")
    return f'<pre style="{_BOX}">{_lines(lines[:MOST_LINES])}</pre>{_rest(len(lines), whole)}'


def _rest(count: int, whole: str) -> str:
    words = f"{count - MOST_LINES} more lines: {whole}"
    return f"<div>{coloured(words, GREY)}</div>" if count > MOST_LINES else ""


def _lines(lines: Sequence[str], first: int = 0) -> str:
    return "\n".join(_line(line, n < _LEXED_LINES) for n, line in enumerate(lines, first))


def _line(line: str, is_lexed: bool) -> str:
    op = _OP.match(line)
    start, end = op.span(1) if op else (0, 0)
    if not is_lexed or len(line) > _LEXED_WIDTH:
        name = coloured(line[start:end], html.BLUE) if op else ""
        return f"{escape(line[:start], False)}{name}{escape(line[end:], False)}"
    names = {at for name in re.finditer(r"%[\w.$-]+", line) for at in range(*name.span())}
    pieces = [
        (html.BLUE if start <= at < end else _colour(kind) if at not in names else None, text)
        for at, kind, text in MLIRLexer().get_tokens_unprocessed(line)
    ]
    runs = itertools.groupby(pieces, key=lambda piece: piece[0])
    return "".join(coloured("".join(text for _, text in run), colour) for colour, run in runs)


def _colour(kind: Any) -> str | None:
    return next((colour for family, colour in _COLOURS.items() if kind in family), None)


def summary(text: str, most: int = 5) -> str:
    counts = Counter(n.removeprefix("torch.") for n in _OP.findall(text) if not _DULL.search(n))
    listed = ", ".join(f"{count} {name}" for name, count in counts.most_common(most))
    return coloured(f"{listed}, ..." if len(counts) > most else listed, GREY)


def stage_html(stage: str, text: str, is_open: bool = False) -> str:
    text = text.rstrip()
    count = text.count("\n") + 1
    title = f"<b>{escape(stage)}</b>, {count} lines: {summary(text)}"
    return folded(
        title, highlighted(text, whole_text(f"stage {stage}")), is_open or count <= FOLD_ABOVE
    )


def by_line_html(stage: str, origins: Sequence[tuple[str, Origin]]) -> str:
    """File by file, in the order of their lines. An op with no line goes by its ONNX node."""
    groups: dict[Origin, list[str]] = {}
    for line, origin in origins:
        if any(origin):
            place = Origin(origin.lines[:1]) if origin.lines else Origin(names=origin.names[-1:])
            groups.setdefault(place, []).append(line)
    files = list(dict.fromkeys(file for place in groups for file, _ in place.lines))
    rows = []
    for place in sorted(groups, key=lambda p: [(files.index(file), n) for file, n in p.lines]):
        text, words = "\n".join(groups[place]), place.describe().removeprefix("at ")
        label = f"<code>{escape(words)}</code> {summary(text, 1)}"
        rows.append(folded(label, highlighted(text, whole_text(f"stage {stage}"))))
    title = f"<b>{escape(stage)}</b>, by the line that it came from"
    return f'{title}<div style="max-height:30em;overflow:auto;font-size:12px">{"".join(rows)}</div>'


def diff_html(lines: Sequence[Row], whole: str) -> str:
    """Before on the left, and after on the right."""
    rows, counts = [_row("<b>before</b>", "<b>after</b>")], Counter[str]()
    for kind, group in itertools.groupby(lines, lambda line: line[0] if line[0] in " @" else "±"):
        run, sides = list(group), []
        for sign in "-+":
            own = [
                row.before if sign == "-" else row.after for row in run if row.sign in (sign, " ")
            ]
            text = _lines(own[: max(MOST_LINES - counts[sign], 0)], counts[sign])
            tint = _CHANGES[sign] if kind == "±" else "none"
            sides.append(text and f'<div style="background:{tint}">{text}</div>')
            counts[sign] += len(own)
        rows.append(_row(*([coloured("⋯", GREY)] * 2 if kind == "@" else sides)))
    body = "".join(rows) if lines else "(no change)"
    rest = _rest(max(counts.values(), default=0), whole)
    return f'<div style="{_BOX};font-family:monospace">{body}</div>{rest}'


def _row(*sides: str) -> str:
    cells = "".join(f'<div style="{_SIDE}">{side}</div>' for side in sides)
    return f'<div style="display:flex">{cells}</div>'


def steps_html(steps: Sequence[tuple[str, str]]) -> str:
    (name, text), *_ = steps
    parts = [folded(f"<b>{escape(name)}</b>", highlighted(text.rstrip(), whole_text(name)))]
    for number, ((_, before), (name, after)) in enumerate(itertools.pairwise(steps), 1):
        lines = diff(before, after)
        signs = Counter(row.sign for row in lines)
        counts = coloured(f"+{signs['+']} ", html.GREEN) + coloured(f"−{signs['-']}", html.RED)
        label = f"<b>{escape(name)}</b>" if name.startswith("stage ") else f"&emsp;{escape(name)}"
        parts.append(folded(f"{label} {counts}", diff_html(lines, whole_text(name, number))))
    return "".join(parts)
