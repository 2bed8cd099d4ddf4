"""A traced loop's outputs, stacked over its iterations in time that is linear in their number."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from workbench.core.tracing import markers
from workbench.core.tracing.control.regions import bare_loop, types_of
from workbench.support.common.signature import ValueType
from workbench.support.torch_private.sizes import formula

RAGGED = (
    "an output of a loop changes its shape from iteration to iteration, so it cannot be stacked"
)
_LONGEST_PREALLOCATION = 2**31  # a larger count stands for "no limit"


class _Loop(NamedTuple):
    body: Callable
    carried: Sequence[Tensor]
    iterations: Any
    condition: Any
    changing: set[tuple[int, int]]  # as in `LoopFacts`; it gains what this attempt learns
    rows: list[ValueType]  # the types of one iteration's outputs


def loop(body: Callable, carried: Sequence[Tensor], count: Any, condition: Any) -> tuple:
    attempt = markers.active()
    facts, outer_symbols = attempt.recall(), attempt.sizes.symbols_so_far()
    expected, stops_early = facts.outputs, facts.stops_early
    rows: list[Tensor] = []

    def learning(iteration: Tensor, *values: Tensor) -> tuple:
        going, values, rows[:] = body(iteration, *values)
        facts.outputs = types_of(rows)
        facts.stops_early = going is not True
        attempt.stale |= bool(rows) and facts.stops_early != stops_early
        if facts.outputs == expected:
            return going, values, rows
        attempt.stale = True
        return going, values, list(map(blank, expected))

    static = all(None not in row.shape for row in expected)
    endless = isinstance(count, int) and count > _LONGEST_PREALLOCATION
    is_counted = static and condition is True and not stops_early and not endless
    stacked = _preallocated if is_counted or not expected else _doubling
    carried, outputs = stacked(_Loop(learning, carried, count, condition, facts.changing, expected))
    if facts.outputs != expected:  # the rest of this attempt needs only their types
        layouts = [([None, *row.shape], markers.layout(row)[1]) for row in facts.outputs]
        return tuple(carried), tuple(markers.mark(markers.STAND_IN, results=layouts))
    for position, (output, row) in enumerate(zip(outputs, rows, strict=True)):
        if not static:  # a size from outside the loop holds even if there was no iteration
            sizes = [
                size if formula(size).free_symbols <= outer_symbols else found
                for size, found in zip(row.shape, output.shape[1:], strict=True)
            ]
            outputs[position] = _first(output.flatten(), [output.shape[0], *sizes])
    return tuple(carried), tuple(outputs)


def blank(row: ValueType, *leading: Any) -> Tensor:
    """Zeros of a type, with 0 for each `?`."""
    shape, dtype = markers.layout(row)
    return torch.zeros([*leading, *(size or 0 for size in shape)], dtype=dtype)


def _preallocated(loop: _Loop) -> tuple[list[Tensor], list[Tensor]]:
    """When the number of iterations and the outputs' sizes are known before the first iteration."""
    split = len(loop.carried)

    def iteration(number: Tensor, *state: Tensor) -> tuple:
        going, values, rows = loop.body(number, *state[:split])
        pairs = zip(state[split:], rows, strict=True)
        return going, [*values, *(_put(buffer, row[None], number.item()) for buffer, row in pairs)]

    buffers = [blank(row, torch.sym_max(loop.iterations, 0)) for row in loop.rows]
    state = bare_loop(
        iteration, [*loop.carried, *buffers], loop.iterations, loop.condition, loop.changing
    )
    return state[:split], state[split:]


def _doubling(loop: _Loop) -> tuple[list[Tensor], list[Tensor]]:
    """An outer loop doubles flat buffers, and an inner one fills them in place.

    One loop that sometimes grew its buffer would be bufferized with a copy on every iteration. A
    row is written one iteration late, since its size may be unknown until one has been made.
    """
    split, width = len(loop.carried), len(loop.rows)

    def parts(state: Sequence[Tensor]) -> tuple:
        *own, done, going = state[split:]
        return state[:split], own[:width], own[width:], done, going

    def iteration(_: Tensor, *state: Tensor) -> tuple:
        values, buffers, previous, done, _ = parts(state)
        n = done.item()
        buffers = [_append(buffer, row, n) for buffer, row in zip(buffers, previous, strict=True)]
        going, values, rows = loop.body(done, *values)
        for old, new in zip(previous, rows, strict=True):
            for before, after in zip(old.shape, new.shape, strict=True):
                if not isinstance(before, int):
                    same = torch.scalar_tensor(before - after, dtype=torch.int64) == 0
                    torch._assert_async(same | (done == 0), RAGGED)
        return going, [*values, *buffers, *rows, done + 1, torch.as_tensor(going)]

    def batch(_: Tensor, *state: Tensor) -> tuple:
        values, buffers, previous, done, going = parts(state)
        n = done.item()
        iterations = torch.sym_max(n, 1)
        buffers = [
            torch.cat([buffer, buffer.new_empty(iterations * row.numel())])
            for buffer, row in zip(buffers, previous, strict=True)
        ]
        start = [*values, *buffers, *previous, done, going]
        end = bare_loop(
            iteration, start, torch.sym_min(iterations, loop.iterations - n), True, changing
        )
        return end[-1] & (end[-2] < loop.iterations), end

    changing = loop.changing | {(split + position, 0) for position in range(width)}
    for position, row in enumerate(loop.rows, split + width):
        changing |= {(position, dim) for dim, size in enumerate(row.shape) if size is None}
    rows, done = list(map(blank, loop.rows)), torch.tensor(0)
    going = torch.as_tensor(loop.condition)
    start = [*loop.carried, *(row.new_zeros(0) for row in rows), *rows, done, going]
    end = bare_loop(batch, start, 64, going & (done < loop.iterations), changing)
    values, buffers, last, done, _ = parts(end)
    loop.changing.update((position, dim) for position, dim in changing if position < split)
    n = done.item()
    torch._check(n >= 0)
    return list(values), [
        _first(_append(torch.cat([buffer, row.flatten()]), row, n), [n, *row.shape])
        for buffer, row in zip(buffers, last, strict=True)
    ]


def _append(buffer: Tensor, row: Tensor, done: Any) -> Tensor:
    """Write the row of the last of `done` iterations. Before any, a blank to be overwritten."""
    return _put(buffer, row.reshape(row.numel()), torch.sym_max(done - 1, 0) * row.numel())


def _put(buffer: Tensor, rows: Tensor, start: Any) -> Tensor:
    return buffer.slice_scatter(rows, 0, start, start + rows.shape[0])


def _first(flat: Tensor, shape: list) -> Tensor:
    torch._check(math.prod(shape) <= flat.shape[0])
    return flat[: math.prod(shape)].reshape(shape)
