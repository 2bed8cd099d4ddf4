"""The second job: put each decomposed op's trace in its place.

Only the kernel can trace. So a job that meets an op without one stops, and its draft says what it
wants. It is then given again, with more traces.
"""

from collections.abc import Iterable, Mapping

from torch_mlir import ir

from workbench.common.build import bytecode
from workbench.common.records import CYCLE, IN_A_BODY, Draft, Plan, Site, Step
from workbench.errors import Finding, Refusal, WorkbenchError
from workbench.worker import steps
from workbench.worker.ir import mlir, sites
from workbench.worker.repairs import broadcasting

STAGE = "decompose"
MAX_DEPTH = 32
_MICROSOFTS_IN_UPSTREAM = {
    *("FusedMatMul", "GroupQueryAttention", "RotaryEmbedding"),
    *("SimplifiedLayerNormalization", "SkipSimplifiedLayerNormalization"),
    *("QLinearAdd", "QLinearMul", "QLinearConcat", "QLinearLeakyRelu", "QLinearSigmoid"),
    *("QLinearAveragePool", "QLinearGlobalAveragePool"),
}

Traces = Mapping[str, bytes | None]  # by a site's key; None leaves that site to upstream
Chain = tuple[Site, ...]  # a site, after those whose traces it is in


def decompose(draft: Draft, plan: Plan, traces: Traces) -> Draft:
    """Before upstream's conversion of ONNX ops, and again after it."""
    with mlir.opened(draft.code) as module:
        wanted = apply(module, plan, traces)
        if draft.has_onnx and not wanted:
            found = sites.find(module, plan.ops).values()
            refuse(site for site in found if site.subgraphs and site.obstacle)
            hand_over(module)
            draft = draft._replace(
                broadcasting=draft.broadcasting | _broadcasting_in_bodies(module)
            )
            steps.run_pipeline(module, "onnx", "func.func(convert-torch-onnx-to-torch)")
            draft, wanted = draft._replace(has_onnx=False), apply(module, plan, traces)
        return draft._replace(code=bytecode(module), wanted=wanted)


def hand_over(module: ir.Module) -> None:
    """Upstream knows an op by its bare name. It gets those of another domain that it means."""
    for op in filter(mlir.is_onnx, mlir.walk(module, "torch.operator")):
        domain, _, name = mlir.op_name(op).rpartition(".")
        if name in _MICROSOFTS_IN_UPSTREAM and domain == "com.microsoft":
            op.attributes["name"] = ir.StringAttr.get(f"onnx.{name}")


def _broadcasting_in_bodies(module: ir.Module) -> frozenset[str]:
    return frozenset(place for place in broadcasting.places(module, ()) if IN_A_BODY in place)


def apply(module: ir.Module, plan: Plan, traces: Traces) -> list[Chain]:
    """Replace every site, or else none, and say which traces are missing."""
    parsed: dict[str, ir.Module] = {}
    if wanted := untraced(module, plan, traces, parsed):
        return wanted
    steps.announce(Step(STAGE))
    for part in [*parsed.values(), module] if parsed else []:
        sites.splice(part, plan.ops, parsed)
    return []


def untraced(
    module: ir.Module, plan: Plan, traces: Traces, parsed: dict | None = None, outer: Chain = ()
) -> list[Chain]:
    """Also those inside the traces. `parsed` gains each trace, after the ones that it uses."""
    parsed = {} if parsed is None else parsed
    wanted: list[Chain] = []
    for site in sites.find(module, plan.ops).values():
        if wanted and outer:  # depth first, or a recursion that branches would never get deep
            break
        if site.obstacle or site.key in parsed:
            continue
        _require_no_cycle(outer, site)
        if site.key not in traces:
            wanted.append((*outer, site))
        elif code := traces[site.key]:
            trace = mlir.parse(code)
            wanted += untraced(trace, plan, traces, parsed, (*outer, site))
            parsed[site.key] = trace
    return wanted


def _require_no_cycle(outer: Chain, site: Site) -> None:
    keys = [around.key for around in outer]
    if site.key in keys or len(outer) >= MAX_DEPTH:
        cycle = (*outer[keys.index(site.key) :], site) if site.key in keys else outer[:4]
        raise WorkbenchError(
            f"{CYCLE}: {' -> '.join(s.name for s in cycle)}; write one of them with other ops",
            [Finding(s.name, s.origin) for s in cycle],
            stage=STAGE,
        )


def refuse(blocked: Iterable[Site]) -> None:
    if findings := [Finding(f"{site.name}: {site.obstacle}", site.origin) for site in blocked]:
        raise Refusal("these ops cannot be decomposed", findings, stage=STAGE)
