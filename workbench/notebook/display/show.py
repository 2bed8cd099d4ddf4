"""`wb.show`: tensors or a function's steps as a picture, or a program as highlighted IR."""

import base64
from typing import Any

from IPython.display import display

from workbench.checking.oracle.named_values import named_steps
from workbench.core.program import Program
from workbench.errors import WorkbenchError
from workbench.support.drawing import ir
from workbench.support.drawing.pictures import picture, side_by_side
from workbench.support.drawing.regions import regions_picture


def show(subject: Any = None, /, *args: Any, **named: Any) -> None:
    """Draw tensors, the steps of a function, or the IR of a program.

    `show(x=x, y=y)` draws tensors, and `show(function, x)` each named tensor that the call makes.
    `show(program, "torch")` shows a stage, which `by="line"` groups by source line. In the place
    of a stage, "stages" and "passes" give a diff at each step, and "regions" the loops.
    """
    if isinstance(subject, Program):
        return _show_program(subject, *args, **named)
    if callable(subject):
        panels = named_steps(subject, *args, **named)
    elif args or (subject is None and not named):
        raise WorkbenchError(
            "show takes a program and a stage, a function and its arguments, or tensors by "
            "name: show(x=x, y=y)"
        )
    else:
        named = named if subject is None else {"": subject, **named}
        compared = {"actual", "expected"} <= named.keys()
        pair = side_by_side(named.pop("actual"), named.pop("expected")) if compared else []
        panels = [*((name.replace("_", " "), value) for name, value in named.items()), *pair]
    _display_png(picture(panels), ", ".join(name for name, _ in panels))


def _display_png(png: bytes, names: str) -> None:
    data = {"image/png": base64.b64encode(png).decode(), "text/plain": f"<picture of {names}>"}
    display(data, raw=True)


def _show_program(program: Program, stage: str | None = None, *, by: str | None = None) -> None:
    if by not in (None, "line"):
        raise WorkbenchError(f'a program can be shown by="line", but not by={by!r}')
    if stage == "regions":
        return _display_png(regions_picture(program.regions()), "the regions")
    if stage in ("stages", "passes"):
        stages = [(f"stage {name}", program.elided(name)) for name in program.stages]
        steps = program.passes if stage == "passes" else stages
        html, text = ir.steps_html(steps), "\n".join(name for name, _ in steps)
    else:
        stage = stage or program.target
        text = program.elided(stage)
        html = ir.by_line_html(stage, program.origins(stage)) if by else ir.stage_html(stage, text)
    display({"text/html": html, "text/plain": text}, raw=True)
