"""Elementwise ops on two `?`, which torch takes to be equal, though either may turn out to be 1."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from workbench.support import tensors
from workbench.support.torch_private.eager import Intercept, schema
from workbench.support.torch_private.sizes import example_of, statically_known_true

_library = torch.library.Library("workbench", "FRAGMENT")
_library.define("stretch(Tensor x, SymInt[] sizes) -> Tensor")  # `expand`, assuming nothing
torch.library.register_fake("workbench::stretch", lambda x, sizes: x.new_empty(sizes), lib=_library)
STRETCH = torch.ops.workbench.stretch.default


def allowing_ones(function: Callable) -> Callable:
    def call(*args: Any) -> Any:
        with Intercept(_stretching):
            return function(*args)

    return call


def _stretching(op: Any, args: tuple, kwargs: dict) -> Any:
    if torch.Tag.pointwise not in op.tags or schema(op).is_mutable:
        return op(*args, **kwargs)
    operands = tensors.tensors_in(args)
    shapes = [list(x.shape) for x in operands]
    for dim in range(-max(map(len, shapes), default=0), 0):
        meeting = [s for s in shapes if len(s) >= -dim and not statically_known_true(s[dim] == 1)]
        if _may_differ(sizes := [shape[dim] for shape in meeting]):
            common = functools.reduce(torch.sym_max, sizes)
            for shape in meeting:
                torch._check((shape[dim] == common) | (shape[dim] == 1))
                shape[dim] = common

    def stretched(place: int, x: Tensor) -> Tensor:
        is_same = all(
            old is new or statically_known_true(old == new)
            for old, new in zip(x.shape, shapes[place], strict=True)
        )
        return x if is_same else STRETCH(x, shapes[place])

    return op(*tensors.map_tensors(args, stretched), **kwargs)


def _may_differ(sizes: list) -> bool:
    """A `?` that meets a number is that number, as one that comes from data is what it meets."""
    is_free = all(isinstance(size, torch.SymInt) and example_of(size) for size in sizes)
    return is_free and not all(statically_known_true(size == sizes[0]) for size in sizes[1:])
