"""Marks in a flat trace that say where a region starts and ends, and what passes in and out.

A body is traced once, between two marks, so what it captures needs no handling. What a loop must
know before its body, such as which sizes change, is learnt in one pass and used in the next.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from workbench.compiler.rewrite.read import MAX_NESTING, too_deep
from workbench.compiler.tracing import frames
from workbench.compiler.tracing.assumptions import Sizes
from workbench.runtime.signature import ValueType
from workbench.tensors import static_size

LOOP, END_LOOP, IF, ELSE, END_IF, SUBGRAPH = "loop", "end loop", "if", "else", "end if", "subgraph"
OPENING, CLOSING = (LOOP, IF, ELSE), (END_LOOP, ELSE, END_IF)

Layout = tuple[Sequence[Any], torch.dtype]  # a shape, with None for a new `?`


@dataclass
class LoopFacts:
    """What earlier passes found out about one loop."""

    changing: set[tuple[int, int]] = field(default_factory=set)  # carried value, and dimension
    outputs: list[ValueType] = field(default_factory=list)
    stops_early: bool = False


class Pass:
    """One run of the traced function. It is `stale` if it learnt what it should have known."""

    def __init__(self, sizes: Sizes, facts: dict[Any, LoopFacts]) -> None:
        self.sizes, self.facts = sizes, facts
        self.stale = False
        self.depth = 0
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
            ValueType(tuple(static_size(n) for n in shape), str(dtype).removeprefix("torch."))
            for shape, dtype in self.next_results
        ]

    def empty(self, shape: Sequence[Any], dtype: torch.dtype) -> Tensor:
        sizes = [self.sizes.new_size("?", None) if size is None else size for size in shape]
        return torch.empty(sizes, dtype=dtype)


current: ContextVar[Pass | None] = ContextVar("current", default=None)

_library = torch.library.Library("workbench", "FRAGMENT")
_library.define(
    "mark(str kind, Tensor? condition, SymInt number, Tensor[] values) -> Tensor[]",
    tags=[torch.Tag.nondeterministic_seeded],  # or torch would fold it when its inputs are constant
)
MARK = torch.ops.workbench.mark.default


@torch.library.register_fake("workbench::mark", lib=_library)
def _fake_results(*_: object) -> list[Tensor]:
    tracing = active()
    return [tracing.empty(*layout) for layout in tracing.next_results]


def active() -> Pass:
    tracing = current.get()
    assert tracing is not None
    return tracing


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
