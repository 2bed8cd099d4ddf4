"""Prototype op decompositions in torch; emit, lower, run and check them as MLIR."""

import importlib
from typing import TYPE_CHECKING, Any

from workbench.errors import WorkbenchError, notebook_shell

if TYPE_CHECKING:
    from workbench.benchmarking.bench import bench
    from workbench.checking.cases.draw import Draw
    from workbench.checking.check import check
    from workbench.compiler.program import emit
    from workbench.display.explorer import explore
    from workbench.display.shipping import ship_button
    from workbench.display.show import show
    from workbench.registry import FUNCTION_BODY, decomposition, decomposition_table
    from workbench.tracing.control.primitives import branch, loop
    from workbench.tracing.upstream import upstream
    from workbench.triaging.triage import triage

# The worker process imports this package too, and must start without torch.
_HOMES = {
    "Draw": "checking.cases.draw",
    "FUNCTION_BODY": "registry",
    "bench": "benchmarking.bench",
    "branch": "tracing.control.primitives",
    "check": "checking.check",
    "decomposition": "registry",
    "decomposition_table": "registry",
    "emit": "compiler.program",
    "explore": "display.explorer",
    "loop": "tracing.control.primitives",
    "ship_button": "display.shipping",
    "show": "display.show",
    "triage": "triaging.triage",
    "upstream": "tracing.upstream",
}
__all__ = ["WorkbenchError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'workbench' has no attribute {name!r}")
    return getattr(importlib.import_module(f"workbench.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


if notebook_shell():
    importlib.import_module("workbench.display.head_start").take()
