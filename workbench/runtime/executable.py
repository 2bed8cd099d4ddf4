"""The kernel's side of a compiled function: build it, load it into the worker, call it."""

import functools
import importlib.util
import itertools
import shlex
import warnings
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from workbench import files, memo, tensors
from workbench.errors import Crash, Refusal, SubnormalWarning, WorkbenchError
from workbench.runtime import assertions, iree_runner, jit_runner, loaded, worker
from workbench.runtime.reproduce import own_command, tool_path
from workbench.runtime.signature import Signature

RUNNERS = ("jit", "iree")

_LARGEST_SHARED = 2**22  # bytes of IR
_recent: memo.Memo["Executable"] = memo.Memo(32)
_numbers = itertools.count()
_discarded: list[int] = []  # to be unloaded with the next call


def checked_runner(runner: str) -> None:
    if runner not in RUNNERS:
        raise WorkbenchError(f"unknown runner {runner!r}: choose from {', '.join(RUNNERS)}")
    if runner == "iree" and not all(map(_is_installed, ["iree.compiler", "iree.runtime"])):
        raise WorkbenchError(
            "the iree runner needs the package's `iree` extra: "
            "pip install iree-base-compiler==3.14.0 iree-base-runtime==3.14.0"
        )


def checked_runners(runners: str | Iterable[str], if_installed: bool = False) -> list[str]:
    names = runners.split(",") if isinstance(runners, str) else list(runners)
    names = [
        n for n in names if not (if_installed and n == "iree" and not _is_installed("iree.runtime"))
    ]
    for name in names or [""]:
        checked_runner(name)
    return names


def _is_installed(module: str) -> bool:
    return bool(importlib.util.find_spec("iree") and importlib.util.find_spec(module))


def executable(*recipe: Any) -> "Executable":
    """One that was made of late from the same recipe is still loaded."""
    if len(recipe[1]) > _LARGEST_SHARED:
        return Executable(*recipe)
    key = memo.digest(recipe)
    return _recent.get(key) or _recent.put(key, Executable(*recipe))


class Executable:
    """Keeps what it built, so that a restarted worker need only load it again."""

    def __init__(
        self,
        runner: str,
        code: bytes,
        dialect: str,
        signature: Signature,
        timeout: float | None,
        optimize: bool = False,
        threads: int = 0,
    ) -> None:
        self.runner, self.signature, self.timeout = runner, signature, timeout
        self.optimize, self.threads = optimize, threads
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

    def _build_jit(self, code: bytes, dialect: str) -> jit_runner.Build:
        try:
            return self._call(jit_runner.build, code, dialect, self.optimize)
        except WorkbenchError as error:
            error.summary = f"lowering {dialect} to LLVM: {error.summary}"
            error.command = own_command(code, f"--jit={dialect}", *["--optimize"] * self.optimize)
            raise

    def _build_iree(self, code: bytes, dialect: str) -> bytes:
        try:
            return self._call(iree_runner.build, code, dialect)
        except WorkbenchError as error:
            text = worker.call(iree_runner.source, code, dialect, step="saving")
            path = files.save_reproducer(text, ".mlir")
            flags = [*iree_runner.flags(dialect, text), str(path), "-o", "/dev/null"]
            error.command = shlex.join([tool_path("iree-compile"), *flags])
            raise

    def _load(self) -> None:
        loader: Any = (
            jit_runner.load
            if self.runner == "jit"
            else functools.partial(iree_runner.load, threads=self.threads)
        )
        stale = [_discarded.pop() for _ in range(len(_discarded))]
        job = (loaded.load, self.number, loader, self.artifact, self.signature, stale)
        worker.call(*job, step=self.runner, timeout=self.timeout)

    def __call__(self, arrays: list[np.ndarray], repeats: int = 1) -> loaded.Timed:
        if self.flushes and any(map(_has_subnormals, arrays)):
            message = (
                'IREE takes the subnormal numbers in this input for zero; runner="jit" does not'
            )
            warnings.warn(SubnormalWarning(message), stacklevel=4)
        try:
            with worker.exclusive():
                results = self._run(arrays, repeats)
                if results is None:  # the worker was restarted since
                    self._load()
                    results = self._run(arrays, repeats)
        except WorkbenchError as error:
            said = getattr(error, "output", "") or error.summary
            if failure := assertions.failure(said, self.checks):
                raise failure from None
            if isinstance(error, worker.Died):
                error.summary = f"@{self.signature.name} on {self.runner} {error.summary}"
            raise
        return results or ([], [])

    def _run(self, arrays: list[np.ndarray], repeats: int) -> loaded.Timed | None:
        return worker.call(
            loaded.run, self.number, arrays, repeats, step="run", timeout=self.timeout
        )

    def _call(self, job: Any, *args: Any) -> Any:
        return worker.compute(job, *args, step=self.runner, timeout=self.timeout)


class CompiledFunction:
    """Takes tensors or arrays; returns a tensor, or a tuple of several."""

    def __init__(self, signature: Signature, steps: Sequence[Executable]) -> None:
        self.signature, self._steps = signature, steps

    def __call__(self, *inputs: Any) -> Any:
        return self.timed(inputs, 1)[0]

    def timed(self, inputs: Sequence, repeats: int) -> tuple[Any, list[float]]:
        """The result, and the seconds that each of several calls took inside the worker."""
        # A dict stays whole, and so is refused: its order need not be the example's.
        leaves = tensors.leaves(inputs, is_leaf=lambda value: isinstance(value, Mapping))
        arrays = [tensors.to_numpy(leaf) for leaf in leaves if leaf is not None]
        self.signature.check(arrays)
        for step in self._steps:
            results, seconds = step(arrays, repeats)
        values = tuple(map(tensors.to_torch, results))
        return values[0] if len(values) == 1 else values, seconds

    def __repr__(self) -> str:
        return f"<{self.signature} on {self._steps[-1].runner}>"


def _has_subnormals(array: np.ndarray) -> bool:
    if array.dtype.name not in ("bfloat16", "float32", "float64"):  # float16 is widened first
        return False
    magnitudes = array.reshape(-1).view(f"u{array.itemsize}") << 1  # less the sign
    return bool(((magnitudes - 1) < (2 << ml_dtypes.finfo(array.dtype).nmant) - 1).any())
