"""The compiled functions that live in the worker."""

from collections.abc import Callable

import numpy as np

from workbench.runtime.signature import Signature

Invoker = Callable[[list[np.ndarray]], list[np.ndarray]]

_functions: dict[int, Invoker] = {}


def load(
    number: int,
    loader: Callable[[bytes, Signature], Invoker],
    artifact: bytes,
    signature: Signature,
    stale: list[int],
) -> None:
    for old in stale:
        _functions.pop(old, None)
    _functions[number] = loader(artifact, signature)


def run(number: int, arrays: list[np.ndarray]) -> list[np.ndarray] | None:
    """None if this worker does not have the function."""
    return _functions[number](arrays) if number in _functions else None
