"""The named tensors that a function makes, seen from outside it as a debugger would."""

import sys
from collections import Counter
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from workbench.core.tracing import markers
from workbench.support import frames, tensors
from workbench.support.tensors import map_tensors, tensors_in

MOST_VERSIONS = 3  # of one name: the first ones, and the last


def named_steps(function: Callable, *args: Any, **kwargs: Any) -> list[tuple[str, torch.Tensor]]:
    """In the order made, from the function and the helpers that it calls, and then the result."""
    steps: dict[tuple[str, int], tuple[int, torch.Tensor]] = {}
    counts: Counter = Counter()
    seen: dict[int, tuple[torch.Tensor, list[int]]] = {}

    def note(name: str, value: torch.Tensor) -> None:
        if id(value) not in seen or seen[id(value)][1] != tensors.versions(value):
            seen[id(value)] = (value, tensors.versions(value))
            counts[name] += 1
            slot = (name, min(counts[name], MOST_VERSIONS))
            steps.pop(slot, None)
            steps[slot] = (counts[name], value.detach().clone())

    def watch(frame: FrameType, event: str, _: Any) -> Callable | None:
        is_traced = markers.current.get()  # as is the body of a loop that never runs
        if is_traced or not frames.is_users(frame.f_code.co_filename):
            return None
        for name, value in list(frame.f_locals.items()):
            if isinstance(value, torch.Tensor) and name != "_":
                note(name, value)
            elif isinstance(value, list | tuple) and name.isidentifier():
                for position, item in enumerate(value[:4]):
                    if isinstance(item, torch.Tensor):
                        note(f"{name}[{position}]", item)
        return watch

    copies = map_tensors(args, lambda _, x: x.clone())
    previous = sys.gettrace()
    sys.settrace(watch)
    try:
        returned = function(*copies, **kwargs)
    finally:
        sys.settrace(previous)
    named = [
        (name if counts[name] == 1 else f"{name} #{n}", x) for (name, _), (n, x) in steps.items()
    ]
    results = tensors_in(returned)
    labels = ["result"] if len(results) == 1 else [f"result {n}" for n in range(len(results))]
    return [*named, *zip(labels, results, strict=True)]
