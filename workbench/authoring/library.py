"""What the notebooks of the op library share."""

from typing import Any

from workbench import registry
from workbench.checking.cases.onnx_models import with_results
from workbench.checking.check import check, routes_of
from workbench.checking.judging import subjects
from workbench.checking.judging.judge import Judge
from workbench.errors import WorkbenchError
from workbench.targets import JIT, LINALG


def check_beside_upstream(*ops: Any, jobs: int = 0, **options: Any) -> None:
    """Asserts that each op passes `wb.check`, and prints what upstream makes of its first case."""
    for op in ops:
        report = check(op, jobs=jobs, **options).assert_ok()
        print(f"{report.subject}: {len(report.passed)} correct")
        print(f"  upstream alone: {_upstream(op, report.passed[0].inputs)}"[:200])


def _upstream(op: Any, case: tuple) -> str:
    """One attempt with static shapes and one with dynamic ones. Shrinking would take seconds."""
    found, targets = registry.registration(op), [LINALG.name]
    try:
        subject = subjects.find(found[0].op if found else op, None, targets, None, decompose=False)
    except WorkbenchError as error:
        return error.summary
    judge, routes = (
        Judge(subject, targets, None),
        routes_of(subject, [case], [JIT.name], None, False),
    )
    if isinstance(subject, subjects.OnnxOp):
        case = with_results(case[0], judge.expect(case).results), *case[1:]
    for outcome in (judge.attempt(route, case) for route in routes):
        if outcome.status == "passed":
            continue
        first, *findings = outcome.detail.splitlines()
        reason = first if outcome.results or not findings else findings[0].strip()
        return f"{outcome.verdict}: {reason}"
    return "correct on that case"
