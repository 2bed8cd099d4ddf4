"""An audit as one HTML page that needs no other file, and no script."""

import shlex
from collections.abc import Sequence
from html import escape

from workbench.checking.oracle.outcome import in_words
from workbench.support.drawing.html import GREEN, GREY, ORANGE, RED, coloured
from workbench.tools.audit.results import VERDICTS, Audit, Change, Row

MARK = "<!DOCTYPE html>\n<!-- Written by `workbench audit`. -->\n"
_COLOURS = {"wrong": RED, "crashed": ORANGE, "missing": GREY, "right": GREEN}
_SECTIONS = {
    (0, False): "Silently wrong",
    (0, True): "Silent where the reference raises an error",
    (1, False): "Crashed",
    (1, True): "Crashed where the reference raises an error",
}
_IMPORTS = "from math import inf, nan\n\nimport torch\n\nimport workbench as wb\n\n"
_STYLE = """
:root { color-scheme: light dark }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 72em; margin: auto; padding: 1em }
td, th { padding: 0.1em 0.8em; text-align: right } th:first-child { text-align: left }
details { border-top: 1px solid #8884; padding: 0.2em 0 } summary { cursor: pointer }
summary > b { display: inline-block; min-width: 19em } summary > span { margin-right: 1.2em }
summary > small { display: block; overflow: hidden; text-overflow: ellipsis; white-space: nowrap }
pre { white-space: pre-wrap; overflow-wrap: anywhere; background: #8881; padding: 0.6em }
"""


def page(audit: Audit, changes: Sequence[Change] | None) -> str:
    parts = [f"<h1>{escape(_title(audit))}</h1>", _totals(audit)]
    if changes is not None:
        lines = map(str, sorted(changes, key=lambda change: not change.is_worse))
        text = escape("\n".join(lines) or "Nothing changed.")
        parts.append(f"<h2>Since the baseline</h2><pre>{text}</pre>")
    ops: dict[str, list[Row]] = {}
    for row in audit.rows():
        ops.setdefault(row.op, []).append(row)
    sections: dict[str, list[str]] = {}
    for rows in ops.values():
        title = _SECTIONS.get(rows[0].rank, in_words(rows[0].verdict).capitalize())
        sections.setdefault(title, []).append(_op(rows, audit.settings))
    for title, entries in sections.items():
        parts += [f"<h2>{title}: {len(entries)}</h2>", *entries]
    if skipped := audit.skipped():
        text = escape("\n".join(f"{name}: {why}" for name, why in skipped.items()))
        parts.append(f"<h2>Not audited: {len(skipped)}</h2><pre>{text}</pre>")
    facts = {**audit.settings, **audit.versions}
    parts.append(f"<p>{escape('; '.join(f'{name} {value}' for name, value in facts.items()))}</p>")
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    head += f"<title>{escape(_title(audit))}</title><style>{_STYLE}</style>"
    body = "\n".join(parts)
    return f'{MARK}<html lang="en"><head>{head}</head><body>\n{body}\n</body></html>\n'


def _title(audit: Audit) -> str:
    if opt := audit.settings.get("opt"):
        return f"Audit of {shlex.join(opt)}"
    ours = ", with the workbench's decompositions" if audit.settings.get("decompose") else ""
    return f"Audit of torch-mlir {audit.versions.get('torch-mlir')}{ours}"


def _totals(audit: Audit) -> str:
    rows = [["", *map(in_words, VERDICTS)]]
    rows += [[group, *map(str, counts.values())] for group, counts in audit.totals().items()]
    lines = (f"<th>{escape(name)}</th><td>{'</td><td>'.join(cells)}</td>" for name, *cells in rows)
    return f"<table><tr>{'</tr><tr>'.join(lines)}</tr></table>"


def _script(row: Row, failure: dict, settings: dict) -> str:
    """It repeats the failure."""
    shapes, runner = [*failure["how"].split(", "), "jit"][:2]
    options = {"targets": [row.target], "runner": runner, "dynamic": shapes == "dynamic"}
    options |= (
        {"opt": opt}
        if (opt := settings.get("opt"))
        else {"decompose": bool(settings.get("decompose"))}
    )
    spelt = ", ".join(f"{name}={value!r}" for name, value in options.items())
    return f"{_IMPORTS}inputs = {failure['inputs']}\nprint(wb.check({row.op!r}, *inputs, {spelt}))"


def _op(rows: list[Row], settings: dict) -> str:
    """`rows` has the worst first."""
    by_target = sorted(rows, key=lambda row: [*settings["targets"], row.target].index(row.target))
    signs = "".join(
        coloured(f"{r.target} {in_words(r.verdict)}", _COLOURS[r.verdict]) for r in by_target
    )
    body = ""
    for row in rows:
        body += f"<p>{escape(f'On {row.target}: {row.tally}')}</p>"
        for failure in row.failures:
            lines = ["{verdict} at the layer `{layer}` ({how}) on {case}".format_map(failure)]
            lines += [failure["detail"]]
            body += f"<pre>{escape(chr(10).join(lines))}</pre>"
            body += (
                f"<pre>{escape(_script(row, failure, settings))}</pre>" if failure["inputs"] else ""
            )
    headline = f"<b>{escape(rows[0].op)}</b> {signs}<small>{escape(rows[0].why())}</small>"
    return f"<details><summary>{headline}</summary>{body}</details>"
