"""Rules for whole calls, which torch would split up, or evaluate, before it dispatches an op."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from workbench.core.tracing import markers, strides
from workbench.core.tracing.indexing import rank_zero_indexing
from workbench.errors import Refusal

aten = torch.ops.aten


def on_call(func: Callable, args: tuple, kwargs: dict) -> Any:
    markers.active().layout |= strides.relied_on(func, args, kwargs)
    rule = None if "out" in kwargs else _RULES.get(func)
    if rule and (result := rule(*args, **kwargs)) is not NotImplemented:
        return result
    if len(args) == 2 and torch.is_tensor(args[0]) and type(args[1]) is complex:
        args = args[0], torch.tensor(args[1], dtype=torch.result_type(*args))  # no IR has one
    return rank_zero_indexing(func, args, kwargs)


def _allclose(*args: Any, **kwargs: Any) -> Any:
    """An op that returns a bool could not return a symbol."""
    return torch.isclose(*args, **kwargs).all().item()


def _equal(input: Tensor, other: Tensor) -> Any:
    return input.shape == other.shape and (input == other).all().item()


def _tensor_split(x: Any = None, count: Any = None, *_: Any, **__: Any) -> Any:
    if torch.is_tensor(count) and not count.dim() and not isinstance(count.tolist(), int):
        raise Refusal("the number of results of tensor_split depends on data: give it an int")
    return NotImplemented


def _diff(input: Tensor, n: int = 1, dim: int = -1, prepend: Any = None, append: Any = None) -> Any:
    """torch's own asks whether a dynamic size is less than `n`."""
    parts = [x for x in (prepend, input, append) if x is not None]
    if n <= 0 or not input.dim() or all(isinstance(x.size(dim), int) for x in parts):
        return NotImplemented
    x = torch.cat(parts, dim) if len(parts) > 1 else input
    for _ in range(n):
        length = torch.sym_max(x.size(dim) - 1, 0)
        torch._check(length <= x.size(dim))
        later, earlier = x.narrow(dim, x.size(dim) - length, length), x.narrow(dim, 0, length)
        x = later ^ earlier if x.dtype == torch.bool else later - earlier
    return x


def _spellings(name: str) -> list[Callable]:
    packet = getattr(aten, name)
    overloads = (getattr(packet, each) for each in packet.overloads() if each != "out")
    return [getattr(torch, name), getattr(Tensor, name), packet, *overloads]


_RULES: dict[Callable, Callable] = {
    spelling: rule
    for rule in (_allclose, _equal, _tensor_split, _diff)
    for spelling in _spellings(rule.__name__.removeprefix("_"))
}
