"""Trying subgraphs of a graph: an op alone, the whole, and a run of ops that is then cut down."""

import bisect
import dataclasses
from collections import ChainMap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from workbench.checking.oracle.compare import Tolerance, difference
from workbench.checking.oracle.oracle import Oracle
from workbench.checking.oracle.outcome import Configuration, Outcome
from workbench.checking.oracle.under_test import unknown
from workbench.core.lowering import Lowering
from workbench.errors import WorkbenchError
from workbench.support import tensors
from workbench.tools.triage.graph import Graph, GraphOp, Subgraph

_MOST_THINNED = 24  # steps of a run, each of which is then tried without
_MOST_IN_A_WINDOW = 4
_ENOUGH_BYTES = 2**21  # of correct results of one op and signature


class Options(NamedTuple):
    config: Configuration
    timeout: float | None
    op_timeout: float | None
    tolerance: Tolerance
    jobs: int


class Fault(NamedTuple):
    """`steps` fail together, and it shows at the last. Without any, the whole fails."""

    steps: Sequence[GraphOp]
    outcome: Outcome
    is_rounding: bool = False  # its ops, one after another and each correct, give that result too


class Alone(NamedTuple):
    faults: list[Fault]
    right: int  # how many steps had values, and were correct
    dependent: list[int]  # the numbers of those that work only after the steps before them


