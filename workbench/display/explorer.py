"""`wb.explore`: controls for trying any registered op, or for stepping through a program."""

import contextlib
from html import escape
from typing import Any

import ipywidgets
import torch

from workbench import registry
from workbench.checking.cases.draw import Draw
from workbench.checking.judging import subjects
from workbench.checking.judging.compare import brief
from workbench.checking.judging.judge import Judge
from workbench.checking.judging.outcome import PROTOTYPE, Outcome, Route
from workbench.checking.report_html import SIGNS, compared
from workbench.checking.search import samples_of
from workbench.compiler.program import Program
from workbench.display import literals
from workbench.display.named_values import named_steps
from workbench.display.widgets import choice, display_widget
from workbench.drawing import ir
from workbench.drawing.html import GREY, coloured, image_html, text_html
from workbench.drawing.pictures import numbered, picture
from workbench.errors import WorkbenchError, first_line
from workbench.targets import RUNNERS, lowered_targets
from workbench.tensors import map_tensors, tensors_in

_CASES, _LARGEST_CASE = 12, 120
_SECONDS = 30.0
_AS_GIVEN = "as given"


def explore(subject: Any, *inputs: Any) -> None:
    """Try a decomposition or its op on its cases or `inputs`; or step through a program."""
    if isinstance(subject, Program):
        return _step_through(subject)
    if registry.registration(subject) is None:
        raise WorkbenchError("explore takes a registered decomposition, its op, or a program")
    explorer = Explorer(subject, inputs)
    display_widget(explorer.widget, explorer.static_view(), f"explorer of {explorer.name}")


