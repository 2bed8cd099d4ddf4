"""`x[i]` and `x[i] = y` for a tensor `i` of rank 0, which torch would read out as a number."""

from collections.abc import Callable
from typing import Any

import torch


def rank_zero_indexing(func: Callable, args: tuple, kwargs: dict) -> Any:
    """Sends such an index to `aten.index.Tensor`, which has range checks and every target."""
    if func is torch.Tensor.__setitem__ and _is_rank_zero(args[1]):
        x, index, value = args
        if _is_mask(index):
            return func(x.unsqueeze(0), index.reshape(1), value)
        in_range = (index >= -x.shape[0]) & (index < x.shape[0])
        torch._assert_async(in_range, "an index is out of range")
        return func(x, torch.where(index < 0, index + x.shape[0], index).reshape(1), value)
    if func is not torch.Tensor.__getitem__:
        return func(*args, **kwargs)
    x, key = args
    entries = key if isinstance(key, tuple) else (key,)
    if not any(map(_is_rank_zero, entries)):
        return x[key]
    skipped = x.dim() - sum(map(_dimensions_taken, entries))
    dim, rest = 0, []
    for entry in entries:
        if not _is_rank_zero(entry):
            rest.append(entry)
            dim += skipped if entry is Ellipsis else _dimensions_taken(entry)
        elif _is_mask(entry):  # a new dimension, of size 1 or 0
            x = x.unsqueeze(dim)
            rest.append(entry.reshape(1))
            dim += 1
        else:  # like an int, it selects before the other indices apply
            x = torch.ops.aten.index.Tensor(x, [*[None] * dim, entry.long()])
    return x[tuple(rest)]


def _is_rank_zero(entry: Any) -> bool:
    return isinstance(entry, torch.Tensor) and entry.dim() == 0 and not entry.is_floating_point()


def _is_mask(entry: Any) -> bool:
    return isinstance(entry, torch.Tensor) and entry.dtype in (torch.bool, torch.uint8)


def _dimensions_taken(entry: Any) -> int:
    if entry is None or entry is Ellipsis or isinstance(entry, bool):
        return 0
    if isinstance(entry, list):
        entry = torch.tensor(entry)
    return entry.dim() if _is_mask(entry) else 1
