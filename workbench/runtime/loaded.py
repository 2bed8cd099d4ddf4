"""The compiled functions that live in the worker."""

from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.runtime.signature import Signature

Timed = tuple[list[np.ndarray], list[float]]  # the results, and the seconds of each call
Invoker = Callable[[list[np.ndarray], int], Timed]

_functions: dict[int, Invoker] = {}


def load(
    number: int,
    loader: Callable[[Any, Signature], Invoker],
    artifact: object,
    signature: Signature,
    stale: list[int],
) -> None:
    for old in stale:
        _functions.pop(old, None)
    _functions[number] = loader(artifact, signature)


def run(number: int, arrays: list[np.ndarray], repeats: int) -> Timed | None:
    """None if this worker does not have the function."""
    return _functions[number](arrays, repeats) if number in _functions else None
