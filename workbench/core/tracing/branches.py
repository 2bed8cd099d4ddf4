"""A Python branch on a size that makes no difference to the trace, and so need not be checked.

Libraries write `if length == 1 and not is_compiling()`. Taken at its word, that rules out a length
of 1, which is every step of a language model but its first.
"""

import itertools
from collections.abc import Callable, Collection

import sympy
import torch

from workbench.core.tracing.trace import Trace
from workbench.errors import WorkbenchError

_MOST_BRANCHES = 2  # each doubles the number of traces


def without_idle_branches(traced: Callable[[Collection[sympy.Basic]], Trace]) -> Trace:
    """`traced` makes a trace in which the branches on those conditions go the other way."""
    first = traced(())
    branches = [
        a.condition for a in first.assumptions if a.is_branch and _excludes_one(a.condition)
    ]
    if not 0 < len(branches) <= _MOST_BRANCHES:
        return first
    counts = range(1, len(branches) + 1)
    assumptions = {a.condition: a for a in first.assumptions if a.condition not in branches}
    for flipped in (some for n in counts for some in itertools.combinations(branches, n)):
        try:
            other = traced(flipped)
        except WorkbenchError:
            return first
        if not _is_same(first, other):
            return first
        unflipped = {*branches} - {*flipped}
        assumptions |= {a.condition: a for a in other.assumptions if a.condition not in unflipped}
    return other._replace(assumptions=[*assumptions.values()])


def _excludes_one(condition: sympy.Basic) -> bool:
    symbols = condition.free_symbols
    return (
        len(symbols) == 1 and not condition.subs(*symbols, 1) and bool(condition.subs(*symbols, 2))
    )


def _is_same(a: Trace, b: Trace) -> bool:
    pairs = zip(a.constants.values(), b.constants.values(), strict=False)
    return str(a.graph) == str(b.graph) and all(x is y or torch.equal(x, y) for x, y in pairs)
