"""Runs in the kernel of a notebook that is being shipped, and records what its checks found.

The exported cells run in a module of their own, so no other cell can rebind a name that they use.
"""

import json
import sys
import types
from pathlib import Path

from workbench.checking import check
from workbench.checking.oracle.oracle import Oracle
from workbench.checking.report import Report
from workbench.core import registry
from workbench.errors import notebook_shell
from workbench.support import schemas
from workbench.support.modules import bound_names

_MODULE = "workbench_exported"


def start(record: str, replaced: str | None) -> None:
    """The `replaced` module is hidden, or its cases and rules would take part."""
    shell, module = notebook_shell(), types.ModuleType(_MODULE)
    sys.modules[_MODULE] = module
    if replaced:
        sys.modules[replaced] = types.ModuleType(replaced)

    def export(_: str, cell: str) -> None:
        exec(compile(cell, shell.compile.cache(cell), "exec"), vars(module))
        shell.push({name: x for name, x in vars(module).items() if name in bound_names(cell)})

    def after_check(oracle: Oracle, report: Report) -> None:
        with open(record, "a") as file:
            print(json.dumps(_found(oracle, report)), file=file)

    Path(record).touch()
    shell.register_magic_function(export, "cell", "export")
    check.observers.append(after_check)


def _found(oracle: Oracle, report: Report) -> tuple[str, list[str]]:
    """The report if an exported function failed in it, and the ops on which one passed."""
    tested = oracle.tested
    if not (tested.compiler.is_ours and tested.compiler.workarounds):
        return "", []
    exported = {
        schemas.op_name(op)
        for table in tested.tables.values()
        for op, function in table.items()
        if any(d.module == _MODULE for d in registry.candidates(op, function, None)[:1])
    }
    has_failed = any(exported & {tested.name, *failure.applied} for failure in report.failures)
    passed = {op for outcome in report.passed if outcome.has_values for op in outcome.applied}
    return str(report) if has_failed else "", sorted(passed & exported)
