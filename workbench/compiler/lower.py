"""From imported IR to a target, through our decompositions and torch-mlir's own pipelines."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from workbench import registry
from workbench.compiler import workarounds
from workbench.compiler.decompose import STAGE, Decomposer
from workbench.compiler.passes import run_pipeline
from workbench.compiler.rewrite import edits, tosa
from workbench.compiler.rewrite.read import Unit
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
    dropped_checks: list[str] = field(default_factory=list)
    tosa: TosaRequirements | None = None


class Lowering:
    """With `functions` None nothing of ours applies, workarounds included: upstream as it is."""

    def __init__(
        self, target: str, functions: Mapping[Any, registry.Function] | None, timeout: float | None
    ) -> None:
        self.target, self.timeout = target, timeout
        self.stock = functions is None
        self.decomposer = Decomposer(target, functions or {}, timeout)

    def lower(self, unit: Unit) -> Lowered:
        lowered = Lowered(list(unit.results), {"imported": unit.code})
        code = self._decompose(unit.code)
        if unit.has_onnx:
            code = run_pipeline(
                code, "onnx", "func.func(convert-torch-onnx-to-torch)", self.timeout
            )
            code = self._decompose(code)
        lowered.stages["decomposed"] = code
        lowered.stages["torch"] = code = self._to_backend_contract(code, unit)
        if self.target == "torch":
            return lowered
        if self.target in registry.STATIC_TARGETS and not self.stock:
            code, lowered.dropped_checks = self._call(self.target, edits.without_checks, code)
        code = self.to_target(code, self.target)
        if self.target == "tosa":
            code, lowered.tosa = self._finish_tosa(code, lowered.stages["decomposed"])
        lowered.stages[self.target] = code
        return lowered

    def to_target(self, code: bytes, target: str) -> bytes:
        if not self.stock:
            code = self._call(target, workarounds.before_lowering, code, target)
        return run_pipeline(code, target, PIPELINES[target], self.timeout)

    def _decompose(self, code: bytes) -> bytes:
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
                findings = [Finding(f"{s.name}: {s.obstacle}", s.origin) for s in sites]
                raise Refusal("these ops cannot be decomposed", findings, stage=STAGE)
            code = self.decomposer.apply(code, sites)
        names = ", ".join(sorted({site.name for site in sites}))
        raise WorkbenchError(
            f"the decompositions form a cycle: torch-mlir turns an op used for {names} back into "
            "it; write it with other ops",
            [Finding(sites[0].name, sites[0].origin)],
            stage=STAGE,
        )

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
        if not self.stock:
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
        return worker.call(job, *args, step=stage, timeout=self.timeout)
