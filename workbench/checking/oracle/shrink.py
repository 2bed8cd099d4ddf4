"""The least input that fails the same way."""

import time
from collections.abc import Iterator

import torch
from torch import Tensor

from workbench.checking.oracle.oracle import Oracle
from workbench.checking.oracle.outcome import Outcome
from workbench.checking.oracle.programs import fits
from workbench.support import tensors
from workbench.support.tensors import map_tensors, tensors_in

MOST_ATTEMPTS = 400
MOST_SECONDS = 20.0


def shrink(oracle: Oracle, failure: Outcome, most: int = MOST_ATTEMPTS) -> Outcome:
    """Greedy: shapes first, since they decide most, and then values, which need no new program."""
    if failure.verdict == "timed out":
        return failure
    deadline, attempts = time.monotonic() + MOST_SECONDS, iter(range(1, most + 1))
    was_rejected = bool(oracle.expect(failure.inputs).rejection)

    def outcomes(candidates: Iterator[tuple]) -> Iterator[Outcome]:
        for inputs in candidates:
            if time.monotonic() > deadline:
                return
            is_whole = all(a.has_default_value() for a in oracle.tested.arguments[len(inputs) :])
            expectation = oracle.expect_of_made_up(inputs) if is_whole else None
            if expectation and bool(expectation.rejection) == was_rejected:
                if not next(attempts, 0):
                    return
                traced_on = _program_for(oracle, failure, inputs)
                yield oracle.attempt(failure.config, inputs, traced_on, expectation)

    for simplify in (_smaller, _plainer):
        while found := next(filter(failure.is_like, outcomes(simplify(failure.inputs))), None):
            failure = found
    return failure


def _program_for(oracle: Oracle, failure: Outcome, inputs: tuple) -> tuple | None:
    """A dynamic program that was built stays as it is, and takes whatever fits its signature."""
    if failure.traced_on is None:
        return None
    given, traced = (
        [x for x in tensors.leaves(case) if not torch.is_tensor(x)]
        for case in (inputs, failure.traced_on)
    )
    declared = oracle.programs.build(failure.config, failure.traced_on).signature.inputs
    return failure.traced_on if given == traced and fits(inputs, declared) else None


def _smaller(case: tuple) -> Iterator[tuple]:
    found = tensors_in(case)
    for size in sorted({n for x in found for n in x.shape if n > 1}, reverse=True):
        owners = [(i, d) for i, x in enumerate(found) for d, n in enumerate(x.shape) if n == size]
        half = size // 2
        parts = [(0, 1), (0, half), (half, size - half), (0, size - 1), (1, size - 1)]
        for dims in [owners, *([owner] for owner in owners if len(owners) > 1)]:
            for start, length in dict.fromkeys(parts):
                yield _narrowed(case, dims, start, length)
    for places in [range(len(found)), *([i] for i in range(len(found)) if len(found) > 1)]:
        for dim in (0, -1):
            chosen = [i for i in places if found[i].dim() > 1 and found[i].shape[dim] == 1]
            if chosen:
                yield map_tensors(case, lambda i, x: x.squeeze(dim) if i in chosen else x)  # noqa: B023
    if case and not tensors.is_array(case[-1]):
        yield case[:-1]  # an optional argument, if the reference does without it
    leaves, structure = tensors.flatten(case)
    for position, leaf in enumerate(leaves):
        if type(leaf) is int:
            for nearer in [n for n in dict.fromkeys([0, 1, int(leaf / 2)]) if abs(n) < abs(leaf)]:
                changed = [*leaves[:position], nearer, *leaves[position + 1 :]]
                yield tensors.unflatten(changed, structure)


def _narrowed(case: tuple, dims: list[tuple[int, int]], start: int, length: int) -> tuple:
    def change(place: int, x: Tensor) -> Tensor:
        for dim in (dim for owner, dim in dims if owner == place):
            x = x.narrow(dim, start, length)
        return x.clone()

    return map_tensors(case, change)


def _plainer(case: tuple) -> Iterator[tuple]:
    """Zeros for ever smaller parts of a tensor, and then rounder numbers for what is left."""
    for place, x in enumerate(tensors_in(case)):
        for plain in _plainer_values(x.flatten()):
            yield map_tensors(case, lambda i, y: plain.reshape(y.shape) if i == place else y)  # noqa: B023


def _plainer_values(flat: Tensor) -> Iterator[Tensor]:
    width = flat.numel()
    while width and flat.numel() // width <= 16:
        for start in range(0, flat.numel(), width):
            if (part := flat[start : start + width]).any():
                yield flat.slice_scatter(torch.zeros_like(part), 0, start, start + width)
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
