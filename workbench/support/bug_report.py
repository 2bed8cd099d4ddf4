"""A Markdown report with all that is needed to repeat a failure."""

import importlib.metadata
import os
import platform
import re
from typing import NamedTuple

from workbench.support import as_code, files, tensors
from workbench.support.as_code import as_python

_PACKAGES = ("workbench", "torch", "torch-mlir", "iree-base-compiler", "onnx", "onnxruntime")
_SAVING_INPUTS = """\
from math import inf, nan
import numpy
import torch
from workbench.support.tensors import leaves, to_numpy
inputs = {}
for n, x in enumerate(leaves(inputs)):
    numpy.save(f"input{{n}}.npy", to_numpy(x))"""


class Markdown(str):
    """A notebook renders it. `print` gives the text to paste."""

    def _repr_markdown_(self) -> str:
        return str(self)


class BugReport(NamedTuple):
    """`command` runs `ir`. Without the two, `code` is a script that repeats the failure."""

    ir: str = ""
    code: str = ""
    inputs: tuple = ()
    command: str = ""
    file: str = "repro.mlir"

    def markdown(self, title: str, words: str, path: str | os.PathLike | None) -> str:
        """`path` must be new."""
        parts = [f"## {title}", _fenced(words)]
        if self.ir:
            language = self.file.rpartition(".")[2]
            parts += ["### IR", f"Save it as `{self.file}`.", _fenced(self.ir, language)]
        if self.code:
            is_needed = "--load" in self.command or not self.command
            use = "Save it as `repro.py`." if is_needed else "The IR was made from it."
            parts += ["### Code", use, _fenced(self.code, "python")]
        if self.inputs and self.command:
            parts += ["### Input", _fenced(_SAVING_INPUTS.format(as_python(self.inputs)), "python")]
        if any(x.numel() > as_code.MOST_ELEMENTS for x in tensors.tensors_in(self.inputs)):
            parts.append("Zeros stand for a tensor that is too large to write out.")
        parts += ["### Command", _fenced(self.command or "python repro.py", "sh")]
        parts += ["### Versions", "\n".join(f"- {name} {n}" for name, n in versions().items())]
        return Markdown(files.written_new(path, "\n\n".join(parts) + "\n"))


def versions() -> dict[str, str]:
    system = f"{platform.system()} {platform.machine()}"
    found = {"python": platform.python_version(), "platform": system}
    for name in _PACKAGES:
        for distribution in importlib.metadata.distributions(name=name):
            found.setdefault(name, distribution.version)
    return found


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _fenced(text: str, language: str = "text") -> str:
    return f"{_ticks(text, 3)}{language}\n{text.rstrip()}\n{_ticks(text, 3)}"


def quoted(text: str) -> str:
    padding = " " if "`" in text else ""
    return f"{_ticks(text, 1)}{padding}{' '.join(text.split())}{padding}{_ticks(text, 1)}"
