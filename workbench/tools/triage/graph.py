"""A model as a list of steps, with the values that its reference gave, to be cut into subgraphs."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from workbench.checking.oracle.oracle import Oracle
from workbench.checking.oracle.outcome import Outcome
from workbench.checking.oracle.shrink import shrink
from workbench.checking.oracle.under_test import UnderTest
from workbench.errors import Origin
from workbench.support.tensors import is_array

RANDOM_IN_ONNX = ("onnx.Random", "onnx.Bernoulli", "onnx.Multinomial")
OTHER_SHAPE = "the result has another shape than is declared"
MOST_FLOATS, _MOST_INTEGERS = 16, 64
_MOST_SIZE_STEPS, _MOST_MAKERS, _SHRINKING_ATTEMPTS = 64, 10, 80


def is_setting(elements: int, is_float: bool) -> bool:
    """Such a constant stays in a subgraph. A larger one is a weight, and becomes an input."""
    return elements <= (MOST_FLOATS if is_float else _MOST_INTEGERS)


def has_nan(values: Iterable) -> bool:
    return any((x != x).any() for x in values if is_array(x))


class GraphOp(NamedTuple):
    """A "helper" makes a constant, a number or a list, and is only ever tried with its user.

    A "size" is an op on a few integers, which its user's lowering may need to see.
    """

    number: int
    op: str
    origin: Origin
    reads: Sequence[str]
    makes: Sequence[str]
    role: Literal["op", "size", "helper", "random"] = "op"


class Subgraph(NamedTuple):
    """Steps as a source of their own. Subgraphs with one `key` differ in their inputs alone."""

    key: Hashable
    tested: Callable[[], UnderTest]
    inputs: tuple | None  # None if the reference gave none
    types: str = ""
    outputs: Sequence[str] = ()
    dynamic: Any = False


class Graph:
    def __init__(self, steps: list[GraphOp], returned: Iterable, values: dict, target: str) -> None:
        self.steps, self.values, self.target = steps, values, target
        self.ops = [step for step in steps if step.role != "helper"]
        self.whole: Subgraph | None = None  # the source itself, unless this is only a part of it
        self.notes: list[str] = []
        self.makers = {value: step for step in steps for value in step.makes}
        self._readers: dict[str, set] = defaultdict(set, {value: {None} for value in returned})
        for step in steps:
            for value in step.reads:
                self._readers[value].add(step.number)

    def subgraph(self, steps: Sequence[GraphOp], values: Mapping | None = None) -> Subgraph | None:
        """None if nothing is known of an operand. `values` stand for the reference's."""
        steps = self._with(steps, ())
        numbers, made = {step.number for step in steps}, {v for step in steps for v in step.makes}
        inputs = dict.fromkeys(v for step in steps for v in step.reads if v not in made)
        outputs = []
        for step in (step for step in steps if step.role != "helper"):
            readers = set().union(*(self._readers[value] for value in step.makes))
            outputs += list(step.makes) if not readers or readers - numbers else []
        return self._cut(steps, list(inputs), outputs, values or self.values)

    def with_sizes(self, steps: Sequence[GraphOp], excluded: Collection[int] = ()) -> list[GraphOp]:
        return self._with(steps, ["size"], excluded, len(steps) + _MOST_SIZE_STEPS)

    def with_makers(self, step: GraphOp) -> list[GraphOp]:
        """The nearest of the steps that lead to it."""
        return self.with_sizes(self._with([step], ["op"], most=_MOST_MAKERS))

    def _with(
        self,
        steps: Sequence[GraphOp],
        roles: Collection[str],
        excluded: Collection[int] = (),
        most: float = math.inf,
    ) -> list[GraphOp]:
        """And the steps of those roles which they need, or without any, their helpers. In order."""
        found, waiting = {step.number: step for step in steps}, list(steps)
        for user in waiting:
            for step in filter(None, map(self.makers.get, user.reads)):
                is_new = step.number not in found and step.number not in excluded
                if is_new and step.role in (*roles, "helper") and len(found) < most:
                    found[step.number] = step
                    waiting.append(step)
        return [found[n] for n in sorted(found) if not roles or found[n].role != "helper"]

    def bytes_of(self, names: Iterable[str]) -> int:
        return sum(getattr(self.values.get(name), "nbytes", 0) for name in names)

    def leading_to_last(self, run: list[GraphOp]) -> list[GraphOp]:
        needed = {run[-1].number}
        for step in reversed(self.steps[run[0].number : run[-1].number + 1]):
            if step.number in needed:
                needed.update(self.makers[v].number for v in step.reads if v in self.makers)
        return [step for step in run if step.number in needed]

    def _cut(
        self, steps: list[GraphOp], inputs: list, outputs: list, values: Mapping
    ) -> Subgraph | None:
        raise NotImplementedError

    def smallest(self, oracle: Oracle, failure: Outcome) -> Outcome:
        """Of a subgraph that fails on its values, with the oracle of that subgraph."""
        return shrink(oracle, failure, _SHRINKING_ATTEMPTS)

    def reproducer(self, subgraph: Subgraph, failure: Outcome) -> str:
        raise NotImplementedError

    def inside(self, step: GraphOp) -> list["Graph"]:
        """The bodies of a loop or a branch."""
        return []

    def case(self, step: GraphOp) -> tuple | None:
        """The step as a case of its op's decomposition."""
        return None

    def is_of_cutting(self, failure: Outcome) -> bool:
        """Whether a subgraph fails only for lack of what the model knew around it."""
        return False
