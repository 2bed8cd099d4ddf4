"""Showing a widget together with the static view that stands in for it where it cannot run."""

import ipywidgets
from IPython.display import display

from workbench.drawing.html import WIDGET_VIEW


def display_widget(widget: ipywidgets.Widget, static_html: str, name: str) -> None:
    view = {"version_major": 2, "version_minor": 0, "model_id": widget.model_id}
    display({WIDGET_VIEW: view, "text/html": static_html, "text/plain": f"<{name}>"}, raw=True)


def choice(description: str, options: list, width: str = "12em") -> ipywidgets.Dropdown:
    style, layout = {"description_width": "4.5em"}, {"width": width}
    return ipywidgets.Dropdown(description=description, options=options, style=style, layout=layout)
