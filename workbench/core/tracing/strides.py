"""`as_strided`, which addresses memory. Only a trace knows the layout: the IR has none."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten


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
