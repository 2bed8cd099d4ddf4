"""The kernel's side of a compiled function: build it, load it into the worker, call it."""

import itertools
import shlex
import warnings
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from workbench import files, tensors
from workbench.errors import Crash, Refusal, SubnormalWarning, WorkbenchError
from workbench.runtime import assertions, iree_runner, jit_runner, loaded, worker
from workbench.runtime.reproduce import opt_command, tool_path
from workbench.runtime.signature import Signature

RUNNERS = ("jit", "iree")

_numbers = itertools.count()
_discarded: list[int] = []  # to be unloaded with the next call


def checked_runner(runner: str) -> None:
    if runner not in RUNNERS:
        raise WorkbenchError(f"unknown runner {runner!r}: choose from {', '.join(RUNNERS)}")


class Executable:
    """Keeps what it built, so that a restarted worker need only load it again."""

    def __init__(
        self, runner: str, code: bytes, dialect: str, signature: Signature, timeout: float | None
    ) -> None:
        self.runner, self.signature, self.timeout = runner, signature, timeout
        self.number = next(_numbers)
        code, self.checks = self._call(assertions.prepare, code, signature.name)
        self.flushes = runner == "iree" and self._call(iree_runner.computes_on_floats, code)
        build = self._build_jit if runner == "jit" else self._build_iree
        try:
            self.artifact = build(code, dialect)
        except WorkbenchError as error:
            dynamic = any(None in value_type.shape for value_type in signature.inputs)
            if dialect == "linalg" or not dynamic or isinstance(error, Crash):
                raise
            raise Refusal(
                f"{runner} cannot run this {dialect} with `?` sizes: use static shapes, or linalg",
                error.findings,
                stage=error.stage,
                command=error.command,
            ) from None
        self._load()
        weakref.finalize(self, _discarded.append, self.number)

    def _build_jit(self, code: bytes, dialect: str) -> bytes:
        try:
            return self._call(jit_runner.build, code, dialect)
        except WorkbenchError as error:
            error.summary = f"lowering {dialect} to LLVM: {error.summary}"
            error.command = opt_command(code, jit_runner.pipeline(dialect), stock=False)
            raise

    def _build_iree(self, code: bytes, dialect: str) -> bytes:
        try:
            return self._call(iree_runner.build, code, dialect)
        except WorkbenchError as error:
            path = files.save_reproducer(
                worker.call(iree_runner.source, code, dialect, step="saving"), ".mlir"
            )
            flags = [*iree_runner.flags(dialect), str(path), "-o", "/dev/null"]
            error.command = shlex.join([tool_path("iree-compile"), *flags])
            raise

    def _load(self) -> None:
        loader = jit_runner.load if self.runner == "jit" else iree_runner.load
        stale = [_discarded.pop() for _ in range(len(_discarded))]
        self._call(loaded.load, self.number, loader, self.artifact, self.signature, stale)

    def __call__(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        if self.flushes and any(map(_has_subnormals, arrays)):
            message = (
                'IREE takes the subnormal numbers in this input for zero; runner="jit" does not'
            )
            warnings.warn(SubnormalWarning(message), stacklevel=3)
        try:
            with worker.exclusive():
                results = self._run(arrays)
                if results is None:  # the worker was restarted since
                    self._load()
                    results = self._run(arrays)
        except WorkbenchError as error:
            said = getattr(error, "output", "") or error.summary
            if failure := assertions.failure(said, self.checks):
                raise failure from None
            if isinstance(error, worker.Died):
                error.summary = f"@{self.signature.name} on {self.runner} {error.summary}"
            raise
        return results or []

    def _run(self, arrays: list[np.ndarray]) -> list[np.ndarray] | None:
        return worker.call(loaded.run, self.number, arrays, step="run", timeout=self.timeout)

    def _call(self, job: Any, *args: Any) -> Any:
        return worker.call(job, *args, step=self.runner, timeout=self.timeout)


class CompiledFunction:
    """Takes tensors or arrays; returns a tensor, or a tuple of several."""

    def __init__(self, signature: Signature, steps: Sequence[Executable]) -> None:
        self.signature, self._steps = signature, steps

    def __call__(self, *inputs: Any) -> Any:
        # A dict stays whole, and so is refused: its order need not be the example's.
        leaves = tensors.leaves(inputs, is_leaf=lambda value: isinstance(value, Mapping))
        arrays = [tensors.to_numpy(leaf) for leaf in leaves if leaf is not None]
        self.signature.check(arrays)
        for step in self._steps:
            results = step(arrays)
        values = tuple(map(tensors.to_torch, results))
        return values[0] if len(values) == 1 else values

    def __repr__(self) -> str:
        return f"<{self.signature} on {self._steps[-1].runner}>"


def _has_subnormals(array: np.ndarray) -> bool:
    if array.dtype.name not in ("bfloat16", "float32", "float64"):  # float16 is widened first
        return False
    magnitudes = array.reshape(-1).view(f"u{array.itemsize}") << 1  # less the sign
    return bool(((magnitudes - 1) < (2 << ml_dtypes.finfo(array.dtype).nmant) - 1).any())
