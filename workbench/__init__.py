"""Prototype op decompositions in torch; emit, lower, run and check them as MLIR."""

import importlib
from typing import TYPE_CHECKING, Any

from workbench.errors import WorkbenchError, notebook_shell

if TYPE_CHECKING:
    from workbench.checking.cases.draw import Draw
    from workbench.checking.check import check
    from workbench.core.program import emit
    from workbench.core.registry import FUNCTION_BODY, decomposition, reset
    from workbench.core.table import decomposition_table
    from workbench.core.tracing.control.api import branch, loop
    from workbench.core.tracing.upstream import upstream
    from workbench.notebook.display.explorer import explore
    from workbench.notebook.display.shipping import ship_button
    from workbench.notebook.display.show import show
    from workbench.tools.bench.run import bench
    from workbench.tools.triage.run import triage

# The worker process imports this package too, and must start without torch.
_HOMES = {
    "Draw": "checking.cases.draw",
    "FUNCTION_BODY": "core.registry",
    "bench": "tools.bench.run",
    "branch": "core.tracing.control.api",
    "check": "checking.check",
    "decomposition": "core.registry",
    "decomposition_table": "core.table",
    "emit": "core.program",
    "explore": "notebook.display.explorer",
    "loop": "core.tracing.control.api",
    "reset": "core.registry",
    "ship_button": "notebook.display.shipping",
    "show": "notebook.display.show",
    "triage": "tools.triage.run",
    "upstream": "core.tracing.upstream",
}
__all__ = ["WorkbenchError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'workbench' has no attribute {name!r}")
    return getattr(importlib.import_module(f"workbench.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


if notebook_shell():
    importlib.import_module("workbench.notebook.display.head_start").take()
