"""`torch.cond` and `torch.while_loop`, through our own primitives."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode

from workbench import tensors
from workbench.compiler.control.primitives import branch, loop

_WRAPPERS = (torch.cond.__code__, torch.while_loop.__code__)


@contextmanager
def redirected() -> Iterator[None]:
    # Unless they think that Dynamo is at work, the two start it, and never reach their ops.
    def is_dynamo_compiling() -> bool:
        return sys._getframe(1).f_code in _WRAPPERS

    with mock.patch("torch.compiler.is_dynamo_compiling", is_dynamo_compiling), _Redirect():
        yield


class _Redirect(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable, types: Any, args: Sequence = (), kwargs: dict | None = None
    ) -> Any:
        ours: dict[Any, Callable] = {
            torch.ops.higher_order.cond: _cond,
            torch.ops.higher_order.while_loop: _while_loop,
        }
        if func not in ours:
            return func(*args, **(kwargs or {}))
        with self:  # for those nested inside
            return ours[func](*args)


def _cond(condition: Any, then: Callable, otherwise: Callable, operands: Sequence) -> Any:
    return branch(condition, lambda: then(*operands), lambda: otherwise(*operands))


def _while_loop(holds: Callable, step: Callable, initial: Sequence, captured: Sequence) -> Any:
    """torch lets Python integers be carried too. They travel as tensors."""
    is_number = [not torch.is_tensor(value) for value in initial]
    structures = []

    def packed(values: Sequence) -> list[torch.Tensor]:
        return [
            value if torch.is_tensor(value) else torch.scalar_tensor(value, dtype=torch.int64)
            for value in values
        ]

    def unpacked(values: Sequence) -> list:
        return [v.item() if number else v for v, number in zip(values, is_number, strict=True)]

    def body(_: torch.Tensor, *carried: torch.Tensor) -> tuple:
        values, structure = tensors.flatten(step(*unpacked(carried), *captured))
        structures.append(structure)
        return holds(*values, *captured), packed(values), []

    carried, _ = loop(body, packed(initial), condition=holds(*initial, *captured))
    results = tensors.unflatten(unpacked(carried), structures[-1])
    return tuple(results) if isinstance(results, list) else results
