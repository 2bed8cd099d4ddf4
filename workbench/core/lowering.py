"""Taking a source through the worker's jobs, load, decompose and lower, and tracing for them."""

import contextlib
import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from workbench.core import audited, failures, registry
from workbench.core.choosing import Choices
from workbench.core.tracing import rules
from workbench.core.tracing.source import is_torch, traced_source
from workbench.errors import WorkbenchError
from workbench.support.common.records import Compiler, Lowered, ModuleState, Plan
from workbench.support.common.targets import TARGETS, TORCH
from workbench.support.process import jobs
from workbench.support.sources.load import reading
from workbench.support.sources.weights import Weights

Functions = Mapping[Any, registry.Function]  # each op's first candidate


class Module(NamedTuple):
    """One module of a source: its code at each stage, and what two of the jobs made of it."""

    stages: dict[str, bytes]
    decomposed: ModuleState
    lowered: Lowered


class Lowering:
    """Of one source. `table` takes the place of the registry's first candidates."""

    def __init__(
        self, target: str, compiler: Compiler, timeout: float | None, table: Functions | None = None
    ) -> None:
        table = registry.functions_for(target) if table is None else table
        self.table, self.timeout = dict(table) if compiler.is_ours else {}, timeout
        expand = functools.partial(self.job, "onnx.bodies.expanded", stage="decompose")
        self.choices = choices = Choices(self.table, TARGETS[target], expand, compiler.keep)
        candidates = {name: choices.table[choices.ops[name]] for name in sorted(choices.ops)}
        self.plan = Plan(
            TARGETS[target],
            compiler,
            ops=tuple(candidates),
            partial=tuple(name for name, found in candidates.items() if all(d.only for d in found)),
            old_opsets=tuple((n, d.opsets) for n in candidates for d in candidates[n] if d.opsets),
            audited=audited.PASSED,
        )
        self.kept: Collection = choices.table if compiler.is_ours else ()  # whole, in a trace
        self.weights: Weights = {}
        self.state: list = []  # the values that the buffers had, which it updates
        self.layout: Collection[str] = ()  # the parts of its arguments' that it relies on
        # How far the latest module came, for a bug report and for the explorer.
        self.pasted = ""
        self.stages: dict[str, bytes] = {}
        self._decomposed: ModuleState | None = None

    def modules(self, source: Any, examples: Sequence, dynamic: Any) -> list[Module]:
        return [self.module(state) for state in self.load(source, examples, dynamic)]

    def module(self, imported: ModuleState) -> Module:
        self._decomposed = decomposed = self.decompose(imported)
        lowered = self._tracing_for("lower.lower", decomposed)
        self.stages |= {TORCH.name: lowered.torch, self.plan.target.name: lowered.code}
        return Module(self.stages, decomposed, lowered)

    def stages_so_far(self) -> dict[str, bytes]:
        """One job makes the last two, so where it failed the first is made alone."""
        if self._decomposed and self.plan.target.name not in self.stages:
            with contextlib.suppress(WorkbenchError):
                in_torch = Lowering(TORCH.name, self.plan.compiler, self.timeout, self.table)
                self.stages[TORCH.name] = in_torch.module(self._decomposed).lowered.code
        return self.stages

    def load(self, source: Any, examples: Sequence = (), dynamic: Any = False) -> list[ModuleState]:
        require_traced(source, dynamic)
        if is_torch(source):
            broadcasts = self.plan.compiler.is_ours and not self.plan.target.is_static
            with rules.noting_inlined(self.choices.inlined):
                traced = traced_source(source, examples, dynamic, self.kept, broadcasts)
            code, self.weights, self.state, self.layout = traced
            return self.job("load.read_traced", code, self.plan, stage="load")
        job, contents, name, self.weights = reading(source)
        self.pasted = contents if isinstance(contents, str) else ""
        return self.job(job, contents, name, tuple(self.weights), self.plan, stage="load")

    def prepare_report(self, state: ModuleState) -> None:
        """Go as far as a bug report needs."""
        self.decompose(state)

    def decompose(self, state: ModuleState) -> ModuleState:
        self.stages = {"imported": state.code}
        if state.wanted or state.has_onnx:
            state = self._tracing_for("decompose.decompose", state, "decompose")
        self.stages["decomposed"] = state.code
        return state

    def _tracing_for(self, job: str, state: ModuleState, stage: str = "torch") -> Any:
        """Give a job its module's state again for as long as it wants traces."""
        while True:
            for chain in state.wanted:
                self.choices.settle(chain)
            traces = self.choices.traces
            state = self.job(job, state._replace(wanted=()), self.plan, traces, stage=stage)
            if not (isinstance(state, ModuleState) and state.wanted):
                return state

    def job(self, name: str, *args: Any, stage: str) -> Any:
        explain = functools.partial(
            failures.explained, target=self.plan.target, timeout=self.timeout
        )
        return jobs.call_cached(name, *args, stage=stage, timeout=self.timeout, explain=explain)


def require_traced(source: Any, dynamic: Any) -> None:
    if dynamic and not callable(source):
        raise WorkbenchError(
            "dynamic= applies to a torch callable or module. An exported program, an ONNX "
            "model and MLIR declare their own shapes: make the dimension dynamic there"
        )
