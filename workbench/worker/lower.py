"""The third job: through torch-mlir's own pipelines to its backend contract, and to a target."""

import hashlib

import cachetools
from torch_mlir import ir

from workbench.errors import Diagnostic, WorkbenchError
from workbench.support.common.build import bytecode
from workbench.support.common.records import CYCLE, Lowered, ModuleState, Plan, Site, Step
from workbench.worker import decompose, steps, workarounds
from workbench.worker.ir import edits, history, mlir, sites
from workbench.worker.regions import outline
from workbench.worker.workarounds import Phase, broadcasting

_MOST_ROUNDS = 8
_FLATTEN = "aten.flatten.using_ints"  # which would become a view with a -1, ambiguous beside a 0


def lower(state: ModuleState, plan: Plan, traces: decompose.Traces) -> Lowered | ModuleState:
    """Upstream's own decompositions can produce our ops, so the two take turns."""
    if not state.rounds:
        code, dtypes, applied = _first_round(state.code, torch_pipeline(state, plan), plan)
        state = state._replace(code=code, dtypes=dtypes, workarounds=applied, rounds=1)
    with mlir.opened(state.code) as module:
        while True:
            pending, declined = _sites_left(module, plan, traces, state.rounds)
            if not pending and declined <= state.declined:
                break
            if wanted := decompose.apply(module, plan, traces, is_late=True):
                return state._replace(code=bytecode(module), wanted=wanted)
            state = state._replace(declined=state.declined | declined, rounds=state.rounds + 1)
            applied = _round(module, torch_pipeline(state, plan), plan)
            state = state._replace(workarounds=state.workarounds + applied)
        edits.restore_results(module, {name: types[1] for name, types in state.functions.items()})
        with edits.hiding(module, plan.compiler.keep):
            last = _finish_torch(module, plan, state.broadcasting)
        lowered = _to_target(module, plan, state.dtypes)
        return lowered._replace(
            workarounds=[*dict.fromkeys([*state.workarounds, *last, *lowered.workarounds])]
        )


@cachetools.cached(
    cachetools.LRUCache(2**21, lambda result: len(result[0])),
    lambda code, pipeline, plan: (hashlib.sha256(code).digest(), pipeline, plan.compiler),
)
def _first_round(code: bytes, pipeline: str, plan: Plan) -> tuple[bytes, frozenset[str], tuple]:
    """The targets share it. For a small ONNX model it takes longer than all the rest."""
    with mlir.opened(code) as module:
        dtypes = edits.dtypes(module)
        applied = _round(module, pipeline, plan)
        return bytecode(module), dtypes, applied


def _round(module: ir.Module, pipeline: str, plan: Plan) -> tuple[str, ...]:
    with edits.hiding(module, plan.compiler.keep):
        applied = _work_around(module, plan, Phase.DTYPES, Phase.FOLDING)
        steps.run_pipeline(module, "torch", pipeline, plan.target.pipeline)
    return tuple(applied)


def _finish_torch(module: ir.Module, plan: Plan, may_broadcast: frozenset[str]) -> list[str]:
    """People take this stage to their own compiler."""
    _work_around(module, plan, Phase.STRUCTURE)
    if plan.compiler.workarounds and not plan.target.is_static:
        broadcasting.stretch_ones(module, may_broadcast)
    return _work_around(module, plan, Phase.DTYPES, Phase.TORCH)  # the last round made ops too


def _work_around(module: ir.Module, plan: Plan, *phases: Phase) -> list[str]:
    if not plan.compiler.workarounds:
        return []
    return workarounds.apply(module, plan.target, plan.compiler.disabled, *phases)


def torch_pipeline(state: ModuleState, plan: Plan) -> str:
    """It is told to keep the ops that we decompose, unless some are for it to lower."""
    left = {*plan.partial, *state.declined}
    ours = [name for name in plan.ops if not name.startswith("onnx.") and name not in left]
    ours += [_FLATTEN] if ours and not plan.target.is_static else []
    pipeline = f"{state.entry}-to-torch-backend-pipeline"
    pipeline += f"{{backend-legal-ops={','.join(ours)}}}" if ours else ""
    if state.entry == "torch-onnx":  # this pass rejects any op that is still in its ONNX form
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
            [Diagnostic(pending[0].name, pending[0].origin)],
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
    if not target.pipeline:
        return Lowered(torch, torch, functions)
    steps.announce(Step(target.name))
    dropped, applied = _prepare(module, plan)
    outline.lower_each(module, target)
    finish = steps.resolve(target.finish) if target.finish else _finish
    finish(module, plan, dtypes)
    outline.restore(module, target)
    return Lowered(torch, bytecode(module), functions, applied, dropped)


def _finish(module: ir.Module, plan: Plan, dtypes: frozenset[str]) -> None:
    _work_around(module, plan, Phase.LOWERED)


def _prepare(module: ir.Module, plan: Plan) -> tuple[list[str], list[str]]:
    """The messages of the checks that the target cannot state, and the workarounds applied."""
    dropped = []
    if plan.target.is_static and plan.compiler.is_ours:
        dropped = edits.drop_checks(module)
        outline.outline(module, plan.target)
    applied = _work_around(module, plan, Phase.REWRITING, Phase.CONVERTING)
    mlir.erase_unused(module)
    return dropped, applied


def passes(decomposed: ModuleState, torch: bytes, plan: Plan) -> dict[str, list[tuple[str, str]]]:
    """For each stage that a pipeline leads to, the passes that change something on the way."""
    with mlir.opened(decomposed.code) as module, edits.hiding(module, plan.compiler.keep):
        found = {"torch": history.by_pass(module, torch_pipeline(decomposed, plan))}
    if plan.target.pipeline:
        with mlir.opened(torch) as module:
            _prepare(module, plan)
            prepared = ("the workbench's workarounds", history.elided(module))
            found[plan.target.name] = [prepared, *history.by_pass(module, plan.target.pipeline)]
    return found
