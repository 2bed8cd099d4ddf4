"""Elementwise ops on two `?`, which torch takes to be equal, though either may turn out to be 1."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from workbench.core.tracing.markers import MARK
from workbench.support import tensors
from workbench.support.torch_private.eager import Intercept, schema
from workbench.support.torch_private.sizes import example_of, formula, statically_known_true

_library = torch.library.Library("workbench", "FRAGMENT")
_library.define("stretch(Tensor x, SymInt[] sizes) -> Tensor")  # `expand`, assuming nothing
torch.library.register_fake("workbench::stretch", lambda x, sizes: x.new_empty(sizes), lib=_library)
STRETCH = torch.ops.workbench.stretch.default


def allowing_ones(function: Callable) -> Callable:
    def call(*args: Any) -> Any:
        with Intercept(functools.partial(_stretching, {})):
            return function(*args)

    return call


def _stretching(made: dict, op: Any, args: tuple, kwargs: dict) -> Any:
    """`made` has the shapes and tensors met so far, so that each broadcast is settled once."""
    if op is MARK or schema(op).is_mutable:  # those may now be out of scope, or stale
        made.clear()
    if torch.Tag.pointwise not in op.tags or schema(op).is_mutable:
        return op(*args, **kwargs)
    given = [x.shape for x in tensors.tensors_in(args)]
    if (sizes := tuple((*map(formula, shape),) for shape in given)) not in made:
        made[sizes] = _broadcast(given)

    def stretched(place: int, x: Tensor) -> Tensor:
        if (shape := made[sizes][place]) is None:
            return x
        if (key := (id(x), *map(formula, shape))) not in made:
            made[key] = x, STRETCH(x, shape)  # x is held, so that its id stays its own
        return made[key][1]

    return op(*tensors.map_tensors(args, stretched), **kwargs)


def _broadcast(given: list[torch.Size]) -> list[list | None]:
    """The shape to which each must be stretched, if any."""
    shapes = [[*shape] for shape in given]
    for dim in range(-max(map(len, shapes), default=0), 0):
        meeting = [s for s in shapes if len(s) >= -dim and not statically_known_true(s[dim] == 1)]
        if _may_differ(sizes := [shape[dim] for shape in meeting]):
            common = functools.reduce(torch.sym_max, sizes)
            for shape in meeting:
                torch._check((shape[dim] == common) | (shape[dim] == 1))
                shape[dim] = common

    def is_same(old: torch.Size, new: list) -> bool:
        return all(n is m or statically_known_true(n == m) for n, m in zip(old, new, strict=True))

    return [None if is_same(*pair) else pair[1] for pair in zip(given, shapes, strict=True)]


def _may_differ(sizes: list) -> bool:
    """A `?` that meets a number is that number, as one that comes from data is what it meets."""
    is_free = all(isinstance(size, torch.SymInt) and example_of(size) for size in sizes)
    return is_free and not all(statically_known_true(size == sizes[0]) for size in sizes[1:])
