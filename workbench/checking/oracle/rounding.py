"""How far rounding alone can take a result. It is measured on the reference, for each element."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from workbench.checking.oracle import references
from workbench.checking.oracle.perturbation import Perturbation
from workbench.support.tensors import as_tensors, map_tensors, tensors_in

OWN_ERRORS = 4  # correct code may be this many times as far from the exact result as the reference
_ROUNDS = 8
# 16-bit results are computed in float32 and rounded once. float64 must only tell itself from that.
_UNITS = {16: 2, 32: 16, 64: 4096}
_MOST_UNITS = 1024
_FLOAT64_EPSILON = torch.finfo(torch.float64).eps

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
    return torch.where(a.isfinite() & b.isfinite(), (a.to(wide) - b.to(wide)).abs(), 0)


def _lesser(up: Tensor | None, down: Tensor | None, result: Tensor) -> Tensor:
    """Of the two distances. A side that has left the op's domain, as of `log`, does not count."""
    rise, fall = distance(up, result), distance(down, result)
    if up is None or down is None:
        return torch.minimum(rise, fall)
    return torch.where(up.isnan() | down.isnan(), rise + fall, torch.minimum(rise, fall))


class Rounding:
    """`results` are what `reference` gives for `inputs`. Nothing runs until it is asked for."""

    def __init__(
        self, reference: Callable, in_float64: Callable, inputs: tuple, results: list[Tensor]
    ) -> None:
        self._reference, self._in_float64 = reference, in_float64
        self._inputs, self._results = inputs, results
        self.elements = max((x.numel() for x in tensors_in(inputs)), default=0)
        self._nearby: dict[int, list[Results]] = {}

    @functools.cached_property
    def exact(self) -> Results:
        return self._run(self._in_float64)

    @functools.cached_property
    def strided(self) -> Results:
        """Of the same values in strided tensors, which eager torch takes one at a time."""

        def spread(_: int, x: Tensor) -> Tensor:
            return torch.stack([x, x], -1)[..., 0]

        return self._run(lambda *inputs: self._reference(*map_tensors(inputs, spread)))

    def allowances(self, position: int, at: Tensor) -> Iterator[Tensor]:
        """For the marked elements of one result. Each is measured at one more nearby input."""

        def marked(found: Sequence[Tensor | None]) -> Any:
            return None if (whole := found[position]) is None else whole[at]

        result, exact, whole = marked(self._results), marked(self.exact), self._results[position]
        scale = max(float(distance(whole, torch.zeros_like(whole)).max()), 1)
        own_error, slope, noise = (
            distance(result, exact),
            distance(None, None),
            distance(None, None),
        )
        has_moved = torch.tensor(exact is None)
        for number in range(_ROUNDS):
            up, down, exactly_up, exactly_down = map(marked, self._near(number))
            # The lesser side, since a jump, as in `floor`, is no licence to land on either.
            moved = _lesser(up, down, result)
            slope = torch.maximum(slope, moved / self._step)
            own_error = torch.maximum(own_error, distance(up, exactly_up))
            # Any further from float64 is no rounding: the op is random, or depends on the dtype.
            eps = self._step**2
            credible = own_error.clamp(max=max(math.sqrt(eps) * scale, eps * self._total))
            # Nothing is wider than float64. Having lost digits, it moves in steps or not at all.
            rise, fall = distance(exactly_up, exact), distance(exactly_down, exact)
            noise, has_moved = (
                torch.maximum(noise, (rise - fall).abs()),
                has_moved | (rise + fall > 0),
            )
            most = _FLOAT64_EPSILON * scale * math.sqrt(self.elements + 1)
            of_float64 = noise.where(has_moved, math.inf).clamp(max=most)
            of_inputs = relative(result.dtype, self.elements) * slope
            yield of_inputs + OWN_ERRORS * (credible + of_float64)

    @functools.cached_property
    def _total(self) -> float:
        """Of the inputs' sizes. A sum whose terms cancel may be off by a rounding of that."""
        floats = (x for x in tensors_in(self._inputs) if x.is_floating_point())
        return sum(float(distance(x, torch.zeros_like(x)).sum()) for x in floats)

    @functools.cached_property
    def _step(self) -> float:
        """Far above rounding, so that a slope can be told from noise."""
        given = tensors_in([self._inputs, self._results])
        floats = [x.dtype for x in given if x.is_floating_point() or x.is_complex()]
        return math.sqrt(max(torch.finfo(dtype).eps for dtype in floats))

    def _near(self, number: int) -> list[Results]:
        """A step up and the same step down, and then both in float64."""
        if number not in self._nearby:
            perturbations = [Perturbation(number, sign * self._step) for sign in (1, -1)]
            found = [self._run(perturbation.of(self._reference)) for perturbation in perturbations]
            has_exact = any(result is not None for result in self.exact)
            found += [
                self._run(n.of(self._in_float64)) if has_exact else self.exact
                for n in perturbations
            ]
            self._nearby[number] = found
        return self._nearby[number]

    def _run(self, function: Callable) -> Results:
        with contextlib.suppress(Exception):
            found = as_tensors(references.call(function, self._inputs))
            pairs = zip(found, self._results, strict=True)
            return [other if other.shape == result.shape else None for other, result in pairs]
        return [None] * len(self._results)
