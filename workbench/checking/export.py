"""A report as JSON for programs, and a cause as a Markdown bug report for people."""

import importlib.metadata
import math
import platform
import re
from typing import TYPE_CHECKING, Any

import torch

from workbench import tensors
from workbench.checking.outcome import PROTOTYPE, Cause, Outcome

if TYPE_CHECKING:
    from workbench.checking.report import Report

JSON_VERSION = 1
_PACKAGES = ("workbench", "torch", "torch-mlir", "iree-base-compiler", "onnx", "onnxruntime")
_MOST_ELEMENTS = 10_000  # of a tensor whose values are written out


def versions() -> dict[str, str]:
    found = {
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
    }
    for name in _PACKAGES:
        for distribution in importlib.metadata.distributions(name=name):
            found.setdefault(name, distribution.version)
    return found


def as_data(report: "Report") -> dict[str, Any]:
    return {
        "version": JSON_VERSION,
        "subject": report.subject,
        "ok": report.ok,
        "seed": report.seed,
        "layers": report.layers(),
        "causes": list(map(_cause, report.causes)),
        "upstream_faults": list(map(_cause, report.upstream_faults)),
        "notes": list(report.notes),
        "outcomes": list(map(_outcome, report.outcomes)),
        "versions": versions(),
    }


def _outcome(outcome: Outcome) -> dict[str, Any]:
    names = ("number", "case", "target", "how", "status", "layer", "verdict", "detail")
    return {name: getattr(outcome, name) for name in names}


def _cause(cause: Cause) -> dict[str, Any]:
    return _outcome(cause.smallest) | {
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
        return {"dtype": _dtype(value), "shape": list(value.shape), "values": values}
    is_number = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
    return value if is_number or value is None else _text(value)


def _text(value: Any) -> str:
    if type(value).__name__ == "ModelProto":
        import onnx

        return onnx.printer.to_text(value)
    return str(value)


def _dtype(x: torch.Tensor) -> str:
    return str(x.dtype).removeprefix("torch.")


def as_python(value: Any) -> str:
    """Code that makes `value`, given `torch`, `nan` and `inf`."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(as_python, value))}]"
    if isinstance(value, torch.device):
        return f"torch.{value!r}"
    if not isinstance(value, torch.Tensor):
        return repr(_text(value) if type(value).__name__ == "ModelProto" else value)
    if not 0 < value.numel() <= _MOST_ELEMENTS:
        return f"torch.zeros({list(value.shape)}, dtype={value.dtype})"
    return f"torch.tensor({value.tolist()}, dtype={value.dtype})"


def bug_report(subject: str, cause: Cause) -> str:
    failure = cause.smallest
    parts = [
        f"## {_code(subject)}: {failure.verdict} at the layer `{failure.layer}`",
        _fenced(str(cause)),
    ]
    inputs = ["from math import inf, nan", "import torch", f"inputs = {as_python(failure.inputs)}"]
    if any(
        x.numel() > _MOST_ELEMENTS for x in tensors.leaves(failure.inputs) if torch.is_tensor(x)
    ):
        inputs.append("# Zeros stand for a tensor too large to write out.")
    if failure.target == PROTOTYPE:
        command = _fenced("workbench.check(function, *inputs)", "python")
    else:
        count = sum(map(torch.is_tensor, tensors.leaves(failure.inputs)))
        inputs += [
            "import numpy",
            "from workbench.tensors import leaves, to_numpy",
            "for n, x in enumerate(filter(torch.is_tensor, leaves(inputs))):",
            '    numpy.save(f"input{n}.npy", to_numpy(x))',
        ]
        words = [
            "workbench run repro.mlir",
            f"--target {failure.target} --runner {failure.way.runner}",
        ]
        words += [] if failure.way.repairs else ["--no-repairs"]
        words += ["--input", *(f"input{n}.npy" for n in range(count))] if count else []
        command = _fenced(" ".join(words), "sh")
        parts += [
            "### IR",
            "Save it as `repro.mlir`.",
            _fenced(cause.ir or "// none was made", "mlir"),
        ]
    parts += ["### Input", _fenced("\n".join(inputs), "python"), "### Command", command]
    parts += [
        "### Versions",
        "\n".join(f"- {name} {version}" for name, version in versions().items()),
    ]
    return "\n\n".join(parts) + "\n"


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _fenced(text: str, language: str = "text") -> str:
    return f"{_ticks(text, 3)}{language}\n{text.rstrip()}\n{_ticks(text, 3)}"


def _code(text: str) -> str:
    padding = " " * ("`" in text)
    return f"{_ticks(text, 1)}{padding}{' '.join(text.split())}{padding}{_ticks(text, 1)}"
