"""What the notebooks of the op library share."""

from typing import Any

from workbench import registry
from workbench.checking.check import check
from workbench.errors import WorkbenchError
from workbench.targets import LINALG


def check_beside_upstream(*ops: Any, jobs: int = 0, **options: Any) -> None:
    """Asserts that each op passes `wb.check`, and prints what upstream makes of its first case."""
    for op in ops:
        report = check(op, jobs=jobs, **options).assert_ok()
        print(f"{report.subject}: {len(report.passed)} correct")
        print(f"  upstream alone: {_upstream(op, report.passed[0].inputs)}"[:200])


def _upstream(op: Any, case: tuple) -> str:
    found = registry.registration(op)
    try:
        report = check(found[0].op if found else op, *case, targets=[LINALG.name], decompose=False)
    except WorkbenchError as error:
        return error.summary
    for outcome in [*report.failures, *report.refusals]:
        first, *findings = outcome.detail.splitlines()
        reason = first if outcome.results or not findings else findings[0].strip()
        return f"{outcome.verdict}: {reason}"
    return "correct on that case"
