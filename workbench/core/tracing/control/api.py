"""`wb.loop` and `wb.branch`, and torch's own `cond` and `while_loop` in terms of them."""

import math
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

import torch
from torch import Tensor

from workbench.core.tracing import markers
from workbench.core.tracing.control import regions, stacking
from workbench.core.tracing.trace import result_types
from workbench.errors import TimedOut, WorkbenchError
from workbench.support import tensors
from workbench.support.common.regions import FOREVER, ITERATION, require_alike
from workbench.support.torch_private import higher_order

T = TypeVar("T")
Tensors = tuple[Tensor, ...]

deadline = ContextVar("deadline", default=math.inf)  # of loops in eager mode, on made-up inputs


def branch(condition: Any, then: Callable[[], T], otherwise: Callable[[], T]) -> T:
    """`then() if condition else otherwise()`, for a condition that may depend on data.

    Both return tensors, alike in number, rank and dtype. Their sizes may differ.
    """
    condition = _condition(condition)
    if isinstance(condition, bool):
        return then() if condition else otherwise()
    with markers.active().nested():
        return regions.branch(condition, then, otherwise)


def loop(
    body: Callable, carried: Sequence[Tensor] = (), *, count: Any = None, condition: Any = True
) -> tuple[Tensors, Tensors]:
    """Run `body` at most `count` times, while the condition holds.

    `body(iteration, *carried)` returns `(condition, carried, outputs)`, where `iteration` is an
    int64 tensor that counts from 0.

    A carried tensor keeps its rank and dtype, and may change size. The result is
    `(carried, outputs)`: the last carried values, and each output stacked over the iterations.
    """
    carried, condition = _tensors(carried, "the carried values"), _condition(condition)
    count = FOREVER if count is None else _one_element(count, "count")
    count = count.item() if isinstance(count, Tensor) else count
    if isinstance(count, bool) or not isinstance(count, int | torch.SymInt):
        raise WorkbenchError(f"a loop's count must be an integer, not a {type(count).__name__}")
    checked = _checked(body)
    if markers.current.get() is None:
        return _eager_loop(checked, carried, count, condition)
    with markers.active().nested():
        return stacking.loop(checked, carried, count, condition)


def _eager_loop(
    body: Callable, carried: Tensors, count: Any, going: Any
) -> tuple[Tensors, Tensors]:
    iterations: list[Tensors] = []
    while going and len(iterations) < count:
        if time.monotonic() > deadline.get():
            raise TimedOut("the loop does not end in time")
        # On copies: in compiled code a write in place cannot reach another value either.
        going, carried, outputs = body(torch.tensor(len(iterations)), *(x.clone() for x in carried))
        iterations.append(tuple(output.clone() for output in outputs))
    if not iterations:
        return carried, _no_outputs(body, carried)
    if any(len({row.shape for row in rows}) > 1 for rows in zip(*iterations, strict=True)):
        raise WorkbenchError(stacking.RAGGED)
    return carried, tuple(map(torch.stack, zip(*iterations, strict=True)))


def _no_outputs(body: Callable, carried: Tensors) -> Tensors:
    """With no iteration to show the outputs' types, the body is traced for them."""
    outputs = redirected()(lambda *args: list(body(*args)[2]))
    types = result_types(outputs, [torch.tensor(0), *carried])
    return tuple(stacking.blank(row, 0) for row in types)


def _checked(body: Callable) -> Callable:
    def checked(iteration: Tensor, *before: Tensor) -> tuple[Any, Tensors, Tensors]:
        returned = body(iteration, *before)
        if not isinstance(returned, tuple | list) or len(returned) != 3:
            raise WorkbenchError(
                "a loop's body must return (condition, carried, outputs), as in "
                "`return True, [x + 1], []`"
            )
        after = _tensors(returned[1], "the carried values")
        require_alike(regions.types_of(before), regions.types_of(after), ITERATION)
        return _condition(returned[0]), after, _tensors(returned[2], "the outputs")

    return checked


def _tensors(values: Any, what: str) -> Tensors:
    if not isinstance(values, tuple | list) or not all(map(torch.is_tensor, values)):
        raise WorkbenchError(f"{what} of a loop must be a list or tuple of tensors, such as [x]")
    return tuple(values)


def _one_element(value: Any, what: str) -> Any:
    if not isinstance(value, Tensor):
        return value
    if isinstance(value.numel(), int) and value.numel() != 1:
        raise WorkbenchError(f"a {what} must have one element, not {tensors.type_of(value)}")
    stays = value.dim() == 0 or regions.known_value(value) is not None
    return value if stays else value.reshape(())


def _condition(value: Any) -> bool | Tensor:
    """A Python bool if it is known, and else a bool tensor of rank 0."""
    value = _one_element(value, "condition")
    if not isinstance(value, Tensor | bool | int | torch.SymBool):
        raise WorkbenchError(f"a condition must be a bool or a tensor, not {type(value).__name__}")
    if (known := regions.known_value(value)) is not None:
        return bool(known)
    if isinstance(value, torch.SymBool):
        value = torch.scalar_tensor(torch.sym_ite(value, 1, 0), dtype=torch.int64)
    return value if value.dtype == torch.bool else value != 0


def redirected() -> Any:
    """A context, or a decorator, in which `torch.cond` and `torch.while_loop` are the two above."""
    return higher_order.replaced(_cond, _while_loop)


def _cond(condition: Any, then: Callable, otherwise: Callable, operands: Sequence) -> Any:
    return branch(condition, lambda: then(*operands), lambda: otherwise(*operands))


def _while_loop(holds: Callable, step: Callable, initial: Sequence, captured: Sequence) -> Any:
    """torch lets Python integers be carried too. They travel as tensors."""
    structures = []

    def packed(value: Any) -> Tensor:
        return value if torch.is_tensor(value) else torch.scalar_tensor(value, dtype=torch.int64)

    def unpacked(values: Sequence[Tensor]) -> list:
        return [v if torch.is_tensor(x) else v.item() for v, x in zip(values, initial, strict=True)]

    def body(_: Tensor, *carried: Tensor) -> tuple:
        values, structure = tensors.flatten(step(*unpacked(carried), *captured))
        structures.append(structure)
        return holds(*values, *captured), [*map(packed, values)], []

    carried, _ = loop(body, [*map(packed, initial)], condition=holds(*initial, *captured))
    results = tensors.unflatten(unpacked(carried), structures[-1])
    return tuple(results) if isinstance(results, list) else results
