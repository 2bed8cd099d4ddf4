"""ruff, on the Python that the workbench writes."""

import subprocess
import sys

from workbench.errors import WorkbenchError

_SETTINGS = [
    "--isolated",
    "--no-cache",
    "--color=never",  # a kernel asks its children for colours
    "--config=lint.isort.known-first-party=['workbench']",
]


def ruff(arguments: list[str], source: str, width: int) -> subprocess.CompletedProcess:
    command = [sys.executable, "-m", "ruff", *arguments, *_SETTINGS, f"--line-length={width}", "-"]
    return subprocess.run(command, input=source, capture_output=True, encoding="utf-8", check=False)


def formatted(source: str, width: int) -> str:
    if (done := ruff(["format"], source, width)).returncode:
        raise WorkbenchError(f"ruff failed: {done.stderr}")
    return done.stdout
