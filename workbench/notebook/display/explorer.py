"""`wb.explore`: controls for trying any registered op."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from html import escape
from typing import Any

import ipywidgets
import torch

from workbench.checking.cases.draw import Draw
from workbench.checking.oracle import references, under_test
from workbench.checking.oracle.compare import brief
from workbench.checking.oracle.named_values import named_steps
from workbench.checking.oracle.oracle import Expectation, Oracle
from workbench.checking.oracle.outcome import PROTOTYPE, REJECTED, Configuration, Outcome, in_words
from workbench.checking.oracle.programs import Programs
from workbench.checking.report_html import SIGNS, compared
from workbench.checking.search import samples_of
from workbench.core.external import Opt, compiler_for
from workbench.core.program import Program
from workbench.errors import WorkbenchError, first_line
from workbench.notebook.display import literals
from workbench.notebook.display.fields import Fields, in_dtype
from workbench.notebook.display.stepper import step_through
from workbench.notebook.display.widgets import choice, display_widget, offer
from workbench.support.as_code import MOST_ELEMENTS
from workbench.support.common.targets import RUNNERS, lowered_targets
from workbench.support.drawing import ir
from workbench.support.drawing.html import (
    GREY,
    ORANGE,
    coloured,
    folded,
    image_html,
    shortened,
    text_html,
)
from workbench.support.drawing.pictures import numbered, picture
from workbench.support.tensors import as_tensors, dtype_name, tensors_in

_CASES, _LARGEST_CASE = 12, 120
_SECONDS = 30.0
_AS_GIVEN, _LAST = "as given", "last"
_MISTYPED = "Expected a value of type"  # torch, of an argument that does not fit the schema


def explore(subject: Any, *inputs: Any, decompose: bool = True, opt: Opt = None) -> None:
    """Try a decomposition or an op on its cases or `inputs`; or step through a program.

    `decompose` and `opt` are as in `check`.
    """
    if isinstance(subject, Program):
        return step_through(subject)
    if under_test.op_of(subject) is None:
        raise WorkbenchError("explore takes a registered decomposition, an op, or a program")
    explorer = Explorer(subject, inputs, decompose, opt)
    display_widget(explorer.widget, explorer.static_view(), f"explorer of {explorer.name}")


class Explorer:
    def __init__(
        self, subject: Any, inputs: tuple, decompose: bool = True, opt: Opt = None
    ) -> None:
        self.subject, self.compiler = subject, compiler_for(decompose, opt=opt)
        found = self._oracle().tested
        self.name = found.name
        given = [found.checked(inputs)] if inputs else []
        cases = found.own_cases(_CASES, 0) or ([] if given else samples_of(found))
        small = [c for c in cases if sum(x.numel() for x in tensors_in(c)) <= _LARGEST_CASE]
        self.cases = (given + small or cases)[:_CASES]
        if not self.cases:
            raise WorkbenchError(
                f"{self.name} has no cases: pass arguments, as in wb.explore(function, x, 2)"
            )
        with references.limited():
            self.exactness = references.exactness(found.reference, self.cases)
        labels = [
            (shortened(f"{n + 1}. {brief(case)}", 80), n) for n, case in enumerate(self.cases)
        ]
        self.case = choice("case", labels, "42em")
        names = "dtype", "shapes", "target", "runner", "stage"
        options = [choice(name, []) for name in names]
        self.dtype, self.shapes, self.target, self.runner, self.stage = options
        written = Programs(found, _SECONDS).target_written(self.cases[:2])
        offer(self.target, [written] if written else list(found.tables))
        offer(self.runner, [name for name, runner in RUNNERS.items() if runner.is_installed()])
        self.arguments = ipywidgets.VBox()
        views = [ipywidgets.HTML(layout={"min_width": "0"}) for _ in range(4)]
        self.verdict, self.steps, self.values, self.ir = views
        row = ipywidgets.HBox(options, layout={"flex_flow": "row wrap"})
        self.widget = ipywidgets.VBox([self.case, self.arguments, row, *views])
        self.stages: dict[str, Callable[[], str]] = {}
        self._is_busy = False  # while it sets its own controls
        self.case.observe(self._choose_case, "value")
        for control in options:
            control.observe(self._show_stage if control is self.stage else self._update, "value")
        self._choose_case()

    texts = property(lambda self: self.fields.texts)

    def static_view(self) -> str:
        note = coloured(
            "In a running notebook, controls here change the input and configuration.", GREY
        )
        return f"<div>{note}{self.verdict.value}{self.steps.value}{self.ir.value}</div>"

    def _oracle(self) -> Oracle:
        """Made anew each time, so that a cell that was run again takes effect."""
        found = under_test.find(self.subject, None, lowered_targets(), _SECONDS, self.compiler)
        return Oracle(found, list(found.tables), _SECONDS)

    def _choose_case(self, _: object = None) -> None:
        oracle, case = self._oracle(), self.cases[self.case.value]
        self.fields = Fields(oracle.tested, case, self._update)
        self.arguments.children = tuple(self.fields.texts.values())
        self._is_busy = True
        try:
            offer(self.dtype, [_AS_GIVEN, *_dtypes(oracle, case)])
            is_free = oracle.tested.chooses_shapes(case)
            offer(self.shapes, ["static", "dynamic"] if is_free else ["static"])
        finally:
            self._is_busy = False
        self._update()

    def _update(self, _: object = None) -> None:
        if self._is_busy:
            return
        self.verdict.value, self.stages = text_html("working ...", GREY), {}
        self.steps.value = self.values.value = self.ir.value = ""
        try:
            self.verdict.value = self._tried()
        except (Exception, KeyboardInterrupt) as error:
            message = str(error) if isinstance(error, WorkbenchError) else first_line(error)
            self.verdict.value = text_html(message)
        offer(self.stage, [_LAST, *self.stages])
        self._show_stage()

    def _tried(self) -> str:
        oracle, inputs = self._oracle(), self.fields.case()
        if self.dtype.value != _AS_GIVEN:
            inputs = in_dtype(inputs, getattr(torch, self.dtype.value))
        expectation = oracle.expect(inputs)
        if _MISTYPED in expectation.rejection:
            raise WorkbenchError(expectation.rejection[expectation.rejection.index(_MISTYPED) :])
        compiler, is_dynamic = oracle.tested.compiler, self.shapes.value == "dynamic"
        config = Configuration(self.target.value, self.runner.value, is_dynamic, compiler)
        configs = [*(Configuration(PROTOTYPE, name) for name in oracle.tested.prototypes), config]
        configs = [config._replace(exactness=self.exactness) for config in configs]
        outcomes = [oracle.attempt(config, inputs, None, expectation) for config in configs]
        panels = self._panels(oracle, outcomes[-1], expectation)
        self.steps.value = image_html(picture(panels), "the steps") if panels else ""
        self.values.value = _in_full(panels)
        self.stages = oracle.programs.stages()
        remarks = list(oracle.tested.notes)
        is_excused = bool(expectation.rejection) and not oracle.tested.tests_rejection
        if is_excused or oracle.is_assumed_away(inputs):  # a check leaves the case out
            outcomes = [
                replace(o, verdict="unspecified") if o.verdict == "wrong" else o for o in outcomes
            ]
            remarks.insert(0, "The op's result is unspecified for these inputs.")
        remark = "\n".join(remarks)
        return _verdicts(outcomes, expectation) + (remark and text_html(remark, ORANGE))

    def _panels(self, oracle: Oracle, compiled: Outcome, expectation: Expectation) -> list:
        inputs = compiled.inputs
        function: Any = oracle.tested.function_for(compiled.target)
        panels = self.fields.named(inputs) + numbered("expected", expectation.results)
        with contextlib.suppress(Exception):  # the verdict tells of it
            panels = references.call(lambda *args: named_steps(function, *args), inputs)
        if compiled.status != "passed" or compiled.detail:
            return panels + compared(compiled)
        results = oracle.programs.run(oracle.programs.build(compiled.config, inputs), inputs)
        return panels + numbered("compiled", as_tensors(results))

    def _show_stage(self, _: object = None) -> None:
        if self.stages and self.stage.value:
            stage = self.stage.value if self.stage.value in self.stages else [*self.stages][-1]
            self.ir.value = ir.stage_html(stage, self.stages[stage](), is_open=True)


def _dtypes(oracle: Oracle, case: tuple) -> list[str]:
    """Those that change the case, and that the reference takes if it takes the case."""
    is_rejected = bool(oracle.expect(case).rejection)
    retyped = {dtype: in_dtype(case, dtype) for dtype in Draw.dtypes if tensors_in(case)}
    if len({brief(other) for other in retyped.values()}) < 2:
        return []
    with references.limited():  # in another dtype a loop may never end
        taken = [d for d, x in retyped.items() if is_rejected or not oracle.expect(x).rejection]
    return list(map(dtype_name, taken))


def _verdicts(outcomes: list[Outcome], expectation: Expectation) -> str:
    """An error where the reference raises one passes a check. Here it is mostly a slip."""
    signs, details = [], {}
    if expectation.rejection:
        details[f"The reference raises {expectation.rejection}"] = ORANGE
    for outcome in outcomes:
        sign, colour = SIGNS[outcome.verdict]
        words = f"{sign} {in_words(outcome.verdict)}"
        if outcome.detail == REJECTED:
            words, colour = "raises too", ORANGE
        title = f"{escape(outcome.target)} ({escape(outcome.how)})"
        signs.append(
            f'<span style="margin-right:1.5em"><b>{coloured(words, colour)}</b> {title}</span>'
        )
        details[outcome.raised or outcome.detail] = colour
    notes = (text_html(words, colour) for words, colour in details.items() if words)
    return f'<div style="display:flex;flex-wrap:wrap">{"".join(signs)}</div>{"".join(notes)}'


def _in_full(panels: list) -> str:
    """A picture rounds its numbers, and cuts a long dimension."""
    named = [(name, value[0] if isinstance(value, tuple) else value) for name, value in panels]
    lines = [
        f"{name} = {literals.spelt(x) if x.numel() <= MOST_ELEMENTS else brief(x)}"
        for name, x in named
    ]
    return folded("the values in full", text_html("\n".join(lines), GREY)) if lines else ""
