"""The jobs that build, load and run a function. A runner is a module here, with three members:

`build(module, target, optimize)` gives an artifact; `Function(artifact, signature, threads)` is
called with arrays and a number of repeats; `flushes_subnormals(module)` is true if they count as 0.
"""

from collections.abc import Callable

import numpy as np

from workbench.common.records import Build, Timed
from workbench.targets import Target
from workbench.worker import steps
from workbench.worker.ir import mlir, weights
from workbench.worker.runners import assertions

_functions: dict[int, Callable[[list[np.ndarray], int], Timed]] = {}


def build(
    runner: str, code: bytes, target: Target, function: str, optimize: bool, absent: tuple[str, ...]
) -> Build:
    chosen = steps.resolve(f"runners.{runner}")
    with mlir.opened(code) as module:
        checks = assertions.prepare(module, function)
        wanted = weights.to_last_arguments(module, set(absent))
        flushes = chosen.flushes_subnormals(module)
        return Build(chosen.build(module, target, optimize), checks, flushes, wanted)


def load(
    number: int, stale: list[int], runner: str, held: list[np.ndarray], *arguments: object
) -> None:
    for old in stale:
        _functions.pop(old, None)
    function = steps.resolve(f"runners.{runner}").Function(*arguments)
    kept = [array.copy() for array in held]  # the next message takes their memory
    _functions[number] = lambda arrays, repeats: function(arrays + kept, repeats)


def run(number: int, arrays: list[np.ndarray], repeats: int) -> Timed | None:
    """None if this worker does not have the function."""
    return _functions[number](arrays, repeats) if number in _functions else None
