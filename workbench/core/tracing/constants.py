"""Small constant operands, whose values a decomposition may read as Python numbers."""

from collections.abc import Callable
from typing import Any

import torch

from workbench.support.torch_private.eager import version

_VALUES = "workbench_values"
_READERS: dict[Any, Callable] = {
    torch.Tensor.tolist: lambda values: values.tolist(),
    torch.Tensor.item: lambda values: values.item(),
    torch.Tensor.__bool__: lambda values: bool(values.item()),
    torch.Tensor.__int__: lambda values: int(values.item()),
    torch.Tensor.__index__: lambda values: int(values.item()),
    torch.Tensor.__float__: lambda values: float(values.item()),
}


def attach(fake: Any, values: Any) -> Any:
    """`values` is a numpy array, or None if they are not known."""
    if values is not None:
        setattr(fake, _VALUES, (values, version(fake)))
        fake.tolist = lambda: torch.Tensor.tolist(fake)  # a fake tensor's own reaches no mode
    return fake


def is_known(tensor: torch.Tensor) -> bool:
    return getattr(tensor, _VALUES, (None, None))[1] == version(tensor)


def reading_constants(func: Callable, args: tuple, kwargs: dict) -> Any:
    if func in _READERS and is_known(args[0]):
        return _READERS[func](getattr(args[0], _VALUES)[0])
    return func(*args, **kwargs)
