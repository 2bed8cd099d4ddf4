"""Running one of torch-mlir's pipelines, and finding every op at fault when it fails."""

import re
import time

from workbench.compiler.rewrite.isolate import isolate_ops
from workbench.errors import Crash, Finding, NoLowering, Refusal, TimedOut, WorkbenchError
from workbench.registry import STATIC_TARGETS
from workbench.runtime import mlir, worker
from workbench.runtime.reproduce import opt_command

_PROBE_SECONDS = 10.0  # one op alone takes milliseconds
_SEARCH_SECONDS = 60.0
_ILLEGAL = re.compile(r"failed to legalize operation 'torch\.")  # and then the op's whole text


def run_pipeline(
    code: bytes, stage: str, pipeline: str, timeout: float | None, then: str = ""
) -> bytes:
    """`then` is what would run next, so that one error can list the ops that fail there too."""
    try:
        return worker.compute(mlir.transform, code, pipeline, step=stage, timeout=timeout)
    except WorkbenchError as error:
        if error.stage is None:  # a bad setting, and nothing ran
            raise
        failure = error
    whole = f"{pipeline},{then}" if then else pipeline
    culprits = _culprits(code, whole, min(_PROBE_SECONDS, worker.time_limit(timeout)))
    command = opt_command(code, pipeline)
    findings = culprits or failure.findings
    if isinstance(failure, Crash):
        crash = TimedOut if isinstance(failure, TimedOut) else Crash
        raise crash(f"the compiler {failure.summary}", findings, stage=stage, command=command)
    kind: type[WorkbenchError] = NoLowering
    summary = "the pipeline failed"
    if culprits:
        summary = "these ops do not lower: write a decomposition for each, or use another target"
        if stage in STATIC_TARGETS and all("?" in c.message.partition(":")[0] for c in culprits):
            kind, summary = (
                Refusal,
                f"on {stage} these ops need static shapes: drop the `?`, or use linalg",
            )
    raise kind(summary, findings, stage=stage, command=command)


def _culprits(code: bytes, pipeline: str, seconds: float) -> list[Finding]:
    """A pipeline stops at its first failure, and a crash names nothing, so try each op alone."""
    try:
        specimens = worker.call(isolate_ops, code, step="finding the ops at fault")
    except WorkbenchError:
        return []
    deadline = time.monotonic() + _SEARCH_SECONDS
    failed: set[int] = set()
    findings: dict[tuple, Finding] = {}
    for specimen in specimens:
        if specimen.contains & failed:
            continue
        if time.monotonic() > deadline:
            return [*findings.values(), Finding("(time ran out before every op was tried)")]
        try:
            worker.call(
                mlir.transform, specimen.code, pipeline, step=specimen.name, timeout=seconds
            )
        except WorkbenchError as error:
            failed.add(specimen.number)
            reason = error.findings[0].message if error.findings else error.summary
            if _ILLEGAL.match(reason):
                reason = "no lowering"
            finding = Finding(f"{specimen.name} {specimen.types}: {reason}", specimen.origin)
            findings.setdefault((specimen.name, specimen.origin), finding)
    return list(findings.values())
