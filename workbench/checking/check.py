"""`wb.check`: the reference, the prototype and the compiled code, side by side."""

import functools
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from workbench import registry, tensors
from workbench.checking import references, subjects
from workbench.checking.compare import Rule, as_tensors, brief, difference
from workbench.checking.report import PROTOTYPE, Outcome, Report, Status
from workbench.checking.subjects import Subject
from workbench.compiler.emit import emit_with
from workbench.errors import (
    InvalidArgument,
    NoLowering,
    Refusal,
    SubnormalWarning,
    WorkbenchError,
    first_line,
)
from workbench.runtime.executable import checked_runner


def check(
    subject: Any,
    *inputs: Any,
    targets: Iterable[str] | None = None,
    runner: str = "jit",
    dynamic: Any = None,
    cases: int = 12,
    seed: int = 0,
    reference: Callable | None = None,
    timeout: float | None = None,
) -> Report:
    """Compare by shape, dtype and value with eager torch, or with ONNX Runtime for a model.

    `subject` is a decomposition or its op, tried on `inputs` or else on the first `cases` of the
    op's own; or any source that `emit` takes, with its `inputs`. MLIR needs a `reference`.

    By default every target is tried with static shapes, and an op on linalg with `?` shapes too.
    """
    checked_runner(runner)
    if not isinstance(cases, int) or cases < 1:
        raise WorkbenchError(f"cases must be a whole number of 1 or more, not {cases!r}")
    required = [] if targets is None else registry.checked_targets(targets)
    tried = required or ["linalg", *registry.STATIC_TARGETS]
    found = subjects.of_op(subject, inputs, cases, seed, tried)
    found = found or subjects.of_source(subject, inputs, reference, tried, timeout)
    if missing := [target for target in required if target not in found.tables]:
        raise WorkbenchError(f"this decomposition is not registered for {', '.join(missing)}")
    outcomes = [
        outcome
        for case in found.cases
        for outcome in _Trial(found, tuple(case), required).outcomes(runner, dynamic, timeout)
    ]
    return Report(found.name, outcomes, required)


class _Trial:
    """One case. If the reference rejects it, the right result is an error."""

    def __init__(self, subject: Subject, inputs: tuple, required: Sequence[str]) -> None:
        self.subject, self.inputs, self.required = subject, inputs, required
        self.rejection = ""
        try:
            self.expected, self.rules = references.eager(subject.reference, inputs)
        except Exception as error:
            self.expected, self.rules, self.rejection = [], [], first_line(error)
            if not subject.has_own_cases:
                raise WorkbenchError(
                    f"the reference rejects these inputs, so there is nothing to compare with "
                    f"({self.rejection})"
                ) from error
        if subject.compare and not self.rules:
            self.rules = [Rule(subject.compare, range(len(self.expected)), inputs, {})]

    def outcomes(self, runner: str, dynamic: Any, timeout: float | None) -> Iterator[Outcome]:
        for name, prototype in self.subject.prototypes.items():
            yield self._judge(
                PROTOTYPE, name, functools.partial(references.call, prototype, self.inputs)
            )
        for target in self.subject.tables:
            both = dynamic is None and self.subject.is_op and target not in registry.STATIC_TARGETS
            for shapes in (False, True) if both else (dynamic,):
                how = f"{'dynamic' if shapes else 'static'}, {runner}"
                yield self._judge(
                    target, how, functools.partial(self._compiled, target, shapes, runner, timeout)
                )

    def _compiled(self, target: str, dynamic: Any, runner: str, timeout: float | None) -> Any:
        table, source = self.subject.tables[target], self.subject.source
        program = emit_with(table, source, self.inputs, target, dynamic, timeout)
        arrays = filter(tensors.is_array, tensors.leaves(self.inputs))
        return program.compile(runner)(*(arrays if callable(source) else self.inputs))

    def _judge(self, target: str, how: str, attempt: Callable[[], Any]) -> Outcome:
        status, detail = self._verdict(target, attempt)
        has_values = any(result.numel() for result in self.expected)
        return Outcome(brief(self.inputs), target, how, status, detail, self.inputs, has_values)

    def _verdict(self, target: str, attempt: Callable[[], Any]) -> tuple[Status, str]:
        try:
            with warnings.catch_warnings(record=True) as warned:
                warnings.simplefilter("always", SubnormalWarning)
                actual = as_tensors(attempt())
        except Refusal as error:
            return "refused", str(error)
        except Exception as error:
            if self.rejection and (target == PROTOTYPE or isinstance(error, InvalidArgument)):
                return "passed", ""
            optional = target in registry.STATIC_TARGETS and target not in self.required
            status: Status = "refused" if optional and isinstance(error, NoLowering) else "failed"
            return status, str(error) if isinstance(error, WorkbenchError) else first_line(error)
        if self.rejection:
            return "failed", f"gave a result where the reference raises {self.rejection}"
        detail = difference(actual, self.expected, self.rules)
        flushed = [str(w.message) for w in warned if w.category is SubnormalWarning]
        if detail and flushed:
            return "refused", f"{flushed[0]}\n{detail}"
        return "failed" if detail else "passed", detail
