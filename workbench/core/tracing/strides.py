"""`as_strided`, which addresses memory. Only a trace knows the layout: the IR has none."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from workbench.errors import Refusal
from workbench.support import tensors

aten = torch.ops.aten
STRIDES, OFFSET = "strides", "storage offset"


def relied_on(func: Callable, args: tuple, kwargs: dict) -> set[str]:
    """The parts of a layout on which the result of a call depends."""
    name = getattr(func, "__name__", "")
    if not name.startswith("as_strided"):
        return set()
    offset = *args[4 if "scatter" in name else 3 :], kwargs.get("storage_offset")
    return {STRIDES} if offset[0] is None else {STRIDES, OFFSET}


def require_plain(inputs: Any, parts: Collection[str]) -> None:
    """A program takes each argument to fill its own memory in order. Results inherit a layout."""
    arrays = filter(tensors.is_array, tensors.leaves(inputs) if parts else ())
    for position, x in enumerate(arrays):
        is_in_order = x.is_contiguous() if torch.is_tensor(x) else x.flags.c_contiguous
        is_shifted = OFFSET in parts and torch.is_tensor(x) and x.storage_offset()
        if is_shifted or not is_in_order:
            part = OFFSET if is_in_order else STRIDES
            raise Refusal(
                f"as_strided would read input {position} by its {part}, which MLIR lacks: "
                "pass x.clone(memory_format=torch.contiguous_format)"
            )


def read_if_dynamic(
    x: Tensor, sizes: Sequence[int], strides: Sequence[int], offset: Any = None
) -> Any:
    """Upstream's importer sees to the static ones of rank 1 or more."""
    numbers = *x.shape, *sizes, *strides, offset or 0
    if x.dim() and all(isinstance(number, int) for number in numbers):
        return NotImplemented
    return aten.index(_memory(x), [_places(x, sizes, strides, offset)])


def write(
    x: Tensor, source: Tensor, sizes: Sequence[int], strides: Sequence[int], offset: Any = None
) -> Tensor:
    places = _places(x, sizes, strides, offset)
    return _memory(x).index_put([places], source.to(x.dtype)).reshape(x.shape)


def _memory(x: Tensor) -> Tensor:
    if not x.is_contiguous():
        raise NotImplementedError("aten.as_strided needs a contiguous tensor here: make it one")
    return x.reshape(x.numel())


def _places(x: Tensor, sizes: Sequence[int], strides: Sequence[int], offset: Any) -> Tensor:
    start = 0 if offset is None else offset - x.storage_offset()
    torch._check(start >= 0, lambda: "aten.as_strided reaches outside its tensor")
    places = torch.scalar_tensor(start, dtype=torch.int64)
    for size, stride in zip(sizes, strides, strict=True):
        places = places.unsqueeze(-1) + torch.arange(size) * stride
    return places
