"""One line of status for steps that turn out to be long. It leaves nothing behind."""

import contextvars
import itertools
import math
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from workbench.errors import notebook_shell

QUIET_SECONDS = 3.0
_LOG_SECONDS = 5.0


class _Line:
    """What tqdm writes to. A terminal or a notebook shows its latest text, and a log some of it."""

    def __init__(self) -> None:
        self._text, self._logged_step, self._logged_at = "", "", -math.inf
        self._cell = ""
        self._display: Any = None

    def write(self, text: str) -> None:
        before, text = self._text, text.strip()
        self._text = text
        if text == before:
            return
        if shell := notebook_shell():
            self._show(shell, text)
        elif sys.stderr.isatty():
            print(f"\r{text:{len(before) + 1}}\r", end="", file=sys.stderr, flush=True)
        elif text:
            step, now = text.rpartition(":")[0], time.monotonic()
            if step != self._logged_step or now > self._logged_at + _LOG_SECONDS:
                self._logged_step, self._logged_at = step, now
                print(text, file=sys.stderr, flush=True)

    def _show(self, shell: Any, text: str) -> None:
        from IPython.display import DisplayHandle

        request, data = shell.parent_header.get("header", {}), {"text/plain": text} if text else {}
        if request.get("msg_type") != "execute_request":  # a widget has a status of its own
            return
        if self._display and self._cell == request["msg_id"]:
            self._display.update(data, raw=True)
        elif text:
            self._cell, self._display = request["msg_id"], DisplayHandle()
            self._display.display(data, raw=True)

    def flush(self) -> None:
        pass


_line = _Line()


@contextmanager
def notice() -> Iterator[Callable[[str], None]]:
    """Gives a function that shows a text at once. A notebook keeps it only until the block ends."""
    line = _Line()

    def show(text: str) -> None:
        if notebook_shell():
            line.write(text)
        elif not math.isinf(QUIET_SECONDS):
            _line.write("")
            print(text, file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        line.write("")


def bar_options(label: str, form: str = "{desc}: {n} of {total}") -> dict[str, Any]:
    """For tqdm. At a position of its own it would move the cursor with escape codes."""
    options = {"desc": label, "bar_format": form, "file": _line, "position": 0, "leave": False}
    return options | {"mininterval": 0.3, "miniters": 1, "disable": math.isinf(QUIET_SECONDS)}


@contextmanager
def counted(label: str, total: int) -> Iterator[Callable[[], object]]:
    """Gives the function to call after each of `total` items."""
    from tqdm import tqdm

    with tqdm(total=total, delay=1, **bar_options(label)) as bar:
        yield bar.update


@contextmanager
def ticking(step: str) -> Iterator[None]:
    if math.isinf(QUIET_SECONDS):
        yield
        return
    done = threading.Event()

    def tick() -> None:
        if done.wait(QUIET_SECONDS):
            return
        for seconds in itertools.count(int(QUIET_SECONDS)):
            _line.write(f"{step}: {seconds} s")
            if done.wait(1):
                return _line.write("")

    ticker = threading.Thread(target=contextvars.copy_context().run, args=[tick], daemon=True)
    ticker.start()
    try:
        yield
    finally:
        done.set()
        ticker.join()
