"""Commands that repeat a failed step outside the workbench, on a saved file."""

import shlex
import sys
from pathlib import Path

from workbench import files
from workbench.errors import WorkbenchError
from workbench.runtime import mlir, worker

_LARGEST_TEXT = 10_000_000  # bytes; a larger module is saved as bytecode


def opt_command(code: bytes, pipeline: str, stock: bool = True) -> str:
    """`stock` is false for a pipeline with passes that only the Python bindings have."""
    option = f"--pass-pipeline=builtin.module({pipeline})"
    if not stock:
        return own_command(code, option)
    return shlex.join([tool_path("torch-mlir-opt"), option, str(save(code))])


def own_command(code: bytes, *options: str) -> str:
    return shlex.join([sys.executable, "-m", "workbench.runtime.opt", *options, str(save(code))])


def save(code: bytes) -> Path:
    if len(code) <= _LARGEST_TEXT:
        try:
            text = worker.call(mlir.to_text, code, {"enable_debug_info": True}, step="saving")
            return files.save_reproducer(text.encode(), ".mlir")
        except WorkbenchError:
            pass  # it does not even print; the bytecode still repeats the failure
    return files.save_reproducer(code, ".mlirbc")


def tool_path(name: str) -> str:
    """The full path where there is one, since the environment need not be activated."""
    beside_python = Path(sys.executable).with_name(name)
    return str(beside_python) if beside_python.exists() else name
