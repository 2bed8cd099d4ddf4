"""MLIR as highlighted HTML."""

import pygments
from mlir_pygments import MLIRLexer
from pygments.formatters.html import HtmlFormatter
from pygments.token import Error, Text

MOST_LINES = 400
_BOX = "max-height: 32em; overflow: auto; background: #f8f8f8; color: #000; padding: 0.5em"


def highlighted(text: str) -> str:
    lines = text.splitlines()
    if len(lines) > MOST_LINES:
        rest = f"// ... {len(lines) - MOST_LINES} more lines: print(program.elided())"
        lines = [*lines[:MOST_LINES], rest]
    # The lexer takes the - of -1 and the # of %0#1 for errors.
    tokens = (
        (Text if kind is Error else kind, t) for kind, t in MLIRLexer().get_tokens("\n".join(lines))
    )
    return pygments.format(tokens, HtmlFormatter(noclasses=True, prestyles=_BOX))
