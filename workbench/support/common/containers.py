"""How a function takes and returns ONNX's sequences and optionals, which Python has as lists.

A sequence is two tensors: the numbers of all its elements in one line, and a table. An element's
row has its start in that line and then its sizes, filled up with -1. An optional is a bool that
says whether it has an element, and then that element, or zeros.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.errors import WorkbenchError
from workbench.support.common.signature import ValueType, numpy_dtype

SEQUENCE, OPTIONAL = "sequence", "optional"
MAX_RANK = 8  # of an element

Kind = tuple[str, ...]  # the containers around a value's tensors, outermost first


class Containers(NamedTuple):
    inputs: tuple[Kind, ...] = ()
    results: tuple[Kind, ...] = ()

    def packed(self, values: Sequence, types: Sequence[ValueType]) -> list[np.ndarray]:
        """Each value is an array, a list of them, or None. `types` are the function's own."""
        if len(values) != len(self.inputs):
            raise WorkbenchError(f"the model takes {len(self.inputs)} input(s), not {len(values)}")
        arrays: list[np.ndarray] = []
        for position, (value, kind) in enumerate(zip(values, self.inputs, strict=True)):
            if OPTIONAL in kind:
                arrays.append(np.array(value is not None))
                value = _blank(kind, types[len(arrays)]) if value is None else value
            if not isinstance(value, list if SEQUENCE in kind else np.ndarray):
                wanted = "a list of tensors" if SEQUENCE in kind else "a tensor"
                raise WorkbenchError(f"input {position} must be {wanted}")
            is_list = isinstance(value, list)
            arrays += (
                _packed(value, types[len(arrays)], position) if is_list else [np.asarray(value)]
            )
        return arrays

    def unpacked(self, arrays: Sequence[np.ndarray]) -> list:
        remaining = iter(arrays)
        return [_unpacked(kind, remaining) for kind in self.results]


def _blank(kind: Kind, value_type: ValueType) -> Any:
    shape = [size or 0 for size in value_type.shape]
    return [] if SEQUENCE in kind else np.zeros(shape, numpy_dtype(value_type.dtype))


def _packed(elements: Any, line: ValueType, position: int) -> list[np.ndarray]:
    table, start = np.full([len(elements), 1 + MAX_RANK], -1), 0
    for row, x in zip(table, elements, strict=True):
        if not isinstance(x, np.ndarray) or x.dtype.name != line.dtype or x.ndim > MAX_RANK:
            wanted = f"{line.dtype} tensors of rank {MAX_RANK} at most"
            raise WorkbenchError(f"input {position} must be a list of {wanted}")
        row[: 1 + x.ndim] = start, *x.shape
        start += x.size
    return [np.concatenate([_blank((), line), *(x.ravel() for x in elements)]), table]


def _unpacked(kind: Kind, arrays: Iterator[np.ndarray]) -> Any:
    is_present, value = OPTIONAL not in kind or next(arrays), next(arrays)
    if SEQUENCE in kind:
        rows = [(row[0], row[1:][row[1:] >= 0]) for row in next(arrays)]
        elements = [value[start:][: math.prod(shape)].reshape(shape) for start, shape in rows]
    return None if not is_present else elements if SEQUENCE in kind else value
