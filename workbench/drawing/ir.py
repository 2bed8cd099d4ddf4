"""MLIR as HTML: highlighted, folded, by source line, and as a diff from step to step."""

import difflib
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from html import escape
from typing import Any

from mlir_pygments import MLIRLexer
from pygments.token import Token

from workbench.drawing import html
from workbench.drawing.html import GREY, coloured, folded, shortened
from workbench.errors import Origin

MOST_LINES, FOLD_ABOVE, LONGEST_LINE, LONGEST_PLACE = 300, 30, 400, 90
_COLOURS = {Token.Comment: GREY, Token.Keyword: html.TEAL}
_COLOURS |= {Token.String: html.PINK, Token.Number: html.ORANGE}
_OP = re.compile(r'^\s*(?:%[^=]*= )?(?:torch\.operator )?"?([a-z_]\w*(?:\.\w+)+)', re.MULTILINE)
_DULL = re.compile(r"constant|literal|ListConstruct|yield|^func\.")
_BOX = (
    "max-height:28em;overflow:auto;white-space:pre;margin:0.3em 0;padding:0.5em;line-height:1.35;"
    "font-size:12px;background:#8881"
)
_CHANGES = {"+": "#2a914730", "-": "#e5484d30"}


def highlighted(text: str, most: int = MOST_LINES) -> str:
    return _box(list(map(_line, text.split("\n")[:most])), text.count("\n") + 1)


def _box(lines: list[str], total: int) -> str:
    if total > len(lines):
        rest = f"// ... {total - len(lines)} more lines: print(program.elided())"
        lines = [*lines, coloured(rest, GREY)]
    return f'<pre style="{_BOX}">{chr(10).join(lines)}</pre>'


def _line(line: str) -> str:
    line = shortened(line, LONGEST_LINE)
    op = _OP.match(line)
    start, end = op.span(1) if op else (0, 0)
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
    return folded(title, highlighted(text), is_open or count <= FOLD_ABOVE)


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
        label = f"<code>{escape(shortened(words, LONGEST_PLACE))}</code> {summary(text, 1)}"
        rows.append(folded(label, highlighted(text, 60)))
    title = f"<b>{escape(stage)}</b>, by the line that it came from"
    return f'{title}<div style="max-height:30em;overflow:auto;font-size:12px">{"".join(rows)}</div>'


def diff(before: str, after: str) -> list[tuple[str, str]]:
    """Lines, each with "+", "-", " ", or "@" for a gap. Renumbered values do not count."""
    old, new = before.rstrip().split("\n"), after.rstrip().split("\n")
    nameless = [[re.sub(r"%[\w.$-]+", "%", line) for line in side] for side in (old, new)]
    lines: list[tuple[str, str]] = []
    for group in difflib.SequenceMatcher(None, nameless[0], nameless[1]).get_grouped_opcodes(2):
        lines.append(("@", ""))
        for kind, old_start, old_end, new_start, new_end in group:
            if kind != "equal":
                lines += [("-", line) for line in old[old_start:old_end]]
            lines += [(" " if kind == "equal" else "+", line) for line in new[new_start:new_end]]
    return lines[1:]


def diff_html(lines: Sequence[tuple[str, str]], most: int = MOST_LINES) -> str:
    def row(sign: str, line: str) -> str:
        if sign in _CHANGES:
            return f'<span style="background:{_CHANGES[sign]}">{sign} {_line(line)}</span>'
        return coloured("  ⋯", GREY) if sign == "@" else f"  {_line(line)}"

    return _box([row(*line) for line in lines[:most]] or ["(no change)"], len(lines))


def steps_html(steps: Sequence[tuple[str, str]]) -> str:
    (name, text), *_ = steps
    parts = [folded(f"<b>{escape(name)}</b>", highlighted(text.rstrip(), 60))]
    for (_, before), (name, after) in itertools.pairwise(steps):
        lines = diff(before, after)
        signs = Counter(sign for sign, _ in lines)
        counts = coloured(f"+{signs['+']} ", html.GREEN) + coloured(f"−{signs['-']}", html.RED)
        label = f"<b>{escape(name)}</b>" if name.startswith("stage ") else f"&emsp;{escape(name)}"
        parts.append(folded(f"{label} {counts}", diff_html(lines, 40)))
    return "".join(parts)
