"""A subject's programs: emitted for a case and a way, compiled, and run."""

import contextlib
import functools
from typing import Any, NamedTuple

import torch

from workbench import tensors
from workbench.checking import vary
from workbench.checking.outcome import Way
from workbench.checking.subjects import Subject
from workbench.compiler.emit import emit_with, load_any
from workbench.compiler.lower import Lowering
from workbench.compiler.program import Program
from workbench.errors import WorkbenchError
from workbench.runtime import mlir, worker
from workbench.runtime.executable import CompiledFunction
from workbench.runtime.signature import ValueType


class Built(NamedTuple):
    program: Program
    run: CompiledFunction


class Programs:
    def __init__(self, subject: Subject, timeout: float | None) -> None:
        self.subject, self.timeout = subject, timeout
        self._latest: tuple[str, Built] | None = None

    def build(self, way: Way, inputs: tuple) -> Built:
        """The latest is kept, since it is mostly asked for again with other values."""
        types = tensors.map_leaves(
            lambda x: tensors.type_of(x) if torch.is_tensor(x) else x, inputs
        )
        key = repr((way, types))
        if not self._latest or self._latest[0] != key:
            program = self.emit(way, inputs)
            self._latest = key, Built(program, program.compile(way.runner))
        return self._latest[1]

    def emit(self, way: Way, inputs: tuple, instead: Any = None) -> Program:
        """`instead` is a function or a model to emit in the place of the subject's source."""
        source, dynamic = self.subject.source(inputs, way.dynamic)
        if instead:
            source, dynamic = instead, callable(instead) and way.dynamic
        table = self.subject.tables[way.target]
        return emit_with(table, source, inputs, way.target, dynamic, self.timeout, way.repairs)

    def run(self, built: Built, inputs: tuple) -> Any:
        """Python values among the inputs are part of a traced program, but MLIR takes them."""
        return built.run(*(inputs if self._fixed_source else vary.tensors_of(inputs)))

    def torch_ir(self, way: Way, inputs: tuple) -> str:
        """The IR with the decompositions in it or, if they are what fails, before them."""
        source, dynamic = self.subject.source(inputs, way.dynamic)
        lowering = Lowering(way.target, self.subject.tables[way.target], self.timeout)
        code = load_any(lowering, source, inputs, dynamic)[0].code
        with contextlib.suppress(WorkbenchError):
            code = lowering.decompose(code)
        return worker.call(mlir.to_text, code, {"large_resource_limit": 10_000}, step="printing")

    def could_take(self, inputs: tuple) -> bool:
        return fits(inputs, self._declared)

    @property
    def _fixed_source(self) -> Any:
        """The source, if it declares its own types and is not traced anew for each case."""
        source = None if self.subject.is_op else self.subject.source((), False)[0]
        return None if callable(source) else source

    @functools.cached_property
    def _declared(self) -> tuple[ValueType, ...]:
        if self._fixed_source:
            with contextlib.suppress(WorkbenchError, ValueError):  # the attempts tell of it
                (unit,) = load_any(
                    Lowering("torch", {}, self.timeout), self._fixed_source, (), False
                )
                (name,) = unit.results
                return worker.compute(mlir.signature, unit.code, name, step="load").inputs
        return ()


def fits(inputs: tuple, declared: tuple[ValueType, ...]) -> bool:
    pairs = zip(vary.tensors_of(inputs), (t for t in declared if not t.scalar), strict=False)
    return all((given := tensors.type_of(x)) and given.agrees_with(wanted) for x, wanted in pairs)
