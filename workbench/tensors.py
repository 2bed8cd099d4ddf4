"""Between torch's tensors, which users hold, and numpy's arrays, which the worker takes."""

from typing import Any

import numpy as np
import torch
from torch.utils import _pytree

from workbench.errors import WorkbenchError
from workbench.runtime.signature import DTYPES, ValueType

flatten = _pytree.tree_flatten
unflatten = _pytree.tree_unflatten
leaves = _pytree.tree_leaves
map_leaves = _pytree.tree_map

_NUMBERS = {
    "bool": bool | torch.SymBool,
    "int64": int | torch.SymInt,
    "float64": float | torch.SymFloat,
}


def is_array(value: object) -> bool:
    return isinstance(value, torch.Tensor | np.ndarray | np.generic)


def type_of(value: Any) -> ValueType | None:
    if isinstance(value, torch.Tensor):
        shape = tuple(map(static_size, value.shape))
        return ValueType(shape, str(value.dtype).removeprefix("torch."))
    for dtype, kind in _NUMBERS.items():
        if isinstance(value, kind):
            return ValueType((), dtype, scalar=True)
    return None


def versions(values: Any) -> list[int]:
    """These change when one of the tensors is written to."""
    return [leaf._version for leaf in leaves(values) if isinstance(leaf, torch.Tensor)]


def static_size(size: int | torch.SymInt | None) -> int | None:
    return size.node.maybe_as_int() if isinstance(size, torch.SymInt) else size


def to_numpy(value: Any) -> np.ndarray:
    """A contiguous array in the machine's byte order. It may share memory with `value`."""
    if isinstance(value, torch.Tensor):
        dtype = _known(str(value.dtype).removeprefix("torch."))
        if value.layout != torch.strided or value.is_meta:
            raise WorkbenchError("a sparse or meta tensor cannot be an input: pass a dense one")
        if value.dtype == torch.bfloat16:
            return to_numpy(value.detach().view(torch.int16)).view(dtype)
        value = value.numpy(force=True)
    elif not (is_array(value) or isinstance(value, int | float)):
        raise WorkbenchError(f"an input must be a tensor or an array, not {type(value).__name__}")
    array = np.asarray(value)
    return np.asarray(array, _known(array.dtype.name), order="C")


def to_torch(value: Any) -> torch.Tensor:
    array = np.require(to_numpy(value), requirements="W")
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _known(dtype: str) -> str:
    if dtype not in DTYPES.values():
        raise WorkbenchError(f"dtype {dtype} is not supported: use {', '.join(DTYPES.values())}")
    return dtype
