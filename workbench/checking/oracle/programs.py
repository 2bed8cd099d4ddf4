"""The programs of what is under test: emitted for a case and a configuration, compiled, and run."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from workbench.checking.oracle.outcome import PROTOTYPE, Configuration
from workbench.checking.oracle.under_test import UnderTest
from workbench.core.executable import CompiledFunction
from workbench.core.external import ExternalLowering, lowering_for
from workbench.core.lowering import Lowering
from workbench.core.program import Program
from workbench.core.repeating import Emission
from workbench.core.tracing.state import InEagerMode
from workbench.errors import Refusal, TimedOut, WorkbenchError
from workbench.support import tensors
from workbench.support.bug_report import BugReport
from workbench.support.common.records import ELIDED, OWN
from workbench.support.common.signature import Signature, ValueType
from workbench.support.process import jobs
from workbench.support.sources.load import is_model
from workbench.support.tensors import tensors_in

_NOT_APPLIED = (
    "the decomposition was not applied, so nothing was proven: on these arguments the op becomes "
    "another one when it is imported, is folded away, or is declined"
)


class Programs:
    def __init__(self, tested: UnderTest, timeout: float | None) -> None:
        self.tested, self.timeout = tested, timeout
        self._latest: tuple[tuple, CompiledFunction] | None = None
        self._fixed: dict[Configuration, tuple] = {}
        self.lowering: Lowering | None = None  # of the latest build, whether or not it succeeded
        self.applied: frozenset[str] = frozenset()  # the ops that were decomposed in it

    @property
    def borrowed(self) -> tuple[str, ...]:
        return self.lowering.choices.borrowed if self.lowering else ()

    def build(self, config: Configuration, inputs: tuple) -> CompiledFunction:
        """The latest is kept, since it is mostly asked for again with other values."""
        if self._fixed_source and not config.dynamic:
            return self._build_once(config)
        key = config, tensors.map_leaves(_as_traced, inputs)
        if not self._latest or self._latest[0] != key:
            self._latest = None
            self._latest = key, self._built(config, inputs)
        return self._latest[1]

    def _build_once(self, config: Configuration) -> CompiledFunction:
        """A model may take minutes to compile, or to fail to."""
        if config not in self._fixed:
            try:
                found: Any = self._built(config, ())
            except WorkbenchError as error:
                found = error
            self._fixed[config] = found, self.lowering, self.applied
        found, self.lowering, self.applied = self._fixed[config]
        if isinstance(found, WorkbenchError):
            raise found
        return found

    def _built(self, config: Configuration, inputs: tuple) -> CompiledFunction:
        self.lowering = lowering = self._lowering(config)
        source, dynamic = self.tested.source(inputs, config.dynamic)
        try:
            program = Program(lowering, source, inputs, dynamic)
        except WorkbenchError:
            self.applied = frozenset(lowering.choices.tried)
            raise
        self.applied = frozenset(lowering.choices.applied)
        if self.tested.has_general:
            self.applied |= lowering.choices.general & {self.tested.name}
        has_own = self.tested.is_op and self.tested.entry.op in lowering.table
        if has_own and not (self.tested.name in self.applied or self.tested.takes_any_candidate):
            raise Refusal(_NOT_APPLIED, stage="decompose")
        return program.compile(config.runner)

    def emit(self, config: Configuration, inputs: tuple, instead: Any = None) -> Program:
        """`instead` is a function or a model to emit in the place of the source under test."""
        source, dynamic = self.tested.source(inputs, config.dynamic)
        if instead:
            source, dynamic = instead, callable(instead) and config.dynamic
        return Program(self._lowering(config), source, inputs, dynamic)

    def _lowering(self, config: Configuration) -> Lowering:
        table = self.tested.tables[config.target]
        return lowering_for(config.target, config.compiler, self.timeout, table)

    def target_written(self, cases: list[tuple]) -> str | None:
        """The one to which the user's command lowers by itself, if it does."""
        if not (compiler := self.tested.compiler).opt or compiler.opt.is_build:
            return None
        for inputs in cases:
            lowering = ExternalLowering(None, compiler, self.timeout)
            try:
                lowering.decompose(lowering.load(self.tested.source(inputs, False)[0], inputs)[0])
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
        printed = functools.partial(jobs.call_cached, "ir.printing.to_text", stage="printing")
        return {stage: functools.partial(printed, code, ELIDED) for stage, code in codes.items()}

    def repro(
        self, config: Configuration, inputs: tuple, traced_on: tuple, bounds: dict
    ) -> BugReport:
        """With the decompositions in the IR or, if they are what fails, beside it."""
        is_eager = config.target == PROTOTYPE
        target = self.tested.target_of(config.runner) if is_eager else config.target
        source, dynamic = self.tested.source(traced_on, config.dynamic)
        lowering = self._lowering(config._replace(target=target))
        emission = Emission(lowering, source, traced_on, dynamic, not self.tested.is_op)
        if self.tested.is_op:
            lowering.choices.tried.add(self.tested.name)
        with contextlib.suppress(WorkbenchError):
            lowering.prepare_report(lowering.load(source, traced_on, dynamic)[0])
        if not is_eager:
            return emission.repro(config.runner, self.arguments(inputs), decomposed=True)
        if self.tested.is_op:
            return emission.in_eager_mode(self.tested.entry.op, None, bounds)
        is_own = isinstance(self.tested.reference, InEagerMode)
        reference = None if is_own else self.tested.reference
        return emission.in_eager_mode(None, reference, bounds)

    @property
    def _fixed_source(self) -> Any:
        """The source, if it declares its own types and is not traced anew for each case."""
        source = None if self.tested.is_op else self.tested.source((), False)[0]
        return None if callable(source) else source

    @functools.cached_property
    def declared(self) -> tuple[ValueType, ...]:
        if self._fixed_source:
            with contextlib.suppress(WorkbenchError, ValueError):  # the attempts tell of it
                (state,) = Lowering("torch", OWN, self.timeout, {}).load(self._fixed_source)
                ((name, types),) = state.functions.items()
                return () if any(state.containers.inputs) else Signature.parse(name, *types).inputs
        return ()


def _as_traced(value: Any) -> Any:
    """What a program depends on. As numbers, 1, 1.0 and True would be the same."""
    if is_model(value):
        return value.SerializeToString()
    return tensors.type_of(value) if tensors.is_array(value) else repr(value)


def fits(inputs: tuple, declared: tuple[ValueType, ...]) -> bool:
    pairs = zip(tensors_in(inputs), (t for t in declared if not t.scalar), strict=False)
    return all((given := tensors.type_of(x)) and given.agrees_with(wanted) for x, wanted in pairs)
