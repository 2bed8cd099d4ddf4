"""The host's side of a compiled function: build it, load it into the worker, call it."""

import functools
import itertools
import re
import warnings
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from workbench import errors
from workbench.core.calling import Convention
from workbench.core.tracing import strides
from workbench.errors import Diagnostic, Origin, WorkbenchError
from workbench.support import tensors
from workbench.support.common.containers import Containers
from workbench.support.common.records import Recipe, Timed
from workbench.support.common.signature import numpy_dtype, runners_dtype
from workbench.support.process import jobs
from workbench.support.sources import weights
from workbench.support.sources.weights import Weights

_JIT_CHECK = re.compile(r"Runtime op verification failed.*?\^ (.*?)\nLocation: ([^\n]*)", re.DOTALL)
UNCHECKED = "the jit stopped the compiled code at a fault that the code does not check for"
_FLUSHES = 'IREE takes the subnormal numbers in this input for zero; runner="jit" does not'
_numbers = itertools.count()
_discarded: list[int] = []  # to be unloaded when the next is loaded


class Executable:
    """Keeps what it built, so that a restarted worker need only load it again."""

    def __init__(self, recipe: Recipe, held: Weights, timeout: float | None, threads: int) -> None:
        self.recipe, self.timeout, self.threads = recipe, timeout, threads
        self.number = next(_numbers)
        runner, _, target, signature, *_ = recipe
        job = "runners.build", recipe, tuple(held)
        try:
            self.build = jobs.call_cached(*job, stage=runner, timeout=timeout)
        except WorkbenchError as error:
            dynamic = any(None in t.shape for t in (*signature.inputs, *signature.results))
            if not (target.is_static and dynamic) or isinstance(error, errors.Crash):
                raise
            remedy = "use static shapes, or linalg"
            summary = f"{runner} cannot run this {target.name} with `?` sizes: {remedy}"
            refusal = errors.Refusal(summary, error.findings, stage=runner, command=error.command)
            raise refusal from None
        self.weights = _for_a_runner(weights.values(held, self.build.weights))
        self._load()
        weakref.finalize(self, _discarded.append, self.number)

    def _load(self) -> None:
        runner, _, _, signature, *_ = self.recipe
        stale = [_discarded.pop() for _ in range(len(_discarded))]
        inputs = *signature.inputs, *(value_type for _, value_type in self.build.weights)
        function = self.build.artifact, signature._replace(inputs=inputs), self.threads
        job = "runners.load", self.number, stale, runner, self.weights, *function
        jobs.call(*job, stage=runner, timeout=self.timeout)

    def __call__(self, arrays: list[np.ndarray], repeats: int = 1) -> Timed:
        if self.build.flushes_subnormals and any(map(_has_subnormals, arrays)):
            warnings.warn(errors.SubnormalWarning(_FLUSHES), stacklevel=4)
        job = "runners.run", self.number, _for_a_runner(arrays), repeats
        limit = jobs.time_limit(self.timeout, [self.recipe.code, self.weights, arrays])
        try:
            with jobs.lock:
                while (ran := jobs.call(*job, stage="run", timeout=limit)) is None:
                    self._load()  # the worker was restarted since
        except WorkbenchError as error:
            if failed := self._failed_check(getattr(error, "output", "") or error.summary):
                raise failed from None
            if isinstance(error, errors.Crash):
                name, runner = self.recipe.signature.name, self.recipe.runner
                error.summary = f"@{name} on {runner} {error.summary}"
            raise
        pairs = zip(ran[0], self.recipe.signature.results, strict=True)
        return [result.view(numpy_dtype(t.dtype)) for result, t in pairs], ran[1]

    def _failed_check(self, last_words: str) -> WorkbenchError | None:
        if match := re.search(r"workbench check (\d+) failed", last_words):
            finding = self.build.checks[int(match[1])]
            return errors.InvalidArgument("a run-time check failed", [finding], stage="run")
        if match := re.search(r"workbench cannot allocate (\d+)", last_words):
            summary = f"out of memory: a tensor needs {int(match[1]) / 2**30:,.1f} GiB"
            return errors.Crash(f"{summary}: use smaller sizes", stage="run")
        if match := _JIT_CHECK.search(last_words):
            finding = Diagnostic(match[1].strip(), _origin(match[2]))
            return WorkbenchError(UNCHECKED, [finding], stage="run")
        return None


