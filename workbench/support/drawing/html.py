"""Pieces of HTML. What is given as text stays text."""

import base64
from html import escape

# Middle tones on the page's own background, which can be read in light and dark themes alike.
BLUE, TEAL, ORANGE, PINK = "#2f7ed8", "#12917f", "#c46a16", "#c054a8"
GREY, RED, GREEN = "#858585", "#e5484d", "#2a9147"

WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
STORE_INSTEAD = "workbench_store_instead"  # in the metadata of an output that differs on each run
_SMALL = "line-height:1.35;font-size:12px;word-break:normal;overflow-wrap:anywhere"


def shortened(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[: longest - 1]}…"


def coloured(text: str, colour: str | None) -> str:
    html = escape(text, False)
    return f'<span style="color:{colour}">{html}</span>' if colour else html


def folded(summary: str, body: str, is_open: bool = False) -> str:
    """Both are HTML."""
    style = "cursor:pointer;display:list-item;white-space:normal"
    title = f'<summary style="{style}">{summary}</summary>'
    return f"<details{' open' if is_open else ''}>{title}{body}</details>"


def text_html(text: str, colour: str = RED) -> str:
    style = f"white-space:pre-wrap;border-left:3px solid {colour};margin:0.4em 0;padding-left:0.6em"
    return f'<pre style="{style};{_SMALL}">{escape(text)}</pre>'


def image_html(png: bytes, description: str, may_shrink: bool = False) -> str:
    """A grid of numbers must not shrink, or they could not be read."""
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    style = f"max-width:{'100%' if may_shrink else 'none'};display:block;margin:0.3em 0"
    image = f'<img src="{source}" alt="{escape(description)}" style="{style}">'
    return f'<div style="overflow-x:auto">{image}</div>'
