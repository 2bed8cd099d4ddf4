"""The second job: put each decomposed op's trace in its place.

Only the host can trace. So a job that meets an op without one stops, and returns a list of what it
wants. It is then run again, with more traces.
"""

from collections.abc import Iterable, Mapping

from torch_mlir import ir

from workbench.errors import Diagnostic, Refusal
from workbench.support.common.build import bytecode
from workbench.support.common.records import IN_A_BODY, ModuleState, Plan, Site, Step, cycle_in
from workbench.support.common.signature import ValueType
from workbench.worker import steps
from workbench.worker.ir import edits, mlir, sites
from workbench.worker.workarounds import broadcasting

STAGE = "decompose"
TRACED = "torchdynamo-export"  # the entry to upstream's pipelines for a module with all its types
_MICROSOFTS_IN_UPSTREAM = {
    *("FusedMatMul", "GroupQueryAttention", "RotaryEmbedding"),
    *("SimplifiedLayerNormalization", "SkipSimplifiedLayerNormalization"),
    *("QLinearAdd", "QLinearMul", "QLinearConcat", "QLinearLeakyRelu", "QLinearSigmoid"),
    *("QLinearAveragePool", "QLinearGlobalAveragePool"),
}

Traces = Mapping[str, bytes | None]  # by a site's key; None leaves that site to upstream
Chain = tuple[Site, ...]  # a site, after those whose traces it is in


def decompose(state: ModuleState, plan: Plan, traces: Traces) -> ModuleState:
    """Before upstream's conversion of ONNX ops, and again after it."""
    with mlir.opened(state.code) as module:
        wanted = apply(module, plan, traces)
        if state.has_onnx and not wanted:
            found = sites.find(module, plan).values()
            refuse(site for site in found if site.subgraphs and site.obstacle)
            hand_over(module)
            state = state._replace(
                broadcasting=state.broadcasting | _broadcasting_in_bodies(module),
                entry=TRACED if plan.compiler.is_ours and _is_all_traced(module) else state.entry,
            )
            with edits.hiding(module, plan.compiler.keep):
                steps.run_pipeline(module, "onnx", "func.func(convert-torch-onnx-to-torch)")
            state, wanted = state._replace(has_onnx=False), apply(module, plan, traces)
        return state._replace(code=bytecode(module), wanted=wanted)


def hand_over(module: ir.Module) -> None:
    """Upstream knows an op by its bare name. It gets those of another domain that it means."""
    for op in filter(mlir.is_onnx, mlir.walk(module, "torch.operator")):
        domain, _, name = mlir.op_name(op).rpartition(".")
        if name in _MICROSOFTS_IN_UPSTREAM and domain == "com.microsoft":
            op.attributes["name"] = ir.StringAttr.get(f"onnx.{name}")


def is_typed(types: Iterable[str]) -> bool:
    """Whether each tensor among them has a rank and a dtype."""
    tensors = (t for t in types if t.startswith(("!torch.tensor", "!torch.vtensor")))
    return all(map(ValueType.parse, tensors))


def _is_all_traced(module: ir.Module) -> bool:
    """Then upstream need not infer shapes, which is most of the time that a small model takes."""
    ops = mlir.walk(module)
    casts = (op for op in ops if op.name == "torch.tensor_static_info_cast")
    return (
        {mlir.op_name(op) for op in ops if mlir.is_onnx(op)} <= {"onnx.Constant", "onnx.Identity"}
        and all(use.owner.name == "func.return" for op in casts for use in op.result.uses)
        and is_typed({str(x.type) for op in ops for x in op.operands})
    )


def _broadcasting_in_bodies(module: ir.Module) -> frozenset[str]:
    return frozenset(place for place in broadcasting.places(module, ()) if IN_A_BODY in place)


def apply(module: ir.Module, plan: Plan, traces: Traces, is_late: bool = False) -> list[Chain]:
    """Replace every site, or else none, and say which traces are missing."""
    parsed: dict[str, ir.Module] = {}
    if wanted := untraced(module, plan, traces, parsed, is_late=is_late):
        return wanted
    steps.announce(Step(STAGE))
    for part in [*parsed.values(), module] if parsed else []:
        sites.splice(part, plan, parsed, is_late and part is module)
    return []


def untraced(
    module: ir.Module,
    plan: Plan,
    traces: Traces,
    parsed: dict | None = None,
    outer: Chain = (),
    is_late: bool = False,
) -> list[Chain]:
    """Also those inside the traces. `parsed` gains each trace, after the ones that it uses.

    A chain that has become a cycle is wanted too, so that the host can break it.
    """
    parsed = {} if parsed is None else parsed
    wanted: dict[str, Chain] = {}
    for site in sites.find(module, plan, is_late).values():
        if site.obstacle or site.key in parsed:
            continue
        chain = *outer, site
        if cycle_in(chain):
            return [chain]
        if site.key not in traces:
            wanted.setdefault(site.key, chain)
        elif code := traces[site.key]:
            edits.in_the_dialects_form(trace := mlir.parse(code))
            inner = untraced(trace, plan, traces, parsed, chain)
            wanted |= {found[-1].key: found for found in inner}
            parsed[site.key] = trace
        # Depth first from here on, or a recursion that branches would never get deep.
        if wanted and site.name in (around.name for around in outer):
            break
    return list(wanted.values())


def refuse(blocked: Iterable[Site]) -> None:
    if findings := [Diagnostic(f"{site.name}: {site.obstacle}", site.origin) for site in blocked]:
        raise Refusal("these ops cannot be decomposed", findings, stage=STAGE)
