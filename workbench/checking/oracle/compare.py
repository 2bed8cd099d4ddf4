"""Whether results agree with the reference: in number, shape and dtype, and then in value."""

import inspect
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from workbench.checking.oracle import rounding
from workbench.checking.oracle.references import Rule
from workbench.errors import WorkbenchError, first_line
from workbench.support import tensors


class Tolerance(NamedTuple):
    """How near floats must be: "close", "equal", or with the same "bits".

    A user's `rtol` or `atol` takes the place of that part of "close".
    """

    exactness: str = "close"
    measured: rounding.Rounding | None = None
    rtol: float | None = None
    atol: float | None = None


def difference(
    actual: list[Tensor], expected: list[Tensor], rules: Sequence[Rule], tolerance: Tolerance
) -> str:
    """In words; empty if there is none."""
    if len(actual) != len(expected):
        return f"{len(actual)} result(s), expected {len(expected)}"
    for position, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        if words := _of_types(got, wanted, f"result {position}"):
            return words
    ruled = {position for rule in rules for position in rule.positions}
    found = [_broken(rule, actual, expected) for rule in rules]
    unruled = sorted(set(range(len(actual))) - ruled)
    found += [of_one(actual[n], expected[n], tolerance, n) for n in unruled]
    words = next(filter(None, found), "")
    return words and f"{words}\ngot      {brief(actual)}\nexpected {brief(expected)}"


def of_one(got: Tensor, wanted: Tensor, tolerance: Tolerance, position: int, name: str = "") -> str:
    """As `difference`, for the result at `position` alone."""
    name = name or f"result {position}"
    if words := _of_types(got, wanted, name):
        return words
    right, allowed = _compared(got, wanted, tolerance, position)
    fault = f"{name} are not {'equal' if allowed is None else 'close'}"
    return _first_wrong(got, wanted, right, fault, torch.zeros(()) if allowed is None else allowed)


def agreeing(got: Tensor, wanted: Tensor, tolerance: Tolerance, position: int) -> Tensor:
    """For each element of two results of one type, whether they agree."""
    return _compared(got, wanted, tolerance, position)[0]


def _compared(
    got: Tensor, wanted: Tensor, tolerance: Tolerance, position: int
) -> tuple[Tensor, Tensor | None]:
    """Which elements agree, and the last allowance that was tried, if any."""
    right = _same(got, wanted)
    is_float = wanted.is_floating_point() or wanted.is_complex()
    is_given = (tolerance.rtol, tolerance.atol) != (None, None)
    if not is_float or (tolerance.exactness != "close" and not is_given):
        if tolerance.exactness == "bits" and wanted.is_floating_point():
            right &= (got.signbit() == wanted.signbit()) | wanted.isnan()
        return right, None
    if not is_given and wanted.dtype == torch.float32:  # mostly enough, and it needs no float64
        right |= torch.isclose(got, wanted, rounding.relative(wanted.dtype) / 2, 0)
    if right.all():
        return right, None
    at = ~right  # of a large result, few elements need the costly allowances
    got, passed = got[at], right[at]
    for allowed, centre in _allowances(wanted, at, tolerance, position):
        is_near = rounding.distance(got, centre) <= allowed
        passed |= (is_near & got.isfinite() & centre.isfinite()) | (got == centre)
        # The exact result may be just past the largest float, and the reference's just short of it.
        is_at_the_end = centre.abs() < 1.01 * torch.finfo(got.dtype).max
        passed |= (got == centre.to(got.dtype)) & is_at_the_end
        if passed.all():
            break
    everywhere = torch.zeros(right.shape, dtype=allowed.dtype)
    return right.masked_scatter(at, passed), everywhere.masked_scatter(at, allowed)


def _allowances(whole: Tensor, at: Tensor, tolerance: Tolerance, position: int) -> Iterator[tuple]:
    """Ever more costly ones for the elements `at`, each with the values from which it counts."""
    (_, measured, rtol, atol), wanted = tolerance, whole[at]
    info, elements = torch.finfo(wanted.dtype), measured.elements if measured else 0
    rtol = rounding.relative(wanted.dtype, elements) if rtol is None else rtol
    # A result below the normal range may be flushed to zero, but for float16, which is widened.
    underflow = info.tiny * (info.eps if wanted.dtype == torch.float16 else 1)

    def around(values: Tensor) -> Tensor:
        size = rounding.distance(values, torch.zeros_like(values))
        return rtol * size + (underflow if atol is None else atol)

    yield around(wanted), wanted
    if measured and atol is None:
        if (exact := measured.exact[position]) is not None:
            # Terms that cancel leave their noise in float64 too, though far less of it.
            noise = torch.finfo(torch.float32).eps * rounding.distance(wanted, exact[at])
            yield around(exact[at]) + noise, exact[at]
        yield from ((around(wanted) + more, wanted) for more in measured.allowances(position, at))


def _of_types(got: Tensor, wanted: Tensor, name: str) -> str:
    types = tensors.type_of(got), tensors.type_of(wanted)
    return f"{name} is {types[0]}, expected {types[1]}" if types[0] != types[1] else ""


def _same(got: Tensor, wanted: Tensor) -> Tensor:
    return (got == wanted) | (got.isnan() & wanted.isnan())


def _first_wrong(got: Tensor, wanted: Tensor, right: Tensor, fault: str, allowed: Tensor) -> str:
    if right.all():
        return ""
    at = tuple((~right).nonzero()[0].tolist())
    return (
        f"{int((~right).sum())} of {right.numel()} values of {fault}: at {list(at)}, "
        f"got {_number(got[at])}, expected {_number(wanted[at])}, "
        f"where the tolerance is {float(allowed.expand(right.shape)[at]):.2g}"
    )


def _number(x: Tensor) -> str:
    """With the fewest digits that tell it from its neighbours."""
    return str(tensors.to_numpy(x)[()])


def _broken(rule: Rule, actual: list[Tensor], expected: list[Tensor]) -> str:
    pair = [[results[p] for p in rule.positions] for results in (actual, expected)]
    unpacked = [side[0] if len(side) == 1 else tuple(side) for side in pair]
    try:
        verdict = rule.compare(*unpacked, *rule.args, **rule.kwargs)
        if verdict is None or verdict:
            return ""
        reason = ""
    except AssertionError as error:
        reason = " ".join(str(error).split())
    except Exception as error:
        raise WorkbenchError(
            f"the op's compare function failed ({first_line(error)}): it must take "
            "(actual, expected, *args), and assert"
        ) from error
    lines = [f"by the op's own rule: {reason or 'the result is rejected'}"]
    name = getattr(inspect.unwrap(rule.compare), "__name__", "compare")
    for n in rule.positions:
        words = of_one(actual[n], expected[n], Tolerance("bits"), n).partition(", where")[0]
        lines += [f"{words} (compared by `{name}`)"] if words else []
    return "\n".join(lines)


def brief(values: Any) -> str:
    """Arguments or results on one line, with the contents of small tensors."""
    if isinstance(values, list | tuple):
        parts = (f"[{brief(v)}]" if isinstance(v, list | tuple) else brief(v) for v in values)
        return ", ".join(parts)
    if not tensors.is_array(values):
        return f"<model {values.graph.name}>" if hasattr(values, "graph") else repr(values)
    tensor = tensors.to_torch(values)
    return f"{tensors.type_of(tensor)}{f' {tensor.tolist()}' if 0 < tensor.numel() <= 12 else ''}"
