"""Outcomes and causes as JSON for programs, and a cause as a Markdown bug report for people."""

import importlib.metadata
import math
import platform
import re
from typing import Any

import torch

from workbench.checking.judging.outcome import PROTOTYPE, Cause, Outcome
from workbench.compiler.load import is_model
from workbench.tensors import dtype_name, tensors_in

_PACKAGES = ("workbench", "torch", "torch-mlir", "iree-base-compiler", "onnx", "onnxruntime")
_MOST_ELEMENTS = 10_000  # of a tensor whose values are written out
_SAVING_INPUTS = """\
import numpy
from workbench.tensors import leaves, to_numpy
for n, x in enumerate(filter(torch.is_tensor, leaves(inputs))):
    numpy.save(f"input{n}.npy", to_numpy(x))"""


def versions() -> dict[str, str]:
    system = f"{platform.system()} {platform.machine()}"
    found = {"python": platform.python_version(), "platform": system}
    for name in _PACKAGES:
        for distribution in importlib.metadata.distributions(name=name):
            found.setdefault(name, distribution.version)
    return found


def outcome_data(outcome: Outcome) -> dict[str, Any]:
    names = ("number", "case", "target", "how", "status", "layer", "verdict", "detail")
    return {name: getattr(outcome, name) for name in names}


def cause_data(cause: Cause) -> dict[str, Any]:
    return outcome_data(cause.smallest) | {
        "count": cause.count,
        "inputs": _plain(cause.smallest.inputs),
        "op": cause.op,
        "lines": [{"file": file, "line": line} for file, line in cause.origin.lines],
        "names": list(cause.origin.names),
        "explanation": cause.explanation,
    }


def _plain(value: Any) -> Any:
    """Strict JSON has no NaN or infinity, so they are strings."""
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, torch.Tensor):
        values = _plain(value.tolist()) if value.numel() <= _MOST_ELEMENTS else None
        return {"dtype": dtype_name(value.dtype), "shape": list(value.shape), "values": values}
    is_number = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
    return value if is_number or value is None else as_text(value)


def as_text(value: Any) -> str:
    if is_model(value):
        import onnx

        return onnx.printer.to_text(value)
    return str(value)


def as_python(value: Any) -> str:
    """Code that makes `value`, given `torch`, `nan` and `inf`."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(as_python, value))}]"
    if isinstance(value, torch.device):
        return f"torch.{value!r}"
    if not isinstance(value, torch.Tensor):
        return repr(as_text(value) if is_model(value) else value)
    if not 0 < value.numel() <= _MOST_ELEMENTS:
        return f"torch.zeros({list(value.shape)}, dtype={value.dtype})"
    return f"torch.tensor({value.tolist()}, dtype={value.dtype})"


def bug_report(subject: str, cause: Cause) -> str:
    failure = cause.smallest
    title = f"## {_code(subject)}: {failure.verdict} at the layer `{failure.layer}`"
    parts, given = [title, _fenced(str(cause))], tensors_in(failure.inputs)
    inputs = ["from math import inf, nan", "import torch", f"inputs = {as_python(failure.inputs)}"]
    if any(x.numel() > _MOST_ELEMENTS for x in given):
        inputs.append("# Zeros stand for a tensor too large to write out.")
    if failure.target == PROTOTYPE:
        command = _fenced("workbench.check(function, *inputs)", "python")
    else:
        inputs.append(_SAVING_INPUTS)
        words = [f"--target {failure.target} --runner {failure.route.runner}"]
        words += [] if failure.route.repairs else ["--no-repairs"]
        words += ["--input", *(f"input{n}.npy" for n in range(len(given)))] if given else []
        command = _fenced(f"workbench run repro.mlir {' '.join(words)}", "sh")
        listing = _fenced(cause.ir or "// none was made", "mlir")
        parts += ["### IR", "Save it as `repro.mlir`.", listing]
    parts += ["### Input", _fenced("\n".join(inputs), "python"), "### Command", command]
    parts += ["### Versions", "\n".join(f"- {name} {n}" for name, n in versions().items())]
    return "\n\n".join(parts) + "\n"


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _fenced(text: str, language: str = "text") -> str:
    return f"{_ticks(text, 3)}{language}\n{text.rstrip()}\n{_ticks(text, 3)}"


def _code(text: str) -> str:
    padding = " " if "`" in text else ""
    return f"{_ticks(text, 1)}{padding}{' '.join(text.split())}{padding}{_ticks(text, 1)}"
