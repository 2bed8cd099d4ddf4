"""`wb.explore(program)`: a slider through its passes."""

from html import escape

import ipywidgets

from workbench.core.program import Program
from workbench.notebook.display.widgets import display_widget
from workbench.support.drawing import html, ir
from workbench.support.drawing.diff import diff
from workbench.support.drawing.regions import regions_picture


def step_through(program: Program) -> None:
    steps = program.passes
    step = ipywidgets.IntSlider(1, 0, len(steps) - 1, description="step", readout=False)
    step.layout.width, step.continuous_update = "30em", False
    whole = ipywidgets.Checkbox(description="whole text, not the diff", indent=False)
    view = ipywidgets.HTML(layout={"min_width": "0"})

    def update(_: object = None) -> None:
        number = step.value
        (name, text), rest = steps[number], ir.whole_text(steps[number][0], number)
        if number and not whole.value:
            body = ir.diff_html(diff(steps[number - 1][1], text), rest)
        else:
            body = ir.highlighted(text.rstrip(), rest)
        view.value = f"<b>{number + 1} of {len(steps)}: {escape(name)}</b> {ir.summary(text)}{body}"

    for control in (step, whole):
        control.observe(update, "value")
    update()
    regions = _regions(program)
    controls = ipywidgets.HBox([step, whole], layout={"flex_flow": "row wrap"})
    note = html.coloured(
        "In a running notebook, a slider here shows each of these steps:", html.GREY
    )
    names = escape(" → ".join(name for name, _ in steps))
    widget = ipywidgets.VBox([controls, view, ipywidgets.HTML(regions)])
    display_widget(widget, f"<div>{note}<p>{names}</p>{regions}</div>", "the passes")


def _regions(program: Program) -> str:
    functions = program.regions()
    drawn = html.image_html(regions_picture(functions), "the regions")
    return html.folded("<b>regions</b>", drawn, any(function.inside for function in functions))
