"""The search of a graph: each op alone, then the whole, and then its ops in their context."""

import contextlib
import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from workbench.checking.oracle.outcome import Outcome
from workbench.errors import Crash, TimedOut
from workbench.support.process import jobs
from workbench.support.process.pool import Pool
from workbench.tools.triage import findings
from workbench.tools.triage.findings import Finding
from workbench.tools.triage.graph import Graph, GraphOp
from workbench.tools.triage.tester import Fault, Options, Tester

WINDOW, _OVERLAP = 200, 16  # ops that are compiled together, so that time grows as the model does


class Reduction:
    def __init__(self, graph: Graph, options: Options) -> None:
        self.graph, self.options = graph, options
        self.pool = Pool(Tester(graph, options), options.jobs)
        self.faults: list[Fault] = []
        self.inner: list[
            tuple[GraphOp, Reduction]
        ] = []  # of the bodies of each loop or branch that failed
        self.notes, self.counts = list(graph.notes), Counter(ops=len(graph.ops))
        self.is_proven = False  # the whole was compiled and run, and is correct
        self._dependent: set[int] = set()  # a run that began at one of these would fail
        self._smallest: dict[int, Outcome] = {}  # by the id of a fault

    def run(self) -> "Reduction":
        with contextlib.closing(self.pool):
            self._alone()
            whole = self._whole()
            if not self.is_proven and (whole or self.faults or not self.graph.whole):
                self._in_context(whole)
            self._shrink()
        for fault in [f for f in self.faults if len(f.steps) == 1]:
            self._inside(fault)
        return self

    def _map(self, function: Callable, tasks: list, label: str, blamed: Callable) -> Iterator:
        """Where a fork dies, the steps that `blamed` gives for its task are at fault."""
        limit = 10 * jobs.time_limit(self.options.timeout)  # in case tracing hangs
        for number, result in self.pool.as_they_end(function, tasks, label, limit):
            if isinstance(result, Crash):
                verdict: Any = "timed out" if isinstance(result, TimedOut) else "crashed"
                outcome = Outcome("", self.options.config, "failed", str(result), verdict=verdict)
                outcome = dataclasses.replace(outcome, stage="torch")
                self.faults += [Fault(steps, outcome) for steps in blamed(*tasks[number]) or [[]]]
            yield None if isinstance(result, Crash) else result

    def _alone(self) -> None:
        alike = defaultdict(list)
        for step in self.graph.ops:
            if subgraph := self.graph.subgraph([step]):
                alike[subgraph.key].append(step)
            else:
                self.counts["untried"] += 1
        self.counts["distinct"] = len(alike)
        tasks = [(steps,) for steps in alike.values()]
        for found in self._map(Tester.alone, tasks, "distinct ops", lambda s: [[x] for x in s]):
            if found:
                self.faults += found.faults
                self.counts["right"] += found.right
                self._dependent.update(found.dependent)

    def _whole(self) -> Outcome | None:
        """Its failure, unless an op explains that.

        The compiler may know more of an op's sizes in the model, so that it fails only alone.
        """
        verdicts = {fault.outcome.verdict for fault in self.faults}
        if not self.graph.whole or verdicts & {"wrong", "timed out"}:
            return None
        faults = list(self.faults)
        if faults and len(self.graph.ops) > WINDOW and self._fails_in_its_place(faults):
            return None
        (whole,) = self._map(Tester.whole, [()], "the whole model", lambda: [])
        self.is_proven = getattr(whole, "status", "") == "passed"
        if faults and self.faults != faults:  # the attempt has died, and they explain that
            self.faults = faults
        elif not whole or whole.stage in ("", "run"):  # it compiles, so each of its ops does
            ran = [f for f in faults if f.outcome.stage in ("", "run") and not self.is_proven]
            self._dependent.update(f.steps[-1].number for f in faults if f not in ran)
            self.faults = [f for f in self.faults if f in ran or f not in faults]
        return None if self.faults and faults else whole

    def _fails_in_its_place(self, faults: list[Fault]) -> bool:
        """Whether the first does, behind the ops before it. The whole would take far longer."""
        end = self.graph.ops.index(min(fault.steps[-1] for fault in faults)) + 1
        run = self.graph.leading_to_last(self.graph.ops[max(end - WINDOW, 0) : end])
        (failure,) = self._map(Tester.failure, [(run,)], "the first fault", lambda _: [])
        self.faults = list(faults)
        return bool(failure)

    def _in_context(self, whole: Outcome | None) -> None:
        faulty = self._dependent | {step.number for fault in self.faults for step in fault.steps}
        faulty |= {step.number for step in self.graph.ops if step.role == "random"}
        steps = [step for step in self.graph.ops if step.number not in faulty]
        starts = range(0, max(len(steps) - _OVERLAP, 1), WINDOW - _OVERLAP)
        found = self._together([steps[start : start + WINDOW] for start in starts], faulty)
        if whole and not found and len(steps) > WINDOW and whole.verdict != "timed out":
            found = self._together([steps], faulty)
        self.faults += [fault for fault in found if not fault.is_rounding]
        if places := [fault.steps[-1].op for fault in found if fault.is_rounding]:
            self.notes.append(
                f"{', '.join(dict.fromkeys(places))}: correct on its own inputs, but it makes much "
                "of their rounding. To accept what that does to the whole, set rtol and atol"
            )
        if not whole and not any(f.outcome.stage == "load" for f in self.faults):
            (whole,) = self._map(Tester.importing, [()], "importing", lambda: [])
            named = whole.detail.split() if whole else ()  # it may fail at an op that is listed
            found = [fault for fault in self.faults if fault.steps and fault.steps[-1].op in named]
        if whole and not found:
            self.faults.append(Fault([], whole))

    def _together(self, windows: list[list[GraphOp]], faulty: set[int]) -> list[Fault]:
        tasks = [(steps, faulty) for steps in windows if len(steps) > 1]
        results = self._map(Tester.together, tasks, "runs of ops", lambda steps, _: [steps])
        found = {f.steps[-1].number: f for faults in results for f in faults or ()}
        return list(found.values())

    def _shrink(self) -> None:
        firsts = [group[0] for group in self._groups() if group[0].outcome.stage in ("", "run")]
        tasks = [(fault,) for fault in firsts if fault.outcome.verdict != "timed out"]
        limit = jobs.time_limit(self.options.timeout)
        for number, found in self.pool.as_they_end(Tester.smallest, tasks, "shrinking", limit):
            if isinstance(found, Outcome):
                self._smallest[id(tasks[number][0])] = found

    def _inside(self, fault: Fault) -> None:
        """What fails alike in the body of a loop or a branch is the fault, and not the loop."""
        (step,) = fault.steps
        for graph in self.graph.inside(step):
            self.inner.append((step, reduction := Reduction(graph, self.options)))
            kinds = {finding.kind for finding in reduction.run().findings()}
            self.notes += reduction.notes
            self.counts["untried"] += reduction.counts["untried"]
            if findings.kind_of(fault.outcome) in kinds and fault in self.faults:
                self.faults.remove(fault)

    def _groups(self) -> list[list[Fault]]:
        """By op and kind, the one with the least inputs first."""
        groups = defaultdict(list)
        for fault in sorted(self.faults, key=lambda f: (self._size(f.steps), f.steps[-1:])):
            groups[findings.kind_of(fault.outcome), *(s.op for s in fault.steps)].append(fault)
        return list(groups.values())

    def _size(self, steps: Sequence[GraphOp]) -> int:
        return self.graph.bytes_of(value for step in steps for value in step.reads)

    def findings(self) -> list[Finding]:
        found = [
            findings.of_faults(self.graph, group, self._smallest.get(id(group[0])))
            for group in self._groups()
        ]
        for step, reduction in self.inner:
            places = [self.graph.ops.index(step)]
            found += [dataclasses.replace(f, positions=places) for f in reduction.findings()]
        return found
