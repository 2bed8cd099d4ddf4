"""`wb.show`: tensors as a picture, or a stage of a program as highlighted IR."""

import base64
from typing import Any

from IPython.display import display

from workbench.compiler.program import Program
from workbench.display.ir import highlighted
from workbench.display.pictures import picture
from workbench.errors import WorkbenchError


def show(subject: Any = None, stage: str | None = None, /, **named: Any) -> None:
    """`show(x=x, mask=mask)` draws tensors side by side. `show(program, "torch")` shows a stage."""
    if isinstance(subject, Program):
        text = subject.elided(stage)
        display({"text/html": highlighted(text), "text/plain": text}, raw=True)
        return
    if stage is not None or (subject is None and not named):
        raise WorkbenchError("show takes a program and a stage, or tensors by name: show(x=x, y=y)")
    named = named if subject is None else {"": subject, **named}
    png = base64.b64encode(picture(named)).decode()
    display({"image/png": png, "text/plain": f"<picture of {', '.join(named)}>"}, raw=True)
