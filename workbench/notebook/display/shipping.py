"""`wb.ship_button`."""

import os
import signal
import subprocess
import sys
import threading
import time
from html import escape
from pathlib import Path

import ipywidgets

from workbench.errors import WorkbenchError
from workbench.notebook import notebooks
from workbench.notebook.display.widgets import display_widget
from workbench.support import files
from workbench.support.drawing.html import GREEN, GREY, ORANGE, RED, text_html

# An idle kernel ignores SIGINT, and its children would too.
_COMMAND = (
    "import signal, sys; signal.signal(signal.SIGINT, signal.default_int_handler);"
    "from workbench.cli import main; sys.exit(main())"
)
# Loading the image fails at once, and its handler presses Ctrl+S, or Cmd+S, in this notebook.
_PRESS_SAVE = """<img src="data:," hidden onerror="const isMac = /Mac/.test(navigator.platform);
this.dispatchEvent(new KeyboardEvent('keydown',
{key: 's', keyCode: 83, ctrlKey: !isMac, metaKey: isMac, bubbles: true, cancelable: true}))">"""
_SAVING_SECONDS = 5
_INTERRUPTED = (128 + signal.SIGINT, -signal.SIGINT)


def ship_button(notebook: str | os.PathLike, output: str | os.PathLike | None = None) -> None:
    """A button that saves the notebook, and runs `workbench ship` on it.

    Nothing ships without a click."""
    if "WORKBENCH_SHARED" in os.environ:
        print("This is a shared copy, so nothing ships from it: send your changes back.")
        return
    button = ShipButton(Path(notebook).absolute(), Path(output).absolute() if output else None)
    command = escape(f"workbench ship {notebook}" + (f" -o {output}" if output else ""))
    static = f"<p>In a running notebook a button here runs <code>{command}</code>.</p>"
    display_widget(button.widget, static, "ship button")


class ShipButton:
    def __init__(self, path: Path, output: Path | None) -> None:
        self.path, self.options = path, [f"--output={output}"] if output else []
        self.start = ipywidgets.Button(description="Ship", icon="check", button_style="primary")
        self.stop = ipywidgets.Button(description="Stop", icon="stop", disabled=True)
        self.status = ipywidgets.HTML("Ship first saves the notebook, and runs it afresh.")
        self.widget = ipywidgets.VBox([ipywidgets.HBox([self.start, self.stop]), self.status])
        self.process: subprocess.Popen | None = None
        self._refused_at = 0  # the file's time, if the front end could not be made to save
        self.start.on_click(self._start)
        self.stop.on_click(self._stop)

    def _start(self, _: object) -> None:
        if self.start.disabled:  # a double click
            return
        try:
            watched = _require_this_notebook(self.path)
        except WorkbenchError as error:
            self.status.value = text_html(str(error), ORANGE)
            return
        self.start.disabled, saved = True, self._refused_at or watched.stat().st_mtime_ns
        self.status.value = text_html("saving ...", GREY) + _PRESS_SAVE
        threading.Thread(target=self._ship_once_saved, args=[watched, saved], daemon=True).start()

    def _ship_once_saved(self, watched: Path, saved: int) -> None:
        """The kernel cannot see the screen. A file that has just been written is the screen's."""
        deadline = time.monotonic() + _SAVING_SECONDS
        while not watched.is_file() or watched.stat().st_mtime_ns == saved:
            if time.monotonic() > deadline:
                self._refused_at = saved
                return self._show("save the notebook, and then press Ship again", ORANGE)
            time.sleep(0.1)
        time.sleep(0.3)  # for the rest of the file
        self._refused_at, copies = 0, files.private_folder() / "notebooks"
        words = ["ship", f"--output-dir={copies}", *self.options, str(self.path)]
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", _COMMAND, *words],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )
        self._show("running the saved notebook ...", GREY)
        self._follow(self.process)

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


def _require_this_notebook(path: Path) -> Path:
    """Gives the one on the screen. The kernel knows only the name that it had at the start."""
    remedy = "put this notebook's name in the cell above, and run it again"
    if not path.is_file():
        raise WorkbenchError(f"there is no {path.name}: if it was renamed, {remedy}")
    own = Path(os.environ.get("JPY_SESSION_NAME", ""))
    if own.suffix == ".ipynb" and own.is_file() and not own.samefile(path) and _exported(own):
        raise WorkbenchError(
            f"this kernel is that of {own.name}, but the button would ship {path.name}: {remedy}. "
            "After Save As, shut the kernel down and start it again"
        )
    return own if own.suffix == ".ipynb" and own.is_file() else path
