"""The `prims` ops, in which PyTorch's decompositions are written, as ATen ops."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

prims = torch.ops.prims


def _copy_strided(x: Tensor, stride: list[int]) -> Tensor:
    """Its twin writes in place."""
    return torch.ops.aten.copy(torch.empty_strided(x.shape, stride, dtype=x.dtype), x)


def _iota(length: int, *, start: int, step: int, dtype: torch.dtype, **_: Any) -> Tensor:
    return torch.arange(start, start + length * step, step, dtype=dtype)


def _over_dims(reduce: Callable) -> Callable:
    """To a prim no dimensions mean none, and to an ATen op they mean all."""

    def reduced(x: Tensor, dims: list[int], *, output_dtype: Any = None) -> Tensor:
        return (reduce(x, dims) if dims else x).to(output_dtype or x.dtype)

    return reduced


def _product(x: Tensor, dims: list[int]) -> Tensor:
    return functools.reduce(torch.prod, sorted(dims, reverse=True), x)


@functools.cache
def as_aten() -> dict[Any, Callable]:
    """Most prims name their own ATen twin."""
    ops: list[Any] = [getattr(getattr(prims, name), "default", None) for name in prims]
    pure = (op for op in ops if hasattr(op, "impl_aten") and not op._schema.is_mutable)
    twins = {op: op.impl_aten for op in pure}
    del twins[prims.convert_element_type.default]  # which is what its twin becomes
    return twins | {
        prims.iota.default: _iota,
        prims.copy_strided.default: _copy_strided,
        prims.sum.default: _over_dims(torch.sum),
        prims.prod.default: _over_dims(_product),
        prims.amax.default: _over_dims(torch.amax),
        prims.amin.default: _over_dims(torch.amin),
        prims.view_of.default: lambda x: x.view(x.shape),
    }
