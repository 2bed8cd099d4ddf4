"""A subject's programs: emitted for a case and a route, compiled, and run."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from workbench import registry, tensors
from workbench.checking.judging.outcome import PORT, PROTOTYPE, Route
from workbench.checking.judging.subjects import Subject
from workbench.common.records import ELIDED
from workbench.common.signature import Signature, ValueType
from workbench.compiler.bug_report import Attempt, Repro
from workbench.compiler.executable import CompiledFunction
from workbench.compiler.load import is_model
from workbench.compiler.lower import Lowering
from workbench.compiler.port import PortLowering
from workbench.compiler.program import Program
from workbench.errors import Refusal, TimedOut, WorkbenchError
from workbench.process import jobs
from workbench.tensors import tensors_in

_NOT_APPLIED = (
    "the decomposition was not applied, so nothing was proven: on these arguments the op becomes "
    "another one when it is imported, is folded away, or is declined"
)


class Programs:
    def __init__(self, subject: Subject, timeout: float | None) -> None:
        self.subject, self.timeout = subject, timeout
        self._latest: tuple[tuple, CompiledFunction] | None = None
        self._fixed: dict[Route, tuple] = {}
        self.lowering: Lowering | None = None  # of the latest build, whether or not it succeeded
        self.applied: frozenset[str] = frozenset()  # the ops that were decomposed in it

    @property
    def borrowed(self) -> tuple[str, ...]:
        return self.lowering.choices.borrowed if self.lowering else ()

    def build(self, route: Route, inputs: tuple) -> CompiledFunction:
        """The latest is kept, since it is mostly asked for again with other values."""
        if self._fixed_source and not route.dynamic:
            return self._build_once(route)
        key = route, tensors.map_leaves(_as_traced, inputs)
        if not self._latest or self._latest[0] != key:
            self._latest = None
            self._latest = key, self._built(route, inputs)
        return self._latest[1]

    def _build_once(self, route: Route) -> CompiledFunction:
        """A model may take minutes to compile, or to fail to."""
        if route not in self._fixed:
            try:
                found: Any = self._built(route, ())
            except WorkbenchError as error:
                found = error
            self._fixed[route] = found, self.lowering, self.applied
        found, self.lowering, self.applied = self._fixed[route]
        if isinstance(found, WorkbenchError):
            raise found
        return found

    def _built(self, route: Route, inputs: tuple) -> CompiledFunction:
        self.lowering = lowering = self._lowering(route)
        source, dynamic = self.subject.source(inputs, route.dynamic)
        try:
            program = Program(lowering, source, inputs, dynamic)
        except WorkbenchError:
            self.applied = frozenset(lowering.choices.tried)
            raise
        self.applied = frozenset(lowering.choices.applied)
        has_own = self.subject.is_op and self.subject.entry.op in lowering.table
        if has_own and not (self.subject.name in self.applied or self.subject.takes_any_candidate):
            raise Refusal(_NOT_APPLIED, stage="decompose")
        return program.compile(route.runner)

    def emit(self, route: Route, inputs: tuple, instead: Any = None) -> Program:
        """`instead` is a function or a model to emit in the place of the subject's source."""
        source, dynamic = self.subject.source(inputs, route.dynamic)
        if instead:
            source, dynamic = instead, callable(instead) and route.dynamic
        return Program(self._lowering(route), source, inputs, dynamic)

    def _lowering(self, route: Route) -> Lowering:
        subject = self.subject
        if route.by != PORT or not subject.port:
            table = subject.tables[route.target]
            if subject.port:  # the route is a prototype's
                table = registry.functions_for(route.target)
            return Lowering(route.target, table, self.timeout, route.repairs)
        lowering = PortLowering(route.target, subject.port, self.timeout, subject.tested)
        lowering.plan = lowering.plan._replace(repairs=route.repairs)
        return lowering

    def target_written(self, cases: list[tuple]) -> str | None:
        """The one to which the user's command lowers by itself, if it does."""
        if not (port := self.subject.port) or port.is_build:
            return None
        for inputs in cases:
            lowering = PortLowering(None, port, self.timeout, self.subject.tested)
            try:
                lowering.decompose(lowering.load(self.subject.source(inputs, False)[0], inputs)[0])
            except TimedOut:
                break
            except WorkbenchError:  # the attempts tell of it
                continue
            if lowering.written:
                return lowering.written
        return None

    def run(self, function: CompiledFunction, inputs: tuple) -> Any:
        return function(*self.arguments(inputs))

    def arguments(self, inputs: tuple) -> tuple:
        """Python values among the inputs are part of a traced program, but MLIR takes them."""
        return inputs if self._fixed_source else tuple(tensors_in(inputs))

    def stages(self) -> dict[str, Callable[[], str]]:
        """What prints each stage that the latest build reached."""
        codes = self.lowering.stages_so_far() if self.lowering else {}
        printed = functools.partial(jobs.call_cached, "ir.mlir.to_text", stage="printing")
        return {stage: functools.partial(printed, code, ELIDED) for stage, code in codes.items()}

    def repro(self, route: Route, inputs: tuple, traced_on: tuple, bounds: dict) -> Repro:
        """With the decompositions in the IR or, if they are what fails, beside it."""
        is_eager = route.target == PROTOTYPE
        target = self.subject.target_of(route.runner) if is_eager else route.target
        source, dynamic = self.subject.source(traced_on, route.dynamic)
        lowering = self._lowering(route._replace(target=target))
        attempt = Attempt(lowering, source, traced_on, dynamic, not self.subject.is_op)
        if self.subject.is_op:
            lowering.choices.tried.add(self.subject.name)
        with contextlib.suppress(WorkbenchError):
            lowering.prepare_report(lowering.load(source, traced_on, dynamic)[0])
        if not is_eager:
            return attempt.repro(route.runner, self.arguments(inputs), decomposed=True)
        if self.subject.is_op:
            return attempt.in_eager_mode(self.subject.entry.op, None, bounds)
        reference = self.subject.reference if self.subject.reference is not source else None
        return attempt.in_eager_mode(None, reference, bounds)

    @property
    def _fixed_source(self) -> Any:
        """The source, if it declares its own types and is not traced anew for each case."""
        source = None if self.subject.is_op else self.subject.source((), False)[0]
        return None if callable(source) else source

    @functools.cached_property
    def declared(self) -> tuple[ValueType, ...]:
        if self._fixed_source:
            with contextlib.suppress(WorkbenchError, ValueError):  # the attempts tell of it
                (draft,) = Lowering("torch", {}, self.timeout).load(self._fixed_source)
                ((name, types),) = draft.functions.items()
                return () if any(draft.containers.inputs) else Signature.parse(name, *types).inputs
        return ()


def _as_traced(value: Any) -> Any:
    """What a program depends on. As numbers, 1, 1.0 and True would be the same."""
    if is_model(value):
        return value.SerializeToString()
    return tensors.type_of(value) if tensors.is_array(value) else repr(value)


def fits(inputs: tuple, declared: tuple[ValueType, ...]) -> bool:
    pairs = zip(tensors_in(inputs), (t for t in declared if not t.scalar), strict=False)
    return all((given := tensors.type_of(x)) and given.agrees_with(wanted) for x, wanted in pairs)
