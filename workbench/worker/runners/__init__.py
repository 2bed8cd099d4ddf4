"""The jobs that build, load and run a function. A runner is a module here, with three members:

`build(module, target, optimize, work_around)` gives an artifact, and calls `work_around` with each
of its phases; `Function(artifact, signature, threads)` is called with arrays and a number of
repeats; `flushes_subnormals(module)` is true if they count as 0.
"""

import functools
from collections.abc import Callable

import numpy as np

from workbench.support.common.records import Build, Recipe, Timed
from workbench.worker import steps, workarounds
from workbench.worker.ir import mlir, weights
from workbench.worker.runners import assertions

_functions: dict[int, Callable[[list[np.ndarray], int], Timed]] = {}


def build(recipe: Recipe, absent: tuple[str, ...]) -> Build:
    """`absent` names the weights that the host holds."""
    chosen = steps.resolve(f"runners.{recipe.runner}")
    with mlir.opened(recipe.code) as module:
        checks = assertions.prepare(module, recipe.signature.name)
        wanted = weights.to_last_arguments(module, set(absent))
        flushes = chosen.flushes_subnormals(module)
        work_around = functools.partial(workarounds.apply, module, recipe.target, recipe.disabled)
        artifact = chosen.build(module, recipe.target, recipe.optimize, work_around)
        return Build(artifact, checks, flushes, wanted)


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
