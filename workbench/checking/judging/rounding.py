"""How far rounding alone can take a result. It is measured on the reference, for each element."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from workbench.checking.judging import references
from workbench.tensors import as_tensors, map_tensors, tensors_in

OWN_ERRORS = 4  # right code may be this many times as far from the exact result as the reference
_ROUNDS = 8
# 16-bit results are computed in float32 and rounded once. float64 must only tell itself from that.
_UNITS = {16: 2, 32: 16, 64: 4096}
_MOST_UNITS = 1024

Results = list[Tensor | None]  # None where a run failed, or gave another shape


def relative(dtype: torch.dtype, elements: int = 0) -> float:
    """Some units in the last place, and more for a long input, which may be summed in any order."""
    info = torch.finfo(dtype)
    for_sums = min(math.sqrt(elements), _MOST_UNITS) if info.bits > 16 else 0
    return max(_UNITS[info.bits], for_sums) * info.eps


def distance(a: Tensor | None, b: Tensor | None) -> Tensor:
    """0 where either is missing or not finite."""
    if a is None or b is None:
        return torch.zeros((), dtype=torch.float64)
    wide = torch.promote_types(a.dtype, torch.float64)
    return (a.to(wide) - b.to(wide)).abs().nan_to_num(0, 0)


class Rounding:
    """`results` are what `reference` gives for `inputs`. Nothing runs until it is asked for."""

    def __init__(
        self, reference: Callable, in_float64: Callable, inputs: tuple, results: list[Tensor]
    ) -> None:
        self._reference, self._in_float64 = reference, in_float64
        self._inputs, self._results = inputs, results
        self.elements = max((x.numel() for x in tensors_in(inputs)), default=0)
        self._nearby: dict[int, tuple[Results, Results, Results]] = {}

    @functools.cached_property
    def exact(self) -> Results:
        return self._run(self._in_float64, self._inputs)

    def allowances(self, position: int) -> Iterator[Tensor]:
        """For one result. Each is measured at one more nearby input, and is at least the last."""
        result = self._results[position]
        own_error, slope = distance(result, self.exact[position]), distance(None, None)
        # Any further from float64 is no rounding: the op is random, or depends on the dtype.
        largest = float(distance(result, torch.zeros_like(result)).max())
        credible = math.sqrt(torch.finfo(result.dtype).eps) * max(largest, 1)
        for number in range(_ROUNDS if self._step else 1):
            if self._step:
                up, down, exactly_up = (results[position] for results in self._near(number))
                # The lesser side, since a jump, as in `floor`, is no licence to land on either.
                moved = torch.minimum(distance(up, result), distance(down, result))
                slope = torch.maximum(slope, moved / self._step)
                own_error = torch.maximum(own_error, distance(up, exactly_up))
            of_inputs = relative(result.dtype, self.elements) * slope
            yield of_inputs + OWN_ERRORS * own_error.clamp(max=credible)

    @functools.cached_property
    def _step(self) -> float:
        """Far above rounding, so that a slope can be told from noise. 0 if no input is a float."""
        floats = [x for x in tensors_in(self._inputs) if x.is_floating_point()]
        return max((math.sqrt(torch.finfo(x.dtype).eps) for x in floats), default=0)

    def _near(self, number: int) -> tuple[Results, Results, Results]:
        """A step up, the same step down, and the step up in float64."""
        if number not in self._nearby:
            up, down = (self._moved(number, sign * self._step) for sign in (1, -1))
            has_exact = any(result is not None for result in self.exact)
            self._nearby[number] = (
                self._run(self._reference, up),
                self._run(self._reference, down),
                self._run(self._in_float64, up) if has_exact else self.exact,
            )
        return self._nearby[number]

    def _moved(self, seed: int, step: float) -> tuple:
        generator = torch.Generator().manual_seed(seed)

        def moved(_: int, x: Tensor) -> Tensor:
            if not x.is_floating_point():
                return x
            shares = 2 * torch.rand(x.shape, generator=generator, dtype=torch.float64) - 1
            return (x.double() * (1 + step * shares)).to(x.dtype)

        return map_tensors(self._inputs, moved)

    def _run(self, function: Callable, inputs: tuple) -> Results:
        with contextlib.suppress(Exception):
            pairs = zip(as_tensors(references.call(function, inputs)), self._results, strict=True)
            return [other if other.shape == result.shape else None for other, result in pairs]
        return [None] * len(self._results)
