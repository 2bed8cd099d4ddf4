"""Fake tensors that do not work out again what an earlier op has shown.

torch's shape rules are Python, and take milliseconds over a `?`. Its own cache hits only where both
the op and the sizes recur. But the dtype of an elementwise op does not depend on the sizes, nor its
layout on the op, so here each is remembered on its own.
"""

import functools
from typing import Any

import cachetools
import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, in_kernel_invocation_manager

aten = torch.ops.aten
_SCANS = (aten.cumsum.default, aten.cumprod.default)  # whose rules go through an n × n mask
_PLAIN = (bool, int, float, str, torch.dtype, type(None))
_dtypes: cachetools.LRUCache = cachetools.LRUCache(4096)


class Fakes(FakeTensorMode):
    def __init__(self, sizes: Any) -> None:
        super().__init__(shape_env=sizes, allow_non_fake_inputs=True)
        self._result_layouts: dict[tuple, tuple] = {}
        self._seen: set[tuple] = set()

    def dispatch(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        values = *args, *kwargs.values()
        if not (_keeps_shape(func) and all(map(_is_simple, values))):
            return super().dispatch(func, types, args, kwargs)
        call = func, torch.get_default_dtype(), *kwargs, *map(_without_sizes, values)
        operands = {_layout(x): x for x in values if isinstance(x, FakeTensor) and x.dim()}
        if (dtype := _dtypes.get(call)) and func in _SCANS:
            return super().dispatch(aten.empty.memory_format, (), [args[0].shape], {"dtype": dtype})
        like = operands.get(self._result_layouts.get(tuple(operands), ()))
        if dtype and like is not None:
            with in_kernel_invocation_manager(self):
                empty = torch.empty_strided(like.shape, like.stride(), dtype=dtype, device="meta")
            return FakeTensor(self, empty, like.fake_device)
        result = super().dispatch(func, types, args, kwargs)
        if operands and isinstance(result, FakeTensor):
            _dtypes[call] = result.dtype
            if func not in _SCANS:
                self._result_layouts[tuple(operands)] = _layout(result)
        return result

    def _cached_dispatch_impl(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """An entry with a `?` is dear and lasts for one trace, so it waits for a second use."""
        leaves = (x for arg in args for x in (arg if isinstance(arg, list | tuple) else [arg]))
        call = func, *(size for x in leaves for size in _layout(x))
        if call in self._seen or all(isinstance(size, int) for size in call[1:]):
            return super()._cached_dispatch_impl(func, types, args, kwargs)
        self._seen.add(call)
        return self._dispatch_impl(func, types, args, kwargs)


@functools.cache
def _keeps_shape(op: Any) -> bool:
    is_elementwise = torch.Tag.pointwise in getattr(op, "tags", ()) or op is aten._to_copy.default
    return op in _SCANS or (is_elementwise and not any(r.alias_info for r in op._schema.returns))


def _is_simple(value: Any) -> bool:
    if not isinstance(value, FakeTensor):
        return isinstance(value, (*_PLAIN, torch.SymInt))
    is_ordinary = value.fake_device.type == "cpu" and value.layout == torch.strided
    return is_ordinary and (value.constant is None or not value.dim())  # or it may be folded


def _without_sizes(value: Any) -> Any:
    if isinstance(value, FakeTensor):
        return value.dtype, value.dim()
    return torch.SymInt if isinstance(value, torch.SymInt) else repr(value)


def _layout(x: Any) -> tuple:
    """The sizes and strides of a tensor, or a size itself, as numbers and formulas."""
    is_tensor = isinstance(x, FakeTensor) and x.layout == torch.strided
    sizes = (*x.shape, *x.stride()) if is_tensor else [x] if isinstance(x, torch.SymInt) else []
    return tuple(n if isinstance(n, int) else n.node.expr for n in sizes)
