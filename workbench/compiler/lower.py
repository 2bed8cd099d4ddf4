"""From imported IR to a target, through our decompositions and torch-mlir's own pipelines."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from workbench import registry
from workbench.compiler import workarounds
from workbench.compiler.decompose import STAGE, Decomposer
from workbench.compiler.passes import run_pipeline
from workbench.compiler.rewrite import edits, history, tosa
from workbench.compiler.rewrite.read import Unit
from workbench.compiler.rewrite.sites import Site
from workbench.compiler.rewrite.tosa import TosaRequirements
from workbench.errors import Crash, Finding, NoLowering, Refusal, WorkbenchError
from workbench.runtime import mlir, worker
from workbench.runtime.reproduce import opt_command

PIPELINES = {
    "linalg": "torch-backend-to-linalg-on-tensors-backend-pipeline",
    "tosa": "torch-backend-to-tosa-backend-pipeline",
    "stablehlo": "torch-backend-to-stablehlo-backend-pipeline",
}
_MOST_ROUNDS = 8


@dataclass
class Lowered:
    """One module at each of its stages, as bytecode."""

    functions: list[str]
    stages: dict[str, bytes]
    torch_pipeline: str
    dropped_checks: list[str] = field(default_factory=list)
    tosa: TosaRequirements | None = None


class Lowering:
    """With `functions` None nothing of ours applies, workarounds included: upstream as it is."""

    def __init__(
        self,
        target: str,
        functions: Mapping[Any, registry.Function] | None,
        timeout: float | None,
        repairs: bool = True,
    ) -> None:
        self.target, self.timeout = target, timeout
        self.stock = functions is None
        self.repairs = repairs and not self.stock
        self.repaired: dict[str, None] = {}  # the repairs of wrong values that were needed
        self.decomposer = Decomposer(target, functions or {}, timeout)

    def lower(self, unit: Unit) -> Lowered:
        lowered = Lowered(list(unit.results), {"imported": unit.code}, self._torch_pipeline(unit))
        code = self.decompose(unit.code)
        if unit.has_onnx:
            self._refuse(s for s in self.decomposer.sites(code) if s.subgraphs and s.obstacle)
            code = run_pipeline(
                code, "onnx", "func.func(convert-torch-onnx-to-torch)", self.timeout
            )
            code = self.decompose(code)
        lowered.stages["decomposed"] = code
        code = self._to_backend_contract(code, unit)
        regions = self._call("torch", edits.regions, code)
        if regions and self.repairs:
            code = self._call("torch", workarounds.in_torch, code)
        lowered.stages["torch"] = code
        if self.target == "torch":
            return lowered
        if self.target in registry.STATIC_TARGETS and not self.stock:
            if regions:
                summary = f"torch-mlir lowers no loop or branch to {self.target}: use linalg"
                raise Refusal(summary, regions[:1], stage=self.target)
            code, lowered.dropped_checks = self._call(self.target, edits.without_checks, code)
        code = self.to_target(code, self.target)
        if self.target == "tosa":
            code, lowered.tosa = self._finish_tosa(code, lowered.stages["decomposed"])
        lowered.stages[self.target] = code
        return lowered

    def to_target(self, code: bytes, target: str) -> bytes:
        return run_pipeline(self._repaired(code, target), target, PIPELINES[target], self.timeout)

    def passes(self, lowered: Lowered) -> dict[str, list[tuple[str, str]]]:
        """For each stage that a pipeline leads to, the passes that change something on the way."""
        start = lowered.stages["decomposed"]
        found = {"torch": self._call("torch", history.by_pass, start, lowered.torch_pipeline)}
        if self.target != "torch":
            code = lowered.stages["torch"]
            if lowered.dropped_checks:
                code, _ = self._call(self.target, edits.without_checks, code)
            code = self._repaired(code, self.target)
            found[self.target] = [
                (
                    "the workbench's repairs",
                    self._call(self.target, mlir.to_text, code, mlir.ELIDED),
                ),
                *self._call(self.target, history.by_pass, code, PIPELINES[self.target]),
            ]
        return found

    def _repaired(self, code: bytes, target: str) -> bytes:
        if self.repairs:
            code, repaired = self._call(target, workarounds.before_lowering, code, target)
            self.repaired.update(dict.fromkeys(repaired))
        return code

    def decompose(self, code: bytes) -> bytes:
        return self.decomposer.apply(code, self.decomposer.sites(code))

    def _to_backend_contract(self, code: bytes, unit: Unit) -> bytes:
        """Upstream's own decompositions can produce our ops, so the two take turns."""
        pipeline = self._torch_pipeline(unit)
        for _ in range(_MOST_ROUNDS):
            code = run_pipeline(
                code, "torch", pipeline, self.timeout, PIPELINES.get(self.target, "")
            )
            sites = self.decomposer.sites(code)
            if not sites:
                return self._call("torch", edits.restore_results, code, unit.results)
            if all(site.obstacle for site in sites):
                self._refuse(sites)
            code = self.decomposer.apply(code, sites)
        names = ", ".join(sorted({site.name for site in sites}))
        raise WorkbenchError(
            f"the decompositions form a cycle: torch-mlir turns an op used for {names} back into "
            "it; write it with other ops",
            [Finding(sites[0].name, sites[0].origin)],
            stage=STAGE,
        )

    def _refuse(self, sites: Iterable[Site]) -> None:
        if findings := [Finding(f"{site.name}: {site.obstacle}", site.origin) for site in sites]:
            raise Refusal("these ops cannot be decomposed", findings, stage=STAGE)

    def _torch_pipeline(self, unit: Unit) -> str:
        ours = sorted(name for name in self.decomposer.ops if not name.startswith("onnx."))
        options = f"{{backend-legal-ops={','.join(ours)}}}" if ours else ""
        if unit.has_onnx:  # the last pass rejects any op that is still in its ONNX form
            return (
                f"torch-onnx-to-torch-backend-pipeline{options},func.func(torch-reduce-op-variants)"
            )
        if unit.fully_typed:
            return f"torchdynamo-export-to-torch-backend-pipeline{options}"
        return f"torch-function-to-torch-backend-pipeline{options}"

    def _finish_tosa(self, code: bytes, decomposed: bytes) -> tuple[bytes, TosaRequirements]:
        float64 = self._call("tosa", mlir.uses_dtype, decomposed, "float64")
        if self.repairs:
            code = self._call("tosa", workarounds.after_tosa, code, float64)
        try:
            return code, self._call("tosa-validate", tosa.validate, code)
        except WorkbenchError as error:
            error.command = opt_command(code, tosa.WIDEST.validation, stock=False)
            if float64 and any("'f64'" in finding.message for finding in error.findings):
                summary = "TOSA has no float64: use float32, or another target"
                raise Refusal(
                    summary, error.findings[:1], stage=error.stage, command=error.command
                ) from None
            if not isinstance(error, Crash):
                summary = "the result is not valid under any TOSA version or extension"
                raise NoLowering(
                    summary, error.findings, stage=error.stage, command=error.command
                ) from None
            raise

    def _call(self, stage: str, job: Any, *args: Any) -> Any:
        return worker.compute(job, *args, step=stage, timeout=self.timeout)
