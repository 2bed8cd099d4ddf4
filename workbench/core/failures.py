"""When one of torch-mlir's pipelines fails: finding every op at fault, and saying what to do."""

import re
import time

from workbench.errors import Crash, Diagnostic, NoLowering, Refusal, WorkbenchError
from workbench.support.common.records import Step
from workbench.support.common.targets import TOSA, Target
from workbench.support.process import jobs

_STAGE = "finding the ops at fault"
_PROBE_SECONDS = 10.0  # one op alone takes milliseconds
_SEARCH_SECONDS = 60.0
_NOT_IN_TOSA = {
    "float64": "TOSA has no float64: use float32, or another target",
    "view.dtype": "TOSA cannot read the bits of a float, such as its sign bit: use another target",
    "complex": "TOSA has no complex numbers, and these ops are not split into real ones",
}
# It reads a number, or makes a `?` of operands that have none.
_FROM_DATA = re.compile(r"aten\.(item|Int\.Tensor) |\S+ \([^?]*\) -> \([^:]*\?")
_ILLEGAL = re.compile(r"failed to legalize operation 'torch\.")  # and then the op's whole text


def explained(
    error: WorkbenchError, step: Step, code: bytes, target: Target, timeout: float | None
) -> Exception:
    culprits = _culprits(code, step.probe, min(_PROBE_SECONDS, jobs.time_limit(timeout)))
    kind: type[WorkbenchError] = NoLowering
    is_static = target.is_static and step.stage == target.name
    if isinstance(error, Crash):
        kind, summary = type(error), f"the compiler {error.summary}"
    elif lack := _lack_of_tosa(step, culprits):
        kind, summary = Refusal, lack
    elif target.is_static and any(_FROM_DATA.match(culprit.message) for culprit in culprits):
        kind = Refusal
        summary = f"a size or an axis depends on data, which {target.name} cannot express"
        summary += ": make it a constant, or use linalg"
    elif not culprits:
        summary = "the pipeline failed"
    elif is_static and all("?" in culprit.message.partition(":")[0] for culprit in culprits):
        kind = Refusal
        summary = f"on {step.stage} these ops need static shapes: drop the `?`, or use linalg"
    else:
        summary = "these ops do not lower: write a decomposition for each, or use another target"
    return kind(summary, culprits or error.findings, stage=step.stage, command=error.command)


def _lack_of_tosa(step: Step, culprits: list[Diagnostic]) -> str:
    ops = [culprit.message.partition(":")[0] for culprit in culprits]
    lacks = [next((_NOT_IN_TOSA[word] for word in _NOT_IN_TOSA if word in op), "") for op in ops]
    return lacks[0] if step.stage == TOSA.name and lacks and all(lacks) else ""


def _culprits(code: bytes, pipeline: str, seconds: float) -> list[Diagnostic]:
    """A pipeline stops at its first failure, and a crash names nothing, so try each op alone."""
    try:
        reproducers = jobs.call("ir.isolate.isolate_ops", code, stage=_STAGE)
    except WorkbenchError:
        return []
    deadline = time.monotonic() + _SEARCH_SECONDS
    failed: set[int] = set()
    findings: dict[tuple, Diagnostic] = {}
    for reproducer in reproducers:
        if reproducer.contains & failed:
            continue
        if time.monotonic() > deadline:
            return [*findings.values(), Diagnostic("(time ran out before every op was tried)")]
        try:
            jobs.call(
                "ir.mlir.try_passes", reproducer.code, pipeline, stage=_STAGE, timeout=seconds
            )
        except WorkbenchError as error:
            failed.add(reproducer.number)
            reason = error.findings[0].message if error.findings else error.summary
            if _ILLEGAL.match(reason):
                reason = "no lowering"
            finding = Diagnostic(
                f"{reproducer.name} {reproducer.types}: {reason}", reproducer.origin
            )
            findings.setdefault((reproducer.name, reproducer.origin), finding)
    return list(findings.values())
