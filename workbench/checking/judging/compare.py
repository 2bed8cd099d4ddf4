"""Whether results agree with the reference: in number, shape and dtype, and then in value."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from workbench import tensors
from workbench.errors import WorkbenchError, first_line
from workbench.torch_private.eager import default_tolerances


class Rule(NamedTuple):
    """An op's own comparison, for the results at `positions`, which that op gave for `args`."""

    compare: Callable[..., Any]
    positions: Sequence[int]
    args: Sequence
    kwargs: dict[str, Any]


class Tolerance(NamedTuple):
    """How near floats must be: "close" for their dtype, "equal", or with the same "bits"."""

    exactness: str = "close"
    precise: Callable[[], list[torch.Tensor]] = list  # the reference's results in float64


def as_tensors(returned: Any) -> list[torch.Tensor]:
    return [tensors.to_torch(leaf) for leaf in tensors.leaves(returned) if leaf is not None]


def difference(
    actual: list[torch.Tensor],
    expected: list[torch.Tensor],
    rules: Sequence[Rule],
    tolerance: Tolerance = Tolerance(),  # noqa: B008
) -> str:
    """In words; empty if there is none."""
    if len(actual) != len(expected):
        return f"{len(actual)} result(s), expected {len(expected)}"
    for position, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
            types = tensors.type_of(got), tensors.type_of(wanted)
            return f"result {position} is {types[0]}, expected {types[1]}"
    ruled = {position for rule in rules for position in rule.positions}
    try:
        for rule in rules:
            pair = [[results[p] for p in rule.positions] for results in (actual, expected)]
            unpacked = [side[0] if len(side) == 1 else tuple(side) for side in pair]
            verdict = rule.compare(*unpacked, *rule.args, **rule.kwargs)
            if verdict is not None and not verdict:
                raise AssertionError
        for position in sorted(set(range(len(actual))) - ruled):
            _compare_values(actual[position], expected[position], tolerance, position)
    except AssertionError as error:
        reason = " ".join(str(error).split()) or "the op's rule rejects the result"
        return f"{reason}\ngot      {brief(actual)}\nexpected {brief(expected)}"
    except Exception as error:
        raise WorkbenchError(
            f"the op's compare function failed ({first_line(error)}): it must take "
            "(actual, expected, *args), and assert"
        ) from error
    return ""


def _compare_values(
    got: torch.Tensor, wanted: torch.Tensor, tolerance: Tolerance, position: int
) -> None:
    is_float = wanted.is_floating_point() or wanted.is_complex()
    is_rounded = is_float and tolerance.exactness == "close"
    rtol, atol = default_tolerances(wanted) if is_rounded else (0, 0)
    right = torch.isclose(got, wanted, rtol, atol, equal_nan=True) if is_float else got == wanted
    if tolerance.exactness == "bits" and wanted.is_floating_point():
        right &= (got.signbit() == wanted.signbit()) | wanted.isnan()
    if rtol and not right.all() and wanted.is_floating_point():
        # The reference rounds too. It is enough to be about as near as it is to the true value.
        for true in tolerance.precise()[position : position + 1]:
            if true.shape == wanted.shape and (finite := (wanted - true).isfinite()).any():
                allowed = atol + rtol * true.abs() + 2 * (wanted - true).abs()
                right |= finite & ((got - true).abs() <= allowed)
    if not right.all():
        first = tuple((~right).nonzero()[0].tolist())
        raise AssertionError(
            f"{int((~right).sum())} of {right.numel()} values of result {position} are not "
            f"{'close' if rtol else 'equal'}: at {list(first)}, {got[first].item()} for "
            f"{wanted[first].item()}"
        )


def brief(values: Any) -> str:
    """Arguments or results on one line, with the contents of small tensors."""
    if isinstance(values, list | tuple):
        parts = (f"[{brief(v)}]" if isinstance(v, list | tuple) else brief(v) for v in values)
        return ", ".join(parts)
    if not tensors.is_array(values):
        return f"<model {values.graph.name}>" if hasattr(values, "graph") else repr(values)
    tensor = tensors.to_torch(values)
    return f"{tensors.type_of(tensor)}{f' {tensor.tolist()}' if 0 < tensor.numel() <= 12 else ''}"
