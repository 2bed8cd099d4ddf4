"""The least input that fails the same way."""

import time
from collections.abc import Iterator

import torch
from torch import Tensor

from workbench import tensors
from workbench.checking import references, vary
from workbench.checking.judge import Judge
from workbench.checking.outcome import Outcome
from workbench.checking.programs import fits

MOST_ATTEMPTS = 400
MOST_SECONDS = 20.0


def shrink(judge: Judge, failure: Outcome) -> Outcome:
    """Greedy: shapes first, since they decide most, and then values, which need no new program."""
    if failure.verdict == "timed out":
        return failure
    deadline, attempts = time.monotonic() + MOST_SECONDS, 0
    was_rejected = bool(judge.expect(failure.inputs).rejection)
    for simpler in (_smaller, _plainer):
        improved = True
        while improved:
            improved = False
            for candidate in simpler(failure.inputs):
                if attempts >= MOST_ATTEMPTS or time.monotonic() > deadline:
                    return failure
                if not all(
                    a.has_default_value() for a in judge.subject.arguments[len(candidate) :]
                ):
                    continue
                with references.limited():
                    rejected = bool(judge.expect(candidate).rejection)
                if rejected != was_rejected or not judge.is_fair(candidate):
                    continue
                attempts += 1
                outcome = _attempt(judge, failure, candidate)
                if outcome and _signature(outcome) == _signature(failure):
                    failure, improved = outcome, True
                    break
    return failure


def _attempt(judge: Judge, failure: Outcome, inputs: tuple) -> Outcome | None:
    """A dynamic program that was built stays as it is, and takes whatever fits its signature."""
    traced_on = failure.traced_on
    if traced_on is None:
        return judge.attempt(failure.way, inputs)
    constants = [
        [x for x in tensors.leaves(case) if not torch.is_tensor(x)] for case in (inputs, traced_on)
    ]
    declared = judge.programs.build(failure.way, traced_on).run.signature.inputs
    if constants[0] == constants[1] and fits(inputs, declared):
        return judge.attempt(failure.way, inputs, traced_on)
    return judge.attempt(failure.way, inputs)


def _signature(outcome: Outcome) -> tuple:
    return outcome.status, outcome.verdict, outcome.layer, outcome.symptom


def _smaller(case: tuple) -> Iterator[tuple]:
    found = vary.tensors_of(case)
    for size in sorted({n for x in found for n in x.shape if n > 1}, reverse=True):
        owners = [(i, d) for i, x in enumerate(found) for d, n in enumerate(x.shape) if n == size]
        half = size // 2
        parts = dict.fromkeys(
            [(0, 1), (0, half), (half, size - half), (0, size - 1), (1, size - 1)]
        )
        for dims in [owners, *([owner] for owner in owners if len(owners) > 1)]:
            for start, length in parts:
                yield _narrowed(case, dims, start, length)
    for places in [range(len(found)), *([i] for i in range(len(found)) if len(found) > 1)]:
        for dim in (0, -1):
            chosen = [i for i in places if found[i].dim() > 1 and found[i].shape[dim] == 1]
            if chosen:
                yield vary.map_tensors(case, lambda i, x: x.squeeze(dim) if i in chosen else x)  # noqa: B023
    if case and not tensors.is_array(case[-1]):
        yield case[:-1]  # an optional argument, if the reference does without it
    leaves, structure = tensors.flatten(case)
    for position, leaf in enumerate(leaves):
        if type(leaf) is int:
            for nearer in [n for n in dict.fromkeys([0, 1, int(leaf / 2)]) if abs(n) < abs(leaf)]:
                yield tensors.unflatten(
                    [*leaves[:position], nearer, *leaves[position + 1 :]], structure
                )


def _narrowed(case: tuple, dims: list[tuple[int, int]], start: int, length: int) -> tuple:
    def change(place: int, x: Tensor) -> Tensor:
        for dim in (dim for owner, dim in dims if owner == place):
            x = x.narrow(dim, start, length)
        return x.clone()

    return vary.map_tensors(case, change)


def _plainer(case: tuple) -> Iterator[tuple]:
    """Zeros for ever smaller parts of a tensor, and then rounder numbers for what is left."""
    for place, x in enumerate(vary.tensors_of(case)):
        for plain in _plainer_values(x.flatten()):
            yield vary.map_tensors(case, lambda i, y: plain.reshape(y.shape) if i == place else y)  # noqa: B023


def _plainer_values(flat: Tensor) -> Iterator[Tensor]:
    width = flat.numel()
    while width and flat.numel() // width <= 16:
        for start in range(0, flat.numel(), width):
            if flat[start : start + width].any():
                yield flat.slice_scatter(
                    torch.zeros_like(flat[start : start + width]), 0, start, start + width
                )
        width //= 2
    for position, value in enumerate(flat[:16].tolist()):
        for rounder in _rounder(value):
            yield flat.index_put((torch.tensor(position),), torch.tensor(rounder).to(flat.dtype))


def _rounder(value: float) -> list[float]:
    """Each is earlier in one fixed order than `value`, so shrinking ends."""
    ladder: list[float] = [0, 1, -1, 2, -2, 128, 2**24 + 1, 2**32 + 1, 2**53 + 1]
    if value in ladder:
        ladder = ladder[: ladder.index(value)]
    fitting = [n for n in ladder[1:] if (n >= 0 or value < 0) and (n == 1 or abs(n) < abs(value))]
    return [] if isinstance(value, bool | complex) else fitting