@functools.lru_cache(32)
def _recent(recipe: Recipe, timeout: float | None, threads: int) -> Executable:
    return Executable(recipe, {}, timeout, threads)


def executable(recipe: Recipe, held: Weights, timeout: float | None, threads: int) -> Executable:
    """A small one that was made of late from the same recipe is still loaded."""
    if held or len(recipe.code) > jobs.LARGEST_REMEMBERED:
        return Executable(recipe, held, timeout, threads)
    return _recent(recipe, timeout, threads)


def _origin(location: str) -> Origin:
    lines = ((file, int(number)) for file, number in re.findall(r'"([^"]+)":(\d+):\d+', location))
    names = re.findall(r'"([^"]+)"[()]', location)
    return Origin(tuple(dict.fromkeys(lines)), tuple(dict.fromkeys(names)))


class CompiledFunction:
    """Takes tensors or arrays; returns a tensor, or a tuple of several.

    It also takes the keywords and containers of its examples. An ONNX sequence is a list, and an
    empty optional is None.
    """

    def __init__(
        self,
        steps: Sequence[Executable],
        workarounds: Sequence[str],
        reporting: Callable,
        containers: Containers,
        convention: Convention | None,
        state: list[np.ndarray],
        layout: Collection[str],
    ) -> None:
        self._convention, self._state, self._layout = convention, state, layout
        self._reporting, self.containers = reporting, containers
        self.signature, self._steps = steps[-1].recipe.signature, steps
        self.workarounds = workarounds

    def __call__(self, /, *inputs: Any, **keywords: Any) -> Any:
        return self.timed(self._flat(inputs, keywords) if keywords else inputs, 1)[0]

    def timed(self, inputs: Sequence, repeats: int) -> tuple[Any, list[float]]:
        """The result, and the seconds that each of several calls took inside the worker."""
        strides.require_plain(inputs, self._layout)
        arrays = self._arrays(inputs)
        with self._reporting(tuple(arrays)):
            self.signature.check(arrays)
            for step in self._steps:
                results, seconds = step(arrays, repeats)
        results = self.containers.unpacked(results) if any(self.containers.results) else results
        values = tuple(tensors.map_given(tensors.to_torch, list(results)))
        return values[0] if len(values) == 1 else values, seconds

    def _arrays(self, inputs: Sequence) -> list[np.ndarray]:
        if any(self.containers.inputs):
            listed = [list(value) if isinstance(value, tuple) else value for value in inputs]
            arrays = tensors.map_given(tensors.to_numpy, listed)
            return self.containers.packed(arrays, self.signature.inputs)
        arrays = [*map(tensors.to_numpy, self._flat(inputs, {}))]
        is_first_call = len(arrays) + len(self._state) == len(self.signature.inputs)
        return [*arrays, *self._state] if is_first_call else arrays

    def _flat(self, inputs: Sequence, keywords: dict[str, Any]) -> list:
        if self._convention:
            return self._convention.flat(inputs, keywords)
        if keywords:
            raise WorkbenchError("only a torch model has keywords: pass these inputs in order")
        # A dict stays whole, and so is refused: nothing tells its order.
        leaves = tensors.leaves(inputs, is_leaf=lambda value: isinstance(value, Mapping))
        return [leaf for leaf in leaves if leaf is not None]

    def __repr__(self) -> str:
        return f"<{self.signature} on {self._steps[-1].recipe.runner}>"


def _for_a_runner(arrays: list[np.ndarray]) -> list[np.ndarray]:
    return [array.view(runners_dtype(array.dtype.name)) for array in arrays]


def _has_subnormals(array: np.ndarray) -> bool:
    # The bits of the fraction. float16 is not here, since it is widened first.
    fraction = {"bfloat16": 7, "float32": 23, "float64": 52}.get(array.dtype.name)
    if fraction is None:
        return False
    magnitudes = array.reshape(-1).view(f"u{array.itemsize}") << 1  # less the sign
    return bool(((magnitudes - 1) < (2 << fraction) - 1).any())
