"""The third job: through torch-mlir's own pipelines to its backend contract, and to a target."""

import hashlib

import cachetools
from torch_mlir import ir

from workbench.common.build import bytecode
from workbench.common.records import CYCLE, Draft, Lowered, Plan, Site, Step
from workbench.errors import Finding, WorkbenchError
from workbench.worker import decompose, repairs, steps
from workbench.worker.ir import edits, history, mlir, sites
from workbench.worker.regions import outline

_MOST_ROUNDS = 8


def lower(draft: Draft, plan: Plan, traces: decompose.Traces) -> Lowered | Draft:
    """Upstream's own decompositions can produce our ops, so the two take turns."""
    if not draft.rounds:
        code, dtypes, repaired = _first_round(draft.code, torch_pipeline(draft, plan), plan)
        draft = draft._replace(code=code, dtypes=dtypes, repairs=repaired, rounds=1)
    with mlir.opened(draft.code) as module:
        while True:
            pending, declined = _sites_left(module, plan, traces, draft.rounds)
            if not pending and declined <= draft.declined:
                break
            if wanted := decompose.apply(module, plan, traces, is_late=True):
                return draft._replace(code=bytecode(module), wanted=wanted)
            draft = draft._replace(declined=draft.declined | declined, rounds=draft.rounds + 1)
            repaired = _round(module, torch_pipeline(draft, plan), plan)
            draft = draft._replace(repairs=draft.repairs + repaired)
        edits.restore_results(module, {name: types[1] for name, types in draft.functions.items()})
        last = repairs.in_torch(module, plan.target, draft.broadcasting) if plan.repairs else []
        lowered = _to_target(module, plan, draft.dtypes)
        return lowered._replace(repairs=[*dict.fromkeys([*draft.repairs, *last, *lowered.repairs])])


@cachetools.cached(
    cachetools.LRUCache(2**21, lambda result: len(result[0])),
    lambda code, pipeline, plan: (hashlib.sha256(code).digest(), pipeline, plan.repairs),
)
def _first_round(code: bytes, pipeline: str, plan: Plan) -> tuple[bytes, frozenset[str], tuple]:
    """The targets share it. For a small ONNX model it takes longer than all the rest."""
    with mlir.opened(code) as module:
        dtypes = edits.dtypes(module)
        repaired = _round(module, pipeline, plan)
        return bytecode(module), dtypes, repaired


def _round(module: ir.Module, pipeline: str, plan: Plan) -> tuple[str, ...]:
    repaired = repairs.before_folding(module) if plan.repairs else []
    steps.run_pipeline(module, "torch", pipeline, plan.target.pipeline)
    return tuple(repaired)


def torch_pipeline(draft: Draft, plan: Plan) -> str:
    """It is told to keep the ops that we decompose, unless some are for it to lower."""
    left = {*plan.partial, *draft.declined}
    ours = ",".join(name for name in plan.ops if not name.startswith("onnx.") and name not in left)
    pipeline = f"{draft.entry}-to-torch-backend-pipeline"
    pipeline += f"{{backend-legal-ops={ours}}}" if ours else ""
    if draft.entry == "torch-onnx":  # this pass rejects any op that is still in its ONNX form
        pipeline += ",func.func(torch-reduce-op-variants)"
    return pipeline


def _sites_left(
    module: ir.Module, plan: Plan, traces: decompose.Traces, rounds: int
) -> tuple[list[Site], set[str]]:
    """Those that may yet be replaced, and the ops that upstream kept for us in vain."""
    found = sites.find(module, plan, is_late=True).values()
    pending = [site for site in found if not site.obstacle and traces.get(site.key, True)]
    kept = [site for site in found if site.name in plan.ops and site.name not in plan.partial]
    if not pending:
        decompose.refuse(site for site in kept if site.obstacle)
    if pending and rounds >= _MOST_ROUNDS:
        names = ", ".join(sorted({site.name for site in pending}))
        raise WorkbenchError(
            f"{CYCLE}: torch-mlir turns an op used for {names} back into it; "
            "write it with other ops",
            [Finding(pending[0].name, pending[0].origin)],
            stage=decompose.STAGE,
        )
    return pending, {site.name for site in kept if not traces.get(site.key, True)}


def lower_from_torch(code: bytes, plan: Plan, only_checks: bool) -> Lowered:
    """From the `torch` stage of a program that was emitted for another target."""
    with mlir.opened(code) as module:
        if only_checks:
            edits.keep_only_checks(module)
        return _to_target(module, plan, frozenset())


def _to_target(module: ir.Module, plan: Plan, dtypes: frozenset[str]) -> Lowered:
    target, torch, functions = plan.target, bytecode(module), mlir.declared_types(module)
    has_regions = bool(mlir.walk(module, "torch.prim.Loop", "torch.prim.If"))
    if not target.pipeline:
        return Lowered(torch, torch, functions, has_regions=has_regions)
    steps.announce(Step(target.name))
    dropped, repaired = _prepare(module, plan)
    outline.lower_each(module, target)
    needs = steps.resolve(target.finish)(module, plan, dtypes) if target.finish else None
    outline.restore(module, target)
    return Lowered(torch, bytecode(module), functions, repaired, dropped, needs, has_regions)


def _prepare(module: ir.Module, plan: Plan) -> tuple[list[str], list[str]]:
    """The messages of the checks that the target cannot state, and the repairs that were needed."""
    dropped = []
    if plan.target.is_static and not plan.upstream_only:
        dropped = edits.drop_checks(module)
        outline.outline(module, plan.target)
    return dropped, repairs.before_lowering(module, plan.target) if plan.repairs else []


def passes(decomposed: Draft, torch: bytes, plan: Plan) -> dict[str, list[tuple[str, str]]]:
    """For each stage that a pipeline leads to, the passes that change something on the way."""
    with mlir.opened(decomposed.code) as module:
        found = {"torch": history.by_pass(module, torch_pipeline(decomposed, plan))}
    if plan.target.pipeline:
        with mlir.opened(torch) as module:
            _prepare(module, plan)
            repaired = ("the workbench's repairs", history.elided(module))
            found[plan.target.name] = [repaired, *history.by_pass(module, plan.target.pipeline)]
    return found
