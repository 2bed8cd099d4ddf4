"""Between torch's tensors, which users hold, and numpy's arrays, which the worker takes."""

import io
import itertools
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from workbench.errors import WorkbenchError
from workbench.support.common.signature import DTYPES, ValueType, numpy_dtype
from workbench.support.torch_private.eager import pytree, static_size, version

flatten = pytree.tree_flatten
unflatten = pytree.tree_unflatten
leaves = pytree.tree_leaves
map_leaves = pytree.tree_map

_NUMBERS = {
    "bool": bool | torch.SymBool,
    "int64": int | torch.SymInt,
    "float64": float | torch.SymFloat,
}

# torch does little with these but to view them as the others.
SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


def is_array(value: object) -> bool:
    return isinstance(value, torch.Tensor | np.ndarray | np.generic)


def tensors_in(values: Any) -> list[torch.Tensor]:
    return [leaf for leaf in leaves(values) if isinstance(leaf, torch.Tensor)]


def map_tensors(values: Any, change: Callable[[int, torch.Tensor], Any]) -> Any:
    """`change` also gets each tensor's place among the tensors."""
    places = itertools.count()
    return pytree.tree_map_only(torch.Tensor, lambda x: change(next(places), x), values)


def map_given(change: Callable, values: Any) -> Any:
    """Of each leaf that is not None."""
    return map_leaves(lambda leaf: leaf if leaf is None else change(leaf), values)


def dtype_name(dtype: torch.dtype | np.dtype) -> str:
    return dtype.name if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch.")


def type_of(value: Any) -> ValueType | None:
    if isinstance(value, torch.Tensor):
        return ValueType(tuple(map(static_size, value.shape)), dtype_name(value.dtype))
    for dtype, kind in _NUMBERS.items():
        if isinstance(value, kind):
            return ValueType((), dtype, scalar=True)
    return None


def versions(values: Any) -> list[int]:
    """These change when one of the tensors is written to."""
    return [*map(version, tensors_in(values))]


def to_numpy(value: Any) -> np.ndarray:
    """A contiguous array in the machine's byte order. It may share memory with `value`."""
    if isinstance(value, torch.Tensor):
        dtype = _known(dtype_name(value.dtype))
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


def as_tensors(returned: Any) -> list[torch.Tensor]:
    """Whatever a function returns, flat."""
    return [to_torch(leaf) for leaf in leaves(returned) if leaf is not None]


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        is_lost = torch.is_tensor(value) and value.dtype in SIGNED
        return (to_torch, (to_numpy(value),)) if is_lost else NotImplemented


def pickled(value: Any) -> bytes:
    """For another process of ours. Torch cannot read its own pickle of a wide unsigned tensor."""
    _Pickler(data := io.BytesIO()).dump(value)
    return data.getvalue()


def _known(dtype: str) -> np.dtype:
    if dtype not in DTYPES.values():
        raise WorkbenchError(f"dtype {dtype} is not supported: use {', '.join(DTYPES.values())}")
    return numpy_dtype(dtype)
