"""What the notebooks of the op library share."""

from typing import Any

from workbench.checking.cases.onnx_models import with_results
from workbench.checking.check import check, configs_of
from workbench.checking.oracle import under_test
from workbench.checking.oracle.oracle import Oracle
from workbench.checking.oracle.outcome import in_words
from workbench.core import registry
from workbench.errors import WorkbenchError
from workbench.support.common.records import STOCK
from workbench.support.common.targets import JIT, LINALG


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
        tested = under_test.find(found[0].op if found else op, None, targets, None, STOCK)
    except WorkbenchError as error:
        return error.summary
    oracle, configs = (
        Oracle(tested, targets, None),
        configs_of(tested, [case], [JIT.name], None),
    )
    if isinstance(tested, under_test.OnnxOp):
        case = with_results(case[0], oracle.expect(case).results), *case[1:]
    for outcome in (oracle.attempt(config, case) for config in configs):
        if outcome.status == "passed":
            continue
        first, *findings = outcome.detail.splitlines()
        reason = first if outcome.results or not findings else findings[0].strip()
        return f"{in_words(outcome.verdict)}: {reason}"
    return "correct on that case"
