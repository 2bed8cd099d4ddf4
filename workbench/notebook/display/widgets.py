"""Showing a widget together with the static view that stands in for it where it cannot run."""

import ipywidgets
from IPython.display import display

from workbench.support.drawing.html import ORANGE, WIDGET_VIEW, text_html

# A dead kernel can say nothing. But JupyterLab then gives each of its widgets this class.
_DEAD = ".jupyter-widgets-disconnected"
_OUTPUT = ".jp-OutputArea-child"
_UNLESS_LOST = f"""<style>
{_OUTPUT}:has(> .jupyter-widgets):has(+ {_OUTPUT} .workbench-static):not(:has(.workbench-notice))
{{ display: none }}
</style>"""
_NOTICE = f"""<style>
.workbench-notice {{ display: none }}
{_OUTPUT}:has(.workbench-notice) + {_OUTPUT}:has(.workbench-static) {{ display: none }}
#output-body:has(.workbench-notice) .workbench-static {{ display: none }} /* on Colab */
{_DEAD} > .workbench-notice {{ display: block }}
{_DEAD} > .workbench-notice ~ * {{ opacity: 0.35; pointer-events: none }}
</style>{text_html("This is dead, since its kernel is gone: run the cell again.", ORANGE)}"""


def display_widget(widget: ipywidgets.VBox, static_html: str, name: str) -> None:
    """Two outputs, since a front end that has lost a widget shows no other view of that one."""
    widget.children = (ipywidgets.HTML(_NOTICE).add_class("workbench-notice"), *widget.children)
    view = {"version_major": 2, "version_minor": 0, "model_id": widget.model_id}
    display({WIDGET_VIEW: view, "text/plain": f"<{name}>"}, raw=True)
    static = f'{_UNLESS_LOST}<div class="workbench-static">{static_html}</div>'
    display({"text/html": static, "text/plain": f"<{name}>"}, raw=True)


def choice(description: str, options: list, width: str = "13em") -> ipywidgets.Dropdown:
    style, layout = {"description_width": "4.5em"}, {"width": width, "max_width": "98%"}
    return ipywidgets.Dropdown(description=description, options=options, style=style, layout=layout)


def offer(control: ipywidgets.Dropdown, options: list) -> None:
    """The choice stays if it can. With nothing to choose between, the control is hidden."""
    chosen, control.options = control.value, options
    control.value = chosen if chosen in options else options[0]
    control.layout.display = None if len(options) > 1 else "none"
