"""The rules that loops and branches obey, whether they come from torch, ONNX or MLIR."""

from collections.abc import Sequence

from workbench.errors import Diagnostic, Refusal, WorkbenchError

MAX_NESTING = 24  # protobuf itself gives up near 32
FOREVER = 2**63 - 1  # the count of a loop that has none
BRANCHES = ("result", "in one branch", "in the other")
ITERATION = ("carried value", "before an iteration", "after it")


def too_deep(*findings: Diagnostic) -> Refusal:
    return Refusal(f"loops and branches nest more than {MAX_NESTING} deep: flatten some", findings)


def require_alike(a: Sequence, b: Sequence, words: tuple[str, str, str]) -> None:
    """Of two lists of types, each with a `shape` and a `dtype`. `words` is BRANCHES or TRIP."""
    what, here, there = words
    if len(a) != len(b):
        raise WorkbenchError(f"there are {len(a)} {what}(s) {here}, but {len(b)} {there}")
    for position, (x, y) in enumerate(zip(a, b, strict=True)):
        if (len(x.shape), x.dtype) != (len(y.shape), y.dtype):
            raise unlike(position, x, y, words)


def unlike(position: int, x: object, y: object, words: tuple[str, str, str]) -> Refusal:
    what, here, there = words
    rule = "sizes may differ, but rank and dtype may not"
    return Refusal(f"{what} {position} is {x} {here} and {y} {there}: {rule}")
