"""What several commands share."""

import contextlib
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from workbench.errors import WorkbenchError

STANDARD_STREAM = Path("-")


def given(options: Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(options, name)) is not None}


def load_modules(options: Namespace) -> None:
    from workbench.support import modules

    with contextlib.redirect_stdout(sys.stderr):  # what they print is not our output
        for path in options.load:
            modules.load(path)


def write_bug_report(failure: Any, path: Path) -> None:
    try:
        failure.bug_report(path)
        note(f"wrote {path}")
    except WorkbenchError as error:
        note(f"error: {error}")


def note(text: str) -> None:
    print(text, file=sys.stderr)
