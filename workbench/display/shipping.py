"""`wb.ship_button`."""

import os
import subprocess
import sys
import tempfile
from html import escape
from pathlib import Path

import ipywidgets

from workbench.display.ir import GREEN, GREY, RED
from workbench.display.reports import text_html
from workbench.display.widgets import display_widget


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
            command = [
                sys.executable,
                "-m",
                "workbench",
                "ship",
                f"--output-dir={copies}",
                *options,
                str(path),
            ]
            done = subprocess.run(command, capture_output=True, encoding="utf-8", check=False)
            complaint = done.stderr[max(done.stderr.find("error: "), 0) :]
            status.value = (
                text_html(complaint, RED) if done.returncode else text_html(done.stdout, GREEN)
            )
        finally:
            button.disabled = False

    button.on_click(ship)
    command = escape(f"workbench ship {notebook}" + f" -o {output}" * bool(output))
    static = f"<p>In a running notebook a button here runs <code>{command}</code>.</p>"
    display_widget(ipywidgets.VBox([button, status]), static, "ship button")
