"""Rewrites the table in docs/results.md from real runs: `make support`."""

import itertools
import re
from pathlib import Path

import workbench as wb
from workbench.core import registry
from workbench.support import files
from workbench.support.common.targets import lowered_targets
from workbench.support.schemas import op_name

CASES = 16
PAGE = Path(__file__).parents[1] / "docs" / "results.md"
COLUMNS = list(itertools.product(lowered_targets(), [False, True]))


def reason(outcome):
    """The first line of a refusal, less its stage and the op that it arose in."""
    return re.sub(r"^\[[\w-]+\] (aten\.[\w.]+: )?", "", outcome.detail.splitlines()[0])


def cell(op, target, dynamic, reasons):
    options = {"targets": [target], "dynamic": dynamic, "cases": CASES}
    report = wb.check(op, **options)
    assert not report.failures, report
    right = sum(outcome.target == target for outcome in report.passed)
    why = set(map(reason, report.refusals))
    notes = sorted(reasons.setdefault(text, len(reasons) + 1) for text in sorted(why))
    return f"{right}" + (f" ({', '.join(map(str, notes))})" if notes else "")


def table():
    reasons = {}
    heads = [f"{target}, {'dynamic' if dynamic else 'static'}" for target, dynamic in COLUMNS]
    rows = [[f"right, of {CASES}", *heads], ["---"] * (1 + len(heads))]
    with_cases = {entry.op for entry in registry.entries() if entry.cases}
    for op in sorted(with_cases & wb.decomposition_table().keys(), key=str):
        rows.append([f"`{op_name(op)}`", *(cell(op, *c, reasons) for c in COLUMNS)])
        print(rows[-1], flush=True)
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([*lines, "", *(f"{number}. {text}" for text, number in reasons.items())])


if __name__ == "__main__":
    before, _, after = PAGE.read_text().split("<!-- generated -->")
    page = f"{before}<!-- generated -->\n\n{table()}\n\n<!-- generated -->{after}"
    files.write_atomically(PAGE, page.encode())