class Explorer:
    def __init__(self, subject: Any, inputs: tuple) -> None:
        self.subject = subject
        found = self._judge().subject
        self.name, self.arguments = found.name, found.arguments
        given = [found.checked(inputs)] if inputs else []
        cases = found.own_cases(_CASES, 0) or ([] if given else samples_of(found))
        small = [c for c in cases if sum(x.numel() for x in tensors_in(c)) <= _LARGEST_CASE]
        self.cases = (given + small or cases)[:_CASES]
        if not self.cases:
            raise WorkbenchError(
                f"{self.name} has no cases: pass arguments, as in wb.explore(function, x, 2)"
            )
        labels = [(f"{n + 1}. {brief(case)}"[:80], n) for n, case in enumerate(self.cases)]
        self.case = choice("case", labels, "42em")
        self.dtype = choice("dtype", [_AS_GIVEN, *map(literals.spelt, Draw.dtypes)])
        self.shapes = choice("shapes", ["static", "dynamic"])
        self.target = choice("target", list(found.tables))
        self.runner = choice("runner", list(RUNNERS))
        self.stage = choice("stage", ["target", "imported", "decomposed", "torch"])
        self.fields = ipywidgets.VBox()
        self.verdict, self.steps, self.ir = (ipywidgets.HTML() for _ in range(3))
        options = [self.dtype, self.shapes, self.target, self.runner, self.stage]
        row = ipywidgets.HBox(options, layout={"flex_flow": "row wrap"})
        views = self.verdict, self.steps, self.ir
        self.widget = ipywidgets.VBox([self.case, self.fields, row, *views])
        self.case.observe(self._choose_case, "value")
        for control in options:
            control.observe(self._update, "value")
        self._choose_case()

    def static_view(self) -> str:
        note = coloured("In a running notebook, controls here change the input and route.", GREY)
        return f"<div>{note}{self.verdict.value}{self.steps.value}{self.ir.value}</div>"

    def _judge(self) -> Judge:
        """Made anew each time, so that a cell that was run again takes effect."""
        found = subjects.find(self.subject, None, lowered_targets(), _SECONDS)
        return Judge(found, list(found.tables), _SECONDS)

    def _choose_case(self, _: object = None) -> None:
        case = self.cases[self.case.value]
        self.values = [*case, *(argument.default_value for argument in self.arguments[len(case) :])]
        self.texts = {}
        for position, value in enumerate(self.values):
            if (text := literals.spelt(value)) is not None:
                name = self.arguments[position].name if self.arguments else f"input {position - 1}"
                self.texts[position] = field = ipywidgets.Text(
                    text, description=name, continuous_update=False, layout={"width": "42em"}
                )
                field.style.description_width = f"{max(4.5, 0.6 * len(name))}em"
                field.observe(self._update, "value")
        self.fields.children = tuple(self.texts.values())
        self._update()

    def _inputs(self) -> tuple:
        inputs = tuple(
            literals.parsed(self.texts[position].value) if position in self.texts else value
            for position, value in enumerate(self.values)
        )
        if self.dtype.value == _AS_GIVEN:
            return inputs
        dtype = getattr(torch, self.dtype.value)
        # Integers after the first tensor are mostly indices, which keep their dtype.
        return map_tensors(
            inputs, lambda i, x: x.to(dtype) if not i or x.is_floating_point() else x
        )

    def _update(self, _: object = None) -> None:
        self.verdict.value = text_html("working ...", GREY)
        try:
            self.verdict.value, self.steps.value, self.ir.value = self._views()
        except Exception as error:
            message = str(error) if isinstance(error, WorkbenchError) else first_line(error)
            self.verdict.value, self.steps.value, self.ir.value = text_html(message), "", ""

    def _views(self) -> tuple[str, str, str]:
        judge, inputs = self._judge(), self._inputs()
        route = Route(self.target.value, self.runner.value, self.shapes.value == "dynamic")
        function = judge.subject.traced_function(route.target)
        outcome = judge.attempt(route, inputs)
        outcomes = [
            judge.attempt(Route(PROTOTYPE, name), inputs) for name in judge.subject.prototypes
        ]
        panels = numbered("input", tensors_in(inputs))
        panels += numbered("result", judge.expect(inputs).results)
        listing = ""
        with contextlib.suppress(Exception):  # the verdict tells of it
            panels = named_steps(function, *inputs) if function else panels
        with contextlib.suppress(WorkbenchError):
            stage = self.stage.value.replace("target", route.target)
            listing = ir.stage_html(stage, judge.programs.emit(route, inputs).elided(stage), True)
        drawn = image_html(picture(panels + compared(outcome)), "the steps")
        return _verdicts([*outcomes, outcome]), drawn, listing


def _verdicts(outcomes: list[Outcome]) -> str:
    lines = []
    for outcome in outcomes:
        sign, colour = SIGNS[outcome.verdict]
        title = f"{escape(outcome.target)} ({escape(outcome.how)})"
        lines.append(f"<b>{coloured(f'{sign} {outcome.verdict}', colour)}</b> {title}&emsp;")
    details = dict.fromkeys((o.detail, SIGNS[o.verdict][1]) for o in outcomes if o.detail)
    return f"<div>{''.join(lines)}</div>{''.join(text_html(*pair) for pair in details)}"


def _step_through(program: Program) -> None:
    steps = program.passes
    step = ipywidgets.IntSlider(1, 0, len(steps) - 1, description="step", readout=False)
    step.layout.width = "30em"
    whole = ipywidgets.Checkbox(description="whole text, not the diff", indent=False)
    view = ipywidgets.HTML()

    def update(_: object = None) -> None:
        name, text = steps[step.value]
        before = steps[max(step.value - 1, 0)][1]
        as_diff = step.value and not whole.value
        body = ir.diff_html(ir.diff(before, text)) if as_diff else ir.highlighted(text.rstrip())
        view.value = (
            f"<b>{step.value + 1} of {len(steps)}: {escape(name)}</b> {ir.summary(text, 5)}{body}"
        )

    for control in (step, whole):
        control.observe(update, "value")
    update()
    widget = ipywidgets.VBox([ipywidgets.HBox([step, whole]), view])
    display_widget(widget, ir.steps_html(steps), "the passes")
