"""What takes an op's place while it is traced. A rule that returns NotImplemented leaves the op."""

import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch
from torch import Tensor
from torch_mlir.extras.fx_decomp_util import get_decomposition_table

from workbench.torch_private import tracer
from workbench.torch_private.sizes import example_of

aten = torch.ops.aten


def table(keep: Collection) -> dict:
    """PyTorch's own decompositions, as torch-mlir applies them before it imports, and ours."""
    squeezes = aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims
    rules = get_decomposition_table() | dict.fromkeys(squeezes, _squeeze)
    rules[aten.detach_.default] = lambda x: x  # as `torch.tensor` does inside another rule
    rules = {op: function for op, function in rules.items() if op not in keep}
    if isinstance(keep, Mapping):
        rules |= {op: functools.partial(_unless_whole, op, f) for op, f in keep.items()}
    return rules | {aten.unique_consecutive.default: _unique_consecutive}


def _unless_whole(op: Any, function: Callable, *args: Any, **kwargs: Any) -> Any:
    """Where torch's shape rule cannot do without a value, the op's decomposition is traced here."""
    return NotImplemented if tracer.has_shape_rule(op, args, kwargs) else function(*args, **kwargs)


def _squeeze(x: Tensor, dim: int | list[int] | None = None) -> Tensor:
    """torch takes a `?` not to be 1 here and records nothing, although the rank depends on it."""
    chosen = range(x.dim()) if dim is None else [dim] if isinstance(dim, int) else dim
    ones = set()
    for d in chosen if x.dim() else ():
        size = x.size(d)
        if example_of(size) is None:
            torch._check(size != 1)
        elif size == 1:
            ones.add(d % x.dim())
    return x.view([size for d, size in enumerate(x.shape) if d not in ones])


def _unique_consecutive(
    x: Tensor, inverse: bool = False, counts: bool = False, dim: Any = None
) -> Any:
    """torch's shape rule gives a wrong rank for a negative `dim`."""
    if dim is None or dim not in range(-x.dim(), 0):
        return NotImplemented
    return aten.unique_consecutive(x, inverse, counts, dim + x.dim())
