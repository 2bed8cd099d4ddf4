"""Elementwise ops on sizes that torch takes to be equal, though a `?` may turn out to be 1."""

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
_UNTAGGED = {torch.ops.aten.floor_divide.default}  # but elementwise


def allowing_ones(function: Callable) -> Callable:
    def call(*args: Any) -> Any:
        with Intercept(functools.partial(_stretching, {})):
            return function(*args)

    return call


def _stretching(made: dict, op: Any, args: tuple, kwargs: dict) -> Any:
    """`made` has the shapes and tensors met so far, so that each broadcast is settled once."""
    if op is MARK or schema(op).is_mutable:  # those may now be out of scope, or stale
        made.clear()
    if (torch.Tag.pointwise not in op.tags and op not in _UNTAGGED) or schema(op).is_mutable:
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
        if (common := _common([shape[dim] for shape in meeting])) is not None:
            for shape in meeting:
                torch._check((shape[dim] == common) | (shape[dim] == 1))
                shape[dim] = common

    def is_same(old: torch.Size, new: list) -> bool:
        return all(n is m or statically_known_true(n == m) for n, m in zip(old, new, strict=True))

    return [None if is_same(*pair) else pair[1] for pair in zip(given, shapes, strict=True)]


def _common(sizes: list) -> Any:
    """What they broadcast to, if one may be 1. A size from data never decides it."""
    given = [size for size in sizes if example_of(size) is not None]
    if not given or all(statically_known_true(size == sizes[0]) for size in sizes[1:]):
        return None
    if all(isinstance(size, torch.SymInt) and example_of(size) for size in given):
        return functools.reduce(torch.sym_max, given)
    is_one = any(example_of(size) in (1, None) for size in sizes)  # or else a `?` is that number
    return next(size for size in given if example_of(size) != 1) if is_one else None
