"""`wb.check`: the reference, the prototype and the compiled code, side by side."""

import functools
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch

from workbench import registry, tensors
from workbench.checking import references, subjects
from workbench.checking.compare import Rule, as_tensors, brief, difference
from workbench.checking.report import PROTOTYPE, REJECTED, Outcome, Report, Status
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
    if found and reference:
        raise WorkbenchError("an op's reference is the op itself: leave out reference=")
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
            attempt = functools.partial(references.call, prototype, self.inputs)
            yield self._outcome(PROTOTYPE, name, *self._verdict(PROTOTYPE, attempt))
        for target in self.subject.tables:
            both = dynamic is None and self.subject.is_op and target not in registry.STATIC_TARGETS
            for shapes in (False, True) if both else (dynamic,):
                how = f"{'dynamic' if shapes else 'static'}, {runner}"
                build = functools.partial(self._compile, target, shapes, runner, timeout)
                yield self._outcome(
                    target, how, *self._compiled_verdict(target, build, shapes is True)
                )

    def _compile(self, target: str, dynamic: Any, runner: str, timeout: float | None) -> Callable:
        table, source = self.subject.tables[target], self.subject.source
        run = emit_with(table, source, self.inputs, target, dynamic, timeout).compile(runner)
        if not callable(source):
            return run
        return lambda *inputs: run(*filter(tensors.is_array, tensors.leaves(inputs)))

    def _compiled_verdict(self, target: str, build: Callable, dynamic: bool) -> tuple[Status, str]:
        """A dynamic program is also run at other sizes, where it must be right or raise."""
        build = functools.cache(build)
        verdict = self._verdict(target, lambda: build()(*self.inputs))
        if not dynamic or verdict != ("passed", ""):
            return verdict
        try:
            grown = _Trial(self.subject, tensors.map_leaves(_grown, self.inputs), self.required)
        except WorkbenchError:  # the reference takes no other size
            return verdict
        status, detail = grown._verdict(target, lambda: build()(*grown.inputs), may_raise=True)
        if status != "failed" or grown.rejection:
            return verdict
        return status, f"at another size, {brief(grown.inputs)}: {detail}"

    def _outcome(self, target: str, how: str, status: Status, detail: str) -> Outcome:
        has_values = any(result.numel() for result in self.expected)
        return Outcome(brief(self.inputs), target, how, status, detail, self.inputs, has_values)

    def _verdict(
        self, target: str, attempt: Callable[[], Any], may_raise: bool = False
    ) -> tuple[Status, str]:
        try:
            with warnings.catch_warnings(record=True) as warned:
                warnings.simplefilter("always", SubnormalWarning)
                actual = as_tensors(attempt())
        except Refusal as error:
            return "refused", str(error)
        except Exception as error:
            raised_well = target == PROTOTYPE or isinstance(error, InvalidArgument)
            if raised_well and (self.rejection or may_raise):
                return "passed", REJECTED
            if isinstance(error, NotImplementedError):
                return "refused", first_line(error)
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


def _grown(value: Any) -> Any:
    """A tensor with one more of each size that `dynamic=True` frees. Indices stay in range."""
    if not tensors.is_array(value):
        return value
    tensor = tensors.to_torch(value)
    for dim in (dim for dim, size in enumerate(value.shape) if size >= 2):
        tensor = torch.cat([tensor, tensor.narrow(dim, 0, 1)], dim)
    return tensor
