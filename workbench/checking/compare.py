"""Whether results agree with the reference: in number, shape and dtype, and then in value."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from workbench import tensors
from workbench.errors import WorkbenchError, first_line


class Rule(NamedTuple):
    """An op's own comparison, for the results at `positions`, which that op gave for `args`."""

    compare: Callable[..., Any]
    positions: Sequence[int]
    args: Sequence
    kwargs: dict[str, Any]


def as_tensors(returned: Any) -> list[torch.Tensor]:
    return [tensors.to_torch(leaf) for leaf in tensors.leaves(returned) if leaf is not None]


def difference(
    actual: list[torch.Tensor], expected: list[torch.Tensor], rules: Sequence[Rule]
) -> str:
    """In words; empty if there is none."""
    if len(actual) != len(expected):
        return f"{len(actual)} result(s), expected {len(expected)}"
    for position, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
            return (
                f"result {position} is {tensors.type_of(got)}, expected {tensors.type_of(wanted)}"
            )
    ruled = {position for rule in rules for position in rule.positions}
    try:
        for rule in rules:
            pair = [[results[p] for p in rule.positions] for results in (actual, expected)]
            unpacked = [side[0] if len(side) == 1 else tuple(side) for side in pair]
            verdict = rule.compare(*unpacked, *rule.args, **rule.kwargs)
            if verdict is not None and not verdict:
                raise AssertionError
        for position in sorted(set(range(len(actual))) - ruled):
            torch.testing.assert_close(actual[position], expected[position], equal_nan=True)
    except AssertionError as error:
        reason = " ".join(str(error).split()) or "the op's rule rejects the result"
        return f"{reason}\ngot      {brief(actual)}\nexpected {brief(expected)}"
    except Exception as error:
        raise WorkbenchError(
            f"the op's compare function failed ({first_line(error)}): it must take "
            "(actual, expected, *args), and assert"
        ) from error
    return ""


def brief(values: Any) -> str:
    """Arguments or results on one line, with the contents of small tensors."""
    if isinstance(values, list | tuple):
        return ", ".join(
            f"[{brief(v)}]" if isinstance(v, list | tuple) else brief(v) for v in values
        )
    if not tensors.is_array(values):
        return repr(values)
    tensor = tensors.to_torch(values)
    return f"{tensors.type_of(tensor)}{f' {tensor.tolist()}' if 0 < tensor.numel() <= 12 else ''}"
