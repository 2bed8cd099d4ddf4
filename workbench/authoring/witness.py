"""Runs in the kernel of a notebook that is being shipped, and sees what its checks were of."""

from pathlib import Path
from typing import Any, NamedTuple

import torch

from workbench import registry, schemas
from workbench.authoring.notebooks import EXPORT, bound_names
from workbench.checking import check
from workbench.checking.judging.compare import Tolerance
from workbench.checking.judging.judge import Judge
from workbench.checking.judging.outcome import OURS, PROTOTYPE, Outcome, Route
from workbench.checking.report import Report
from workbench.compiler.as_code import reached
from workbench.errors import notebook_shell
from workbench.tensors import as_tensors, pickled

_REPEATED_EAGERLY, _REPEATED_COMPILED = 100, 3
_PLAIN = (int, float, str)  # equal ones are as good as the same one


class Run(NamedTuple):
    """Of a model that holds an exported op. Its reference cannot leave the kernel, but this can."""

    ir: str
    route: Route
    inputs: tuple
    results: list[torch.Tensor]


class Testimony(NamedTuple):
    """About one exported op."""

    op: str
    objection: str  # why it must not ship, if it must not
    unchecked: list[str | None]  # a key of `Entry.functions` for each function that no check ran
    passed: list[Outcome]  # some of the last check, to be repeated on the module alone
    tolerance: Tolerance
    runs: list[Run]


class _Check(NamedTuple):
    judge: Judge
    report: Report
    is_direct: bool  # of the op, and not of a model that holds it
    functions: dict[str, registry.Function]  # by target
    names: dict[str, Any]  # what those functions read, as it was then
    runs: list[Run]


class Witness:
    def __init__(self) -> None:
        self.shell = notebook_shell()
        self.registered = _registered()
        self.functions: dict[Any, dict[str | None, registry.Function]] = {}  # exported, by op
        self.names: dict[str, Any] = {}  # as the exported cells left them
        self.checks: dict[Any, list[_Check]] = {}
        self.shell.events.register("post_run_cell", self._after_cell)
        check.observers.append(self._after_check)

    def _after_cell(self, result: Any) -> None:
        before, self.registered = self.registered, _registered()
        if EXPORT.match(source := result.info.raw_cell):
            self.names |= {name: self.shell.user_ns.get(name) for name in bound_names(source)}
            for (op, key), function in self.registered.items():
                if function is not before.get((op, key)):
                    self.functions.setdefault(op, {})[key] = function

    def _after_check(self, judge: Judge, report: Report) -> None:
        subject = judge.subject
        if subject.by != OURS:  # it says nothing of the exported functions
            return
        applied = {name for outcome in report.outcomes for name in outcome.applied}
        for op in {op for table in subject.tables.values() for op in table}:
            is_direct = subject.is_op and op == subject.entry.op
            if is_direct or schemas.op_name(op) in applied:
                functions = {t: table[op] for t, table in subject.tables.items() if op in table}
                names = {k: v for f in functions.values() for k, v in reached(f).items()}
                runs = [] if is_direct or op not in self.functions else _runs(judge, report, op)
                seen = _Check(judge, report, is_direct, functions, names, runs)
                self.checks.setdefault(op, []).append(seen)

    def testify(self, path: str) -> None:
        Path(path).write_bytes(pickled(list(map(self._testimony, self.functions))))

    def _testimony(self, op: Any) -> Testimony:
        name, checks = schemas.op_name(op), self.checks.get(op, [])
        checks = [seen for seen in checks if seen.is_direct] or checks
        exported = {function: key for key, function in self.functions[op].items()}
        latest = {function: seen for seen in checks for function in seen.functions.values()}
        deciding = [
            *checks[-1:],
            *(latest[function] for function in exported if function in latest),
        ]
        objections = [words for seen in deciding if (words := self._objection(op, seen))]
        proven = [
            seen.functions[outcome.target]
            for seen in checks
            if not self._objection(op, seen)
            for outcome in _evidence(seen.report, op)
        ]
        unchecked = [key for function, key in exported.items() if function not in proven]
        found = Testimony(name, next(iter(objections), ""), unchecked, [], Tolerance(), [])
        if not checks:
            return found
        last = checks[-1]
        passed = [o for o in last.report.passed if o.has_values and last.is_direct]
        eager = [o for o in passed if o.target == PROTOTYPE][:_REPEATED_EAGERLY]
        compiled = [o for o in passed if o.target != PROTOTYPE][:_REPEATED_COMPILED]
        return found._replace(
            passed=eager + compiled, tolerance=last.judge.tolerance, runs=last.runs
        )

    def _objection(self, op: Any, seen: _Check) -> str:
        start = f"the last check of {schemas.op_name(op)}"
        if not seen.report.ok:
            return f"{start} was not ok: mend what it shows\n{seen.report}"
        remedy = "make the change in the exported cells, and check after them"
        exported = self.functions[op]
        for function in seen.functions.values():
            # Where the notebook adds only variants, another module serves the other targets.
            is_foreign = None not in exported and function.__module__ != "__main__"
            if function not in exported.values() and not is_foreign:
                name = getattr(function, "__name__", "function")
                return f"{start} was of a `{name}` other than the exported one: {remedy}"
        for name, value in seen.names.items():
            wanted = self.names.get(name, value)
            if wanted is not value and not (type(value) in _PLAIN and repr(wanted) == repr(value)):
                return f"{start} ran with a `{name}` other than the exported one: {remedy}"
        return ""


def _evidence(report: Report, op: Any) -> list[Outcome]:
    return [o for o in report.passed if o.has_values and schemas.op_name(op) in o.applied]


def _runs(judge: Judge, report: Report, op: Any) -> list[Run]:
    runs = []
    for outcome in _evidence(report, op)[:1]:
        program = judge.programs.emit(route := outcome.route, outcome.inputs)
        inputs = judge.programs.arguments(outcome.inputs)
        results = as_tensors(program.compile(route.runner)(*inputs))
        runs.append(Run(program.stages["imported"], route, inputs, results))
    return runs


def _registered() -> dict[tuple, registry.Function]:
    return {(e.op, key): f for e in registry.entries() for key, f in e.functions.items()}
