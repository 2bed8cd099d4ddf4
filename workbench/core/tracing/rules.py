"""What takes an op's place while it is traced. A rule that returns NotImplemented leaves the op."""

import functools
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch_mlir.extras.fx_decomp_util import get_decomposition_table

from workbench.core import registry
from workbench.core.tracing import strides
from workbench.support import libraries, schemas
from workbench.support.torch_private import prims, tracer
from workbench.support.torch_private.eager import CONJUGATES, decomposition_of, is_composite
from workbench.support.torch_private.sizes import example_of

aten = torch.ops.aten
Candidates = Sequence[registry.Decomposition]
_inlined: ContextVar[set[str] | None] = ContextVar("inlined", default=None)
_upstreams_table = functools.cache(get_decomposition_table)
# They give one example's loss rank 1.
_WRONG_SHAPE_RULES = {aten.multi_margin_loss.default, aten.multilabel_margin_loss_forward.default}


def table(keep: Collection) -> dict:
    """PyTorch's own decompositions, as torch-mlir applies them before it imports, and ours.

    `keep` has the ops that stay whole, or maps them to their candidates.
    """
    rules = before_import() | (prims.as_aten() if isinstance(keep, Mapping) else {})
    whole = always_whole(keep)
    for op in keep:
        if not isinstance(keep, Mapping):
            rules.pop(op, None)
        elif op in whole:
            rules[op] = functools.partial(_unless_whole, op, keep[op])
        elif op in rules:
            rules[op] = functools.partial(_unless, keep[op], rules[op])
    return rules | {aten.unique_consecutive.default: _unique_consecutive}


def before_import() -> dict:
    return _upstreams_table() | _OWN | libraries.equivalents()


def always_whole(keep: Collection) -> set:
    """An op whose candidates all have an `only` is traced as usual where none of those holds."""
    if not isinstance(keep, Mapping):
        return set(keep)
    return {op for op in keep if not all(d.only for d in keep[op]) or is_composite(op)}


@contextmanager
def noting_inlined(names: set[str]) -> Iterator[None]:
    """`names` gains the ops whose decompositions become part of a trace."""
    token = _inlined.set(names)
    try:
        yield
    finally:
        _inlined.reset(token)


def _unless(candidates: Candidates, rule: Callable, *args: Any, **kwargs: Any) -> Any:
    is_wanted = any(d.only and d.only(*args, **kwargs) for d in candidates)
    return NotImplemented if is_wanted else rule(*args, **kwargs)


def _unless_whole(op: Any, candidates: Candidates, *args: Any, **kwargs: Any) -> Any:
    """Where torch's shape rule cannot do without a value, the op's decomposition is traced here.

    So it is where that rule rejects what the library takes, as it does a shift of bools.
    """
    is_lenient = candidates[0].is_library and not candidates[0].only
    is_ruled = op not in _WRONG_SHAPE_RULES
    results = tracer.recorded_whole(op, args, kwargs, is_lenient) if is_ruled else NotImplemented
    if results is not NotImplemented:
        return results
    for candidate in (d for d in candidates if not d.only or d.only(*args, **kwargs)):
        if (results := candidate.function(*args, **kwargs)) is not NotImplemented:
            if (names := _inlined.get()) is not None and candidate is candidates[0]:
                names.add(schemas.op_name(op))
            break
    return results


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


def _split(x: Tensor, sizes: Sequence[int], dim: int = 0) -> Any:
    """Upstream splits only by constants."""
    if all(isinstance(size, int) for size in (*sizes, x.size(dim))):
        return NotImplemented
    torch._check(sum(sizes) == x.size(dim))
    starts = itertools.accumulate(sizes, initial=0)
    return [x.narrow(dim, start, size) for start, size in zip(starts, sizes, strict=False)]


def _unique_consecutive(
    x: Tensor, inverse: bool = False, counts: bool = False, dim: Any = None
) -> Any:
    """torch's shape rule gives a wrong rank for a negative `dim`."""
    if dim is None or dim not in range(-x.dim(), 0):
        return NotImplemented
    return aten.unique_consecutive(x, inverse, counts, dim + x.dim())


def _block_diag(blocks: Sequence[Tensor]) -> Any:
    """In eager torch a block of rank 0 does not widen the others. In its decomposition it does."""
    ranked = sorted(blocks, key=Tensor.dim, reverse=True)
    dtype = functools.reduce(torch.add, (x.new_zeros([1] if x.dim() else []) for x in ranked)).dtype
    rule: Any = decomposition_of(aten.block_diag.default)
    return rule([x.to(dtype) for x in blocks])


def _of_integers(op: Any, *sizes: int, dtype: Any = None, **_: Any) -> Any:
    """torch's shape rule takes a `dtype` of None for a dtype."""
    rule: Any = decomposition_of(op)
    return rule(*sizes, dtype=dtype or torch.int64)


def _conjugate(z: Tensor) -> Tensor:
    return torch.complex(z.real, -z.imag) if z.is_complex() else z.clone()


_OWN = {
    aten.tril_indices.default: functools.partial(_of_integers, aten.tril_indices.default),
    aten.triu_indices.default: functools.partial(_of_integers, aten.triu_indices.default),
    aten.block_diag.default: _block_diag,
    aten.native_dropout_backward.default: lambda x, mask, scale: x * mask * scale,  # in that order
    **dict.fromkeys(CONJUGATES, _conjugate),
    **dict.fromkeys([aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims], _squeeze),
    aten.split_with_sizes.default: _split,
    aten.unbind_copy.int: lambda x, dim=0: [part.clone() for part in x.unbind(dim)],
    aten.view_copy.default: lambda x, sizes: x.reshape(sizes).clone(),
    aten.detach_.default: lambda x: x,  # which `torch.tensor` calls inside another rule
    aten.as_strided.default: strides.read_if_dynamic,
    aten.as_strided_copy.default: lambda x, *where: x.as_strided(*where).clone(),
    aten.as_strided_scatter.default: strides.write,
}
