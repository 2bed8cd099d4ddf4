"""`wb.ship_button`."""

import os
import subprocess
import sys
import tempfile
from html import escape
from pathlib import Path

import ipywidgets

from workbench.display.widgets import display_widget
from workbench.drawing.html import GREEN, GREY, RED, text_html


def ship_button(notebook: str | os.PathLike, output: str | os.PathLike | None = None) -> None:
    """A button that runs `workbench ship` on the saved notebook. Nothing ships without a click."""
    path = Path(notebook).absolute()
    options = [f"--output={Path(output).absolute()}"] if output else []
    button = ipywidgets.Button(description="Ship", icon="check", button_style="primary")
    status = ipywidgets.HTML("Save the notebook first: the saved file is what is run and shipped.")

    def ship(_: object) -> None:
        button.disabled, status.value = True, text_html("running the saved notebook ...", GREY)
        try:
            copies = Path(tempfile.gettempdir(), f"workbench-{os.getuid()}-notebooks")
            words = ["ship", f"--output-dir={copies}", *options, str(path)]
            command = [sys.executable, "-m", "workbench", *words]
            done = subprocess.run(command, capture_output=True, encoding="utf-8", check=False)
            complaint = done.stderr[max(done.stderr.find("error: "), 0) :]
            status.value = (
                text_html(complaint, RED) if done.returncode else text_html(done.stdout, GREEN)
            )
        finally:
            button.disabled = False

    button.on_click(ship)
    command = escape(f"workbench ship {notebook}" + (f" -o {output}" if output else ""))
    static = f"<p>In a running notebook a button here runs <code>{command}</code>.</p>"
    display_widget(ipywidgets.VBox([button, status]), static, "ship button")
