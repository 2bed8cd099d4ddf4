"""The steps of a job. Each is announced first, so that one that kills the worker can be named."""

import functools
import os
import pkgutil
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch_mlir import ir

from workbench.support.common.build import bytecode
from workbench.support.common.records import Step
from workbench.worker.ir import mlir

OWN_OPT = (sys.executable, "-m", "workbench.worker.opt")  # for passes that torch-mlir-opt lacks

_host: tuple[Callable[[Step], None], int] | None = None


def connect(send: Callable[[Step], None], step_file: int) -> None:
    """`step_file` is a file from which the host reads the input of a step that failed."""
    global _host
    _host = send, step_file


@functools.cache
def resolve(name: str) -> Any:
    """What the host, or a record of targets.py, means by a name. `os:getpid` is not ours."""
    return pkgutil.resolve_name(name if ":" in name else f"workbench.worker.{name}")


def announce(step: Step, given: bytes = b"") -> None:
    if _host:
        send, step_file = _host
        os.ftruncate(step_file, 0)
        with open(step_file, "ab", closefd=False) as file:
            file.write(given)
        send(step)


@contextmanager
def announced(step: Step, given: bytes) -> Iterator[None]:
    """What fails afterwards is still of the step's stage, but its command would not repeat it."""
    announce(step, given)
    yield
    announce(Step(step.stage))


def run_pipeline(module: ir.Module, stage: str, pipeline: str, then: str = "") -> None:
    """`then` is what would run next, so that one error can list the ops that fail there too."""
    command = tool_path("torch-mlir-opt"), f"--pass-pipeline=builtin.module({pipeline})"
    probe = f"{pipeline},{then}" if then else pipeline
    with announced(Step(stage, command, probe), bytecode(module)):
        mlir.run_passes(module, pipeline)


def tool_path(name: str) -> str:
    """The full path where there is one, since the environment need not be activated."""
    return shutil.which(name, path=Path(sys.executable).parent) or name