class Tester:
    def __init__(self, graph: Graph, options: Options) -> None:
        self.graph, self.options = graph, options
        self._latest: tuple[object, Oracle] | None = None

    def oracle(self, subgraph: Subgraph, steps: Sequence[GraphOp]) -> Oracle:
        """The latest is kept with its program, since the next subgraph mostly has the same key."""
        if not self._latest or self._latest[0] != subgraph.key or subgraph.key is None:
            config, timeout, op_timeout, tolerance, _ = self.options
            tested = subgraph.tested()
            tested.lower_with(config.compiler, [config.target])
            if any(step.role == "random" for step in steps):
                tested.compare = lambda *_: True  # which leaves its shape and dtype
            timeout = op_timeout if len(steps) == 1 else timeout
            self._latest = subgraph.key, Oracle(tested, [config.target], timeout, tolerance)
        return self._latest[1]

    def attempt(self, subgraph: Subgraph | None, steps: Sequence[GraphOp]) -> Outcome | None:
        """None if it cannot be tried, or has nothing to be compared with and does not fail."""
        if subgraph is None:
            return None
        oracle, config = (
            self.oracle(subgraph, steps),
            self.options.config._replace(dynamic=subgraph.dynamic),
        )
        inputs = subgraph.inputs or ()
        if subgraph.inputs is not None and not (expected := oracle.expect(inputs)).rejection:
            outcome = oracle.attempt(config, inputs, expectation=expected)
        else:
            try:
                oracle.programs.build(config, inputs)
                return None
            except WorkbenchError as error:
                outcome = oracle.of_crash(config, inputs, error)
        is_artefact = steps and self.graph.is_of_cutting(outcome)
        is_unproven = outcome.status == "refused" and not outcome.stage
        return None if is_artefact or is_unproven else outcome

    def failure(self, steps: Sequence[GraphOp]) -> Outcome | None:
        outcome = self.attempt(self.graph.subgraph(steps), steps)
        return outcome if outcome and outcome.status != "passed" else None

    def alone(self, steps: Sequence[GraphOp]) -> Alone:
        """Of steps with one key. After enough that are right, the rest wait for their context."""
        faults, right, dependent, compared = list[Fault](), 0, list[int](), 0
        for step in steps:
            if compared > _ENOUGH_BYTES and not faults and not dependent:
                break
            if faults and _is_for_any_values(outcome := faults[-1].outcome):
                found: Outcome | None = outcome
            else:
                found = self.attempt(self.graph.subgraph([step]), [step])
            if found is None or found.status == "passed":
                right += bool(found)
                compared += self.graph.bytes_of(step.makes)
            elif self._fails_only_alone(step, found):
                dependent.append(step.number)
            else:
                faults.append(Fault([step], _light(found)))
        return Alone(faults, right, dependent)

    def _fails_only_alone(self, step: GraphOp, failure: Outcome) -> bool:
        """The steps before it may tell the compiler a size, or that a `?` is 1 and broadcasts."""
        if failure.stage not in ("", "run"):
            run = self.graph.with_sizes([step])
            return len(run) > 1 and not self.failure(run)
        run, subgraph = self.graph.with_makers(step), self.graph.subgraph([step])
        if not failure.stage or len(run) == 1 or not subgraph or "?" not in subgraph.types:
            return False
        return getattr(self.attempt(self.graph.subgraph(run), run), "status", "") == "passed"

    def whole(self) -> Outcome | None:
        """A model that draws random numbers is run, and then compared on the reference's draws."""
        subgraph, steady = self.graph.whole, [s for s in self.graph.ops if s.role != "random"]
        if subgraph and len(steady) < len(self.graph.ops) and not self._repeats(subgraph):
            self.oracle(
                subgraph := subgraph._replace(key="only run"), []
            ).tested.reference = unknown
            outcome = self.attempt(subgraph, [])
            outcome = outcome or self.attempt(self.graph.subgraph(steady) if steady else None, [])
        else:
            outcome = self.attempt(subgraph, [])
        return outcome and _light(outcome)

    def _repeats(self, subgraph: Subgraph) -> bool:
        first, second = (self.oracle(subgraph, []).expect(subgraph.inputs or ()) for _ in range(2))
        return not first.difference(second.results, "equal")

    def importing(self) -> Outcome | None:
        """The failure of the whole to import, if it does fail."""
        if not (subgraph := self.graph.whole):
            return None
        oracle, config = (
            self.oracle(subgraph, []),
            self.options.config._replace(dynamic=subgraph.dynamic),
        )
        source, inputs = oracle.tested.source((), False)[0], subgraph.inputs or ()
        try:
            lowering = Lowering(config.target, config.compiler, oracle.timeout)
            lowering.load(source, inputs, subgraph.dynamic)
        except WorkbenchError as error:
            return _light(oracle.of_crash(config, inputs, error))
        return None

    def together(self, steps: list[GraphOp], faulty: set[int]) -> list[Fault]:
        """Each run that fails is cut down, and then its last step is left out."""
        faults: list[Fault] = []
        for _ in range(_MOST_IN_A_WINDOW):
            faulty = faulty | {fault.steps[-1].number for fault in faults}
            steps = [step for step in steps if step.number not in faulty]
            if not steps or not (outcome := self.failure(self.graph.with_sizes(steps, faulty))):
                break
            faults += self._with_its_like(self._cut_down(steps, outcome, faulty), steps)
        return faults

    def _cut_down(self, run: list[GraphOp], outcome: Outcome, faulty: set[int]) -> Fault:
        def fails(part: list[GraphOp]) -> bool:
            """And if so, it is the run from now on."""
            nonlocal run, outcome
            found = self.failure(self.graph.with_sizes(part, faulty))
            if not found or (found.verdict, found.layer) != (outcome.verdict, outcome.layer):
                return False
            run, outcome = part, found
            return True

        while len(run) > _MOST_THINNED:  # most faults are local, and a long run compiles slowly
            half = len(run) // 2
            if not any(fails(run[start : start + half + 1]) for start in (0, half, half // 2)):
                break
        longer = run
        bisect.bisect_left(range(1, len(longer)), True, key=lambda end: fails(longer[:end]))
        if len(needed := self.graph.leading_to_last(run)) < len(run):
            fails(needed)
        longer = run
        bisect.bisect_left(range(1, len(longer)), True, key=lambda count: fails(longer[-count:]))
        for step in run[:-1] if len(run) <= _MOST_THINNED else ():
            fails([other for other in run if other is not step])
        run = self.graph.with_sizes(run, faulty)
        return Fault(run, _light(outcome), self._is_rounding(run, outcome))

    def _is_rounding(self, run: Sequence[GraphOp], failure: Outcome) -> bool:
        """A step such as `floor` makes much of an error in the last place, and is not wrong."""
        whole, values = self.graph.subgraph(run), ChainMap({}, self.graph.values)
        if failure.symptom != "values" or len(run) < 2 or not whole:
            return False
        for step in run:
            subgraph = self.graph.subgraph([step], values)
            outcome = self.attempt(subgraph, [step])
            if not (subgraph and outcome and outcome.status == "passed"):
                return False
            programs = self.oracle(subgraph, [step]).programs
            results = programs.run(programs.build(outcome.config, outcome.inputs), outcome.inputs)
            values.update(zip(subgraph.outputs, tensors.as_tensors(results), strict=True))
        one_by_one = [values[name] for name in whole.outputs]
        return not difference(failure.results[0], one_by_one, (), Tolerance())

    def _with_its_like(self, fault: Fault, steps: list[GraphOp]) -> Iterator[Fault]:
        """A model repeats its layers, and so its faults."""
        yield fault
        subgraph, last = self.graph.subgraph(fault.steps), fault.steps[-1]
        for other in (step for step in steps if step.op == last.op and step.number > last.number):
            run = [self.graph.steps[s.number + other.number - last.number] for s in fault.steps]
            is_like = [step.op for step in run] == [step.op for step in fault.steps]
            twin = self.graph.subgraph(run) if is_like else None
            if subgraph and twin and twin.key == subgraph.key and (found := self.failure(run)):
                yield Fault(run, _light(found), self._is_rounding(run, found))

    def smallest(self, fault: Fault) -> Outcome:
        """With its inputs and results, if the fault depends on them."""
        subgraph = self.graph.subgraph(fault.steps) if fault.steps else None
        if not (subgraph and (failure := self.attempt(subgraph, fault.steps))):
            return fault.outcome
        return self.graph.smallest(self.oracle(subgraph, fault.steps), failure)


def _is_for_any_values(failure: Outcome) -> bool:
    return failure.stage not in ("", "run") or failure.verdict == "timed out"


def _light(outcome: Outcome) -> Outcome:
    return dataclasses.replace(outcome, inputs=(), results=())
