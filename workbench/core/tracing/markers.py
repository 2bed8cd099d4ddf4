"""Marks in a flat trace that say where a region starts and ends, and what passes in and out.

A body is traced once, between two marks, so what it captures needs no handling. What a loop must
know before its body, such as which sizes change, is learnt in one attempt and used in the next.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from workbench.support import frames
from workbench.support.common.regions import MAX_NESTING, too_deep
from workbench.support.common.signature import ValueType
from workbench.support.tensors import dtype_name
from workbench.support.torch_private.eager import static_size
from workbench.support.torch_private.sizes import Sizes

LOOP, END_LOOP, IF, ELSE, END_IF, SUBGRAPH = "loop", "end loop", "if", "else", "end if", "subgraph"
STAND_IN = "stand-in"  # for results of which a stale attempt needs only the types
OPENING, CLOSING = (LOOP, IF, ELSE), (END_LOOP, ELSE, END_IF)

Layout = tuple[Sequence[Any], torch.dtype]  # a shape, with None for a new `?`


@dataclass
class LoopFacts:
    """What earlier attempts found out about one loop."""

    changing: set[tuple[int, int]] = field(default_factory=set)  # carried value, and dimension
    outputs: list[ValueType] = field(default_factory=list)
    stops_early: bool = False


class TraceRun:
    """One run of the traced function. It is `stale` if it learnt what it should have known."""

    def __init__(self, sizes: Sizes, facts: dict[Any, LoopFacts]) -> None:
        self.sizes, self.facts = sizes, facts
        self.stale = False
        self.depth = 0
        self.layout: set[str] = set()  # what the function relies on, of its arguments'
        self.next_results: Sequence[Layout] = ()
        self._calls: Counter = Counter()

    def recall(self) -> LoopFacts:
        lines = frames.current_lines()
        self._calls[lines] += 1
        return self.facts.setdefault((lines, self._calls[lines]), LoopFacts())

    @contextmanager
    def nested(self) -> Iterator[None]:
        if self.depth >= MAX_NESTING:
            raise too_deep()
        self.depth += 1
        try:
            yield
        finally:
            self.depth -= 1

    def declared_types(self) -> list[ValueType]:
        """Of the next mark's results, before anything that follows can pin their sizes."""
        return [
            ValueType(tuple(map(static_size, shape)), dtype_name(dtype))
            for shape, dtype in self.next_results
        ]

    def empty(self, shape: Sequence[Any], dtype: torch.dtype) -> Tensor:
        sizes = [self.sizes.new_size("?", None) if size is None else size for size in shape]
        return torch.empty(sizes, dtype=dtype)


current: ContextVar[TraceRun | None] = ContextVar("current", default=None)

_library = torch.library.Library("workbench", "FRAGMENT")
_library.define(
    "mark(str kind, Tensor? condition, SymInt number, Tensor[] values) -> Tensor[]",
    tags=[torch.Tag.nondeterministic_seeded],  # or torch would fold it when its inputs are constant
)
MARK = torch.ops.workbench.mark.default


@torch.library.register_fake("workbench::mark", lib=_library)
def _fake_results(*_: object) -> list[Tensor]:
    attempt = active()
    return [attempt.empty(*layout) for layout in attempt.next_results]


def active() -> TraceRun:
    attempt = current.get()
    assert attempt is not None
    return attempt


def mark(
    kind: str,
    values: Sequence[Tensor] = (),
    results: Sequence[Layout] = (),
    condition: Tensor | None = None,
    number: Any = 0,
) -> list[Tensor]:
    active().next_results = results
    return MARK(kind, condition, number, list(values))


def layout(value_type: ValueType) -> Layout:
    return value_type.shape, getattr(torch, value_type.dtype)
