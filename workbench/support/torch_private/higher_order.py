"""Taking over `torch.cond` and `torch.while_loop`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch

from workbench.support.torch_private.eager import OnCall

_WRAPPERS = (torch.cond.__code__, torch.while_loop.__code__)


@contextmanager
def replaced(cond: Callable, while_loop: Callable) -> Iterator[None]:
    """Each is called with the arguments of torch's higher-order op of that name."""
    ours = {torch.ops.higher_order.cond: cond, torch.ops.higher_order.while_loop: while_loop}

    # Unless they think that Dynamo is at work, the two start it, and never reach their ops.
    def is_dynamo_compiling() -> bool:
        return sys._getframe(1).f_code in _WRAPPERS

    def redirect(function: Callable, args: tuple, kwargs: dict) -> Any:
        if function not in ours:
            return function(*args, **kwargs)
        with mode:  # for those nested inside
            return ours[function](*args)

    mode = OnCall(redirect)
    with mock.patch("torch.compiler.is_dynamo_compiling", is_dynamo_compiling), mode:
        yield
