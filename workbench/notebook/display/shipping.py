"""`wb.ship_button`."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
from html import escape
from pathlib import Path

import ipywidgets

from workbench.errors import WorkbenchError, notebook_shell
from workbench.notebook import notebooks
from workbench.notebook.display.widgets import display_widget
from workbench.support.drawing.html import GREEN, GREY, ORANGE, RED, text_html
from workbench.support.modules import bound_names

# An idle kernel ignores SIGINT, and its children would too.
_COMMAND = (
    "import signal, sys; signal.signal(signal.SIGINT, signal.default_int_handler);"
    "from workbench.cli import main; sys.exit(main())"
)
_INTERRUPTED = (128 + signal.SIGINT, -signal.SIGINT)


def ship_button(notebook: str | os.PathLike, output: str | os.PathLike | None = None) -> None:
    """A button that runs `workbench ship` on the saved notebook. Nothing ships without a click."""
    button = ShipButton(Path(notebook).absolute(), Path(output).absolute() if output else None)
    command = escape(f"workbench ship {notebook}" + (f" -o {output}" if output else ""))
    static = f"<p>In a running notebook a button here runs <code>{command}</code>.</p>"
    display_widget(button.widget, static, "ship button")


class ShipButton:
    def __init__(self, path: Path, output: Path | None) -> None:
        self.path, self.options = path, [f"--output={output}"] if output else []
        self.start = ipywidgets.Button(description="Ship", icon="check", button_style="primary")
        self.stop = ipywidgets.Button(description="Stop", icon="stop", disabled=True)
        self.status = ipywidgets.HTML("The saved notebook is what is run and shipped.")
        self.widget = ipywidgets.VBox([ipywidgets.HBox([self.start, self.stop]), self.status])
        self.process: subprocess.Popen | None = None
        self.start.on_click(self._start)
        self.stop.on_click(self._stop)

    def _start(self, _: object) -> None:
        if self.process:  # a double click
            return
        try:
            _require_this_notebook(self.path)
            _require_saved(self.path)
        except WorkbenchError as error:
            self.status.value = text_html(str(error), ORANGE)
            return
        copies = Path(tempfile.gettempdir(), f"workbench-{os.getuid()}-notebooks")
        words = ["ship", f"--output-dir={copies}", *self.options, str(self.path)]
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", _COMMAND, *words],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )
        self._show("running the saved notebook ...", GREY)
        threading.Thread(target=self._follow, args=[self.process], daemon=True).start()

    def _stop(self, _: object) -> None:
        if process := self.process:
            self.status.value = text_html("stopping ...", GREY)
            process.send_signal(signal.SIGINT)

    def _follow(self, process: subprocess.Popen) -> None:
        printed = ""
        with process:
            for line in process.stderr or ():
                printed += line
                if line.startswith(f"{self.path.name}: ") and "error: " not in printed:
                    self.status.value = text_html(f"running {line.strip()} ...", GREY)
            result = process.stdout.read() if process.stdout else ""
        self.process = None
        if process.returncode in _INTERRUPTED:
            self._show("stopped: nothing was shipped", ORANGE)
        elif process.returncode:
            self._show(printed[max(printed.find("error: "), 0) :], RED)
        else:
            self._show(result, GREEN)

    def _show(self, text: str, colour: str) -> None:
        self.start.disabled, self.stop.disabled = bool(self.process), not self.process
        self.status.value = text_html(text, colour)


def _exported(path: Path) -> list[str]:
    return [source.strip() for source in notebooks.exported(notebooks.read(path)).values()]


def _require_this_notebook(path: Path) -> None:
    """The kernel knows only the name that its notebook had when it started."""
    remedy = "put this notebook's name in the cell above, and run it again"
    if not path.is_file():
        raise WorkbenchError(f"there is no {path.name}: if it was renamed, {remedy}")
    own = Path(os.environ.get("JPY_SESSION_NAME", ""))
    if own.suffix == ".ipynb" and own.is_file() and not own.samefile(path) and _exported(own):
        raise WorkbenchError(
            f"this kernel is that of {own.name}, but the button would ship {path.name}: {remedy}. "
            "After Save As, shut the kernel down and start it again"
        )


def _require_saved(path: Path) -> None:
    """No exported cell may have been run in a form that is newer than the saved ones."""
    shell, saved = notebook_shell(), _exported(path)
    history = shell.history_manager.input_hist_raw if shell else []
    waiting = set(saved)  # what ran before all of these is of no account
    defined_since: set[str] = set()
    for source in (source.strip() for source in reversed(history)):
        if waiting and notebooks.EXPORT.match(source):
            names = bound_names(source)
            if source not in saved and not (names and names <= defined_since):
                raise WorkbenchError(
                    f"save first: an exported cell has been run that is not in {path.name}. "
                    "If it is saved, run the exported cells again"
                )
            waiting.discard(source)
            defined_since |= names
