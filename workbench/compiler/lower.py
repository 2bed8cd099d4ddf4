"""Taking a source through the worker's jobs, load, decompose and lower, and tracing for them."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from workbench import schemas
from workbench.common.records import Draft, Lowered, Plan
from workbench.compiler import failures
from workbench.compiler.decompose import Table, replacement
from workbench.compiler.load import reading
from workbench.compiler.load_torch import is_torch, traced_source
from workbench.errors import WorkbenchError
from workbench.process import jobs
from workbench.targets import TARGETS, TORCH


class Module(NamedTuple):
    """One module of a source, as each job left it."""

    imported: Draft
    decomposed: Draft
    lowered: Lowered


class Lowering:
    """With `table` None nothing of ours applies, repairs included: upstream as it is."""

    def __init__(
        self, target: str, table: Table | None, timeout: float | None, repairs: bool = True
    ) -> None:
        self.table, self.timeout = dict(table or {}), timeout
        ops, upstream_only = tuple(sorted(map(schemas.op_name, self.table))), table is None
        self.plan = Plan(TARGETS[target], ops, repairs and not upstream_only, upstream_only)
        self.applied: set[str] = set()  # the ops that a trace has replaced
        # How far the latest source came, for a bug report.
        self.tried: set[str] = set()
        self.pasted = ""
        self.imported: Draft | None = None
        self.decomposed: Draft | None = None
        self._traces: dict[str, bytes | None] = {}

    def modules(self, source: Any, examples: Sequence, dynamic: Any) -> list[Module]:
        found = []
        for imported in self.load(source, examples, dynamic):
            decomposed = self.decompose(imported)
            found.append(Module(imported, decomposed, self.lower(decomposed)))
        return found

    def stages(self, source: Any, examples: Sequence, dynamic: Any) -> Iterator[tuple[str, bytes]]:
        """Of a source of one module, each as soon as it exists."""
        (draft,) = self.load(source, examples, dynamic)
        yield "imported", draft.code
        yield "decomposed", (draft := self.decompose(draft)).code
        try:
            lowered = self.lower(draft)
        except WorkbenchError:
            in_torch = Lowering(TORCH.name, self.table, self.timeout, self.plan.repairs)
            yield TORCH.name, in_torch.lower(draft).code
            raise
        yield TORCH.name, lowered.torch
        yield self.plan.target.name, lowered.code

    def load(self, source: Any, examples: Sequence = (), dynamic: Any = False) -> list[Draft]:
        if dynamic and not callable(source):
            raise WorkbenchError(
                "dynamic= applies to a torch callable or module. An exported program, an ONNX "
                "model and MLIR declare their own shapes: make the dimension dynamic there"
            )
        if is_torch(source):
            job: tuple = "load.read_traced", traced_source(source, examples, dynamic, self.table)
        else:
            job = reading(source)
            self.pasted = job[1] if isinstance(job[1], str) else ""
        drafts = self.job(*job, self.plan, stage="load")
        self.imported = drafts[0]
        return drafts

    def decompose(self, draft: Draft) -> Draft:
        if draft.wanted or draft.has_onnx:
            draft = self._tracing_for("decompose.decompose", draft, "decompose")
        self.decomposed = draft
        return draft

    def lower(self, draft: Draft) -> Lowered:
        return self._tracing_for("lower.lower", draft)

    def _tracing_for(self, job: str, draft: Draft, stage: str = "torch") -> Any:
        """Give a job its draft again for as long as it wants traces."""
        while True:
            for chain in draft.wanted:
                self.tried.add(chain[-1].name)
                if (key := chain[-1].key) not in self._traces:
                    self._traces[key] = replacement(chain, self.table, self.plan.target)
                if self._traces[key]:
                    self.applied.add(chain[-1].name)
            draft = self.job(job, draft._replace(wanted=()), self.plan, self._traces, stage=stage)
            if not (isinstance(draft, Draft) and draft.wanted):
                return draft

    def job(self, name: str, *args: Any, stage: str) -> Any:
        explain = functools.partial(failures.explained, timeout=self.timeout)
        return jobs.call_cached(name, *args, stage=stage, timeout=self.timeout, explain=explain)
