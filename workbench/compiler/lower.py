"""Taking a source through the worker's jobs, load, decompose and lower, and tracing for them."""

import contextlib
import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from workbench import audited, registry
from workbench.common.records import Draft, Lowered, Plan
from workbench.compiler import failures
from workbench.compiler.choosing import Choices
from workbench.compiler.load import reading
from workbench.compiler.load_torch import is_torch, traced_source
from workbench.compiler.weights import Weights
from workbench.errors import WorkbenchError
from workbench.process import jobs
from workbench.targets import TARGETS, TORCH
from workbench.tracing import rules

Functions = Mapping[Any, registry.Function]  # each op's first candidate


class Module(NamedTuple):
    """One module of a source: its code at each stage, and what two of the jobs made of it."""

    stages: dict[str, bytes]
    decomposed: Draft
    lowered: Lowered


class Lowering:
    """With `table` None nothing of ours applies, repairs included: upstream as it is."""

    def __init__(
        self, target: str, table: Functions | None, timeout: float | None, repairs: bool = True
    ) -> None:
        self.table, self.timeout = dict(table or {}), timeout
        expand = functools.partial(self.job, "onnx.bodies.expanded", stage="decompose")
        self.choices = choices = Choices(self.table, TARGETS[target], expand)
        candidates = {name: choices.table[choices.ops[name]] for name in sorted(choices.ops)}
        self.plan = Plan(
            TARGETS[target],
            ops=tuple(candidates),
            repairs=repairs and table is not None,
            upstream_only=table is None,
            partial=tuple(name for name, found in candidates.items() if all(d.only for d in found)),
            old_opsets=tuple((n, d.opsets) for n in candidates for d in candidates[n] if d.opsets),
            audited=audited.PASSED,
        )
        self.kept: Collection = () if table is None else choices.table  # whole, in a trace
        self.weights: Weights = {}
        # How far the latest module came, for a bug report and for the explorer.
        self.pasted = ""
        self.stages: dict[str, bytes] = {}
        self._decomposed: Draft | None = None

    def modules(self, source: Any, examples: Sequence, dynamic: Any) -> list[Module]:
        return [self.module(draft) for draft in self.load(source, examples, dynamic)]

    def module(self, imported: Draft) -> Module:
        self._decomposed = decomposed = self.decompose(imported)
        lowered = self._tracing_for("lower.lower", decomposed)
        self.stages |= {TORCH.name: lowered.torch, self.plan.target.name: lowered.code}
        return Module(self.stages, decomposed, lowered)

    def stages_so_far(self) -> dict[str, bytes]:
        """One job makes the last two, so where it failed the first is made alone."""
        if self._decomposed and self.plan.target.name not in self.stages:
            with contextlib.suppress(WorkbenchError):
                table = None if self.plan.upstream_only else self.table
                in_torch = Lowering(TORCH.name, table, self.timeout, self.plan.repairs)
                self.stages[TORCH.name] = in_torch.module(self._decomposed).lowered.code
        return self.stages

    def options(self) -> list[str]:
        """Those of `workbench emit` that lower in this way."""
        if self.plan.upstream_only:
            return ["--no-decompose"]
        return [] if self.plan.repairs else ["--no-repairs"]

    def load(self, source: Any, examples: Sequence = (), dynamic: Any = False) -> list[Draft]:
        require_traced(source, dynamic)
        if is_torch(source):
            broadcasts = not (self.plan.upstream_only or self.plan.target.is_static)
            with rules.noting_inlined(self.choices.inlined):
                code, self.weights = traced_source(source, examples, dynamic, self.kept, broadcasts)
            return self.job("load.read_traced", code, self.plan, stage="load")
        job, contents, name, self.weights = reading(source)
        self.pasted = contents if isinstance(contents, str) else ""
        return self.job(job, contents, name, tuple(self.weights), self.plan, stage="load")

    def prepare_report(self, draft: Draft) -> None:
        """Go as far as a bug report needs."""
        self.decompose(draft)

    def decompose(self, draft: Draft) -> Draft:
        self.stages = {"imported": draft.code}
        if draft.wanted or draft.has_onnx:
            draft = self._tracing_for("decompose.decompose", draft, "decompose")
        self.stages["decomposed"] = draft.code
        return draft

    def _tracing_for(self, job: str, draft: Draft, stage: str = "torch") -> Any:
        """Give a job its draft again for as long as it wants traces."""
        while True:
            for chain in draft.wanted:
                self.choices.settle(chain)
            traces = self.choices.traces
            draft = self.job(job, draft._replace(wanted=()), self.plan, traces, stage=stage)
            if not (isinstance(draft, Draft) and draft.wanted):
                return draft

    def job(self, name: str, *args: Any, stage: str) -> Any:
        explain = functools.partial(failures.explained, timeout=self.timeout)
        return jobs.call_cached(name, *args, stage=stage, timeout=self.timeout, explain=explain)


def require_traced(source: Any, dynamic: Any) -> None:
    if dynamic and not callable(source):
        raise WorkbenchError(
            "dynamic= applies to a torch callable or module. An exported program, an ONNX "
            "model and MLIR declare their own shapes: make the dimension dynamic there"
        )
