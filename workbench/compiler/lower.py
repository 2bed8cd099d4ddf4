"""Taking a source through the worker's jobs, load, decompose and lower, and tracing for them."""

import contextlib
import functools
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from workbench import registry, schemas
from workbench.common.records import CYCLE, Draft, Lowered, Plan, Site
from workbench.compiler import failures
from workbench.compiler.borrow import Loans
from workbench.compiler.decompose import BY_ITS_BODY, Table, Unsuited, replacement
from workbench.compiler.load import reading
from workbench.compiler.load_torch import is_torch, traced_source
from workbench.compiler.weights import Weights
from workbench.errors import Finding, WorkbenchError
from workbench.process import jobs
from workbench.targets import TARGETS, TORCH
from workbench.tracing import rules


class Module(NamedTuple):
    """One module of a source: its code at each stage, and what two of the jobs made of it."""

    stages: dict[str, bytes]
    decomposed: Draft
    lowered: Lowered


class Lowering:
    """With `table` None nothing of ours applies, repairs included: upstream as it is."""

    def __init__(
        self, target: str, table: Table | None, timeout: float | None, repairs: bool = True
    ) -> None:
        self.table, self.timeout = dict(table or {}), timeout
        repairs, upstream_only = repairs and table is not None, table is None
        partial = _names({op: f for op, f in self.table.items() if registry.condition_of(f)})
        old = tuple((op, r) for op, f in self.table.items() for r in registry.opset_ranges(f))
        self.plan = Plan(TARGETS[target], _names(self.table), repairs, upstream_only, partial, old)
        self.kept: Collection = self.table  # the ops that a trace leaves whole
        self.loans = Loans()
        self.applied: set[str] = set()  # the ops that a trace has replaced
        self.expanded: set[str] = set()  # those of them for which ONNX's function stood
        self.weights: Weights = {}
        # How far the latest module came, for a bug report and for the explorer.
        self.tried: set[str] = set()
        self.pasted = ""
        self.stages: dict[str, bytes] = {}
        self._decomposed: Draft | None = None
        self._traces: dict[str, bytes | None] = {}

    def modules(self, source: Any, examples: Sequence, dynamic: Any) -> list[Module]:
        return [self.module(draft) for draft in self.load(source, examples, dynamic)]

    def module(self, imported: Draft) -> Module:
        while True:
            try:
                return self._module(imported)
            except Unsuited as unsuited:
                del self.table[unsuited.op]
            except WorkbenchError as error:
                if self.plan.upstream_only:
                    raise
                if not (self._break_cycle(error) or self.loans.revise(self.table, error)):
                    raise
            self.plan = self.plan._replace(ops=_names(self.table))
            self._traces, self.expanded = {}, set()  # they left other ops whole

    def _break_cycle(self, error: WorkbenchError) -> bool:
        """A function that gives way leaves its op to upstream, if another is written with it."""
        named = {found.message for found in error.findings if error.summary.startswith(CYCLE)}
        in_cycle = [op for op in self.table if schemas.op_name(op) in named]
        yielding = [op for op in in_cycle if registry.gives_way(self.table[op])]
        for op in yielding:
            del self.table[op]
        return bool(yielding)

    @property
    def borrowed(self) -> tuple[str, ...]:
        return tuple(sorted(self.loans.held & self.applied | self.expanded))

    def _module(self, imported: Draft) -> Module:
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
            with rules.noting_inlined(self.applied):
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
        if draft.wanted or draft.has_onnx or self.loans.held:
            draft = self._tracing_for("decompose.decompose", draft, "decompose")
        self.stages["decomposed"] = draft.code
        return draft

    def _tracing_for(self, job: str, draft: Draft, stage: str = "torch") -> Any:
        """Give a job its draft again for as long as it wants traces."""
        while True:
            for chain in (c for c in draft.wanted if c[-1].name in self.plan.ops):
                self.tried.add(chain[-1].name)
                if (key := chain[-1].key) not in self._traces:
                    self._traces[key] = self._trace(chain)
                if self._traces[key]:
                    self.applied.add(chain[-1].name)
            draft = self.job(job, draft._replace(wanted=()), self.plan, self._traces, stage=stage)
            if not (isinstance(draft, Draft) and draft.wanted):
                return draft

    def _trace(self, chain: tuple[Site, ...]) -> bytes | None:
        if (code := replacement(chain, self.table, self.plan.target)) != BY_ITS_BODY:
            return code
        self.expanded.add((site := chain[-1]).name)
        try:
            return self.job("onnx.bodies.expanded", site, stage="decompose")
        except WorkbenchError as error:
            error.findings.append(Finding(f"for {site.name}", site.origin))
            raise

    def job(self, name: str, *args: Any, stage: str) -> Any:
        explain = functools.partial(failures.explained, timeout=self.timeout)
        return jobs.call_cached(name, *args, stage=stage, timeout=self.timeout, explain=explain)


def _names(table: Table) -> tuple[str, ...]:
    return tuple(sorted(map(schemas.op_name, table)))


def require_traced(source: Any, dynamic: Any) -> None:
    if dynamic and not callable(source):
        raise WorkbenchError(
            "dynamic= applies to a torch callable or module. An exported program, an ONNX "
            "model and MLIR declare their own shapes: make the dimension dynamic there"
        )
