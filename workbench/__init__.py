"""Prototype op decompositions in torch; emit, lower, run and check them as MLIR."""

import importlib
from typing import TYPE_CHECKING, Any

from workbench.errors import WorkbenchError

if TYPE_CHECKING:
    from workbench.checking.bench import bench
    from workbench.checking.check import check
    from workbench.checking.draw import Draw
    from workbench.compiler.control.primitives import branch, loop
    from workbench.compiler.emit import emit
    from workbench.display.explorer import explore
    from workbench.display.shipping import ship_button
    from workbench.display.show import show
    from workbench.registry import decomposition, decomposition_table

__all__ = [
    "Draw",
    "WorkbenchError",
    "bench",
    "branch",
    "check",
    "decomposition",
    "decomposition_table",
    "emit",
    "explore",
    "loop",
    "ship_button",
    "show",
]

# The worker process imports this package too, and must start without torch.
_HOMES = {
    "Draw": "checking.draw",
    "bench": "checking.bench",
    "branch": "compiler.control.primitives",
    "check": "checking.check",
    "decomposition": "registry",
    "decomposition_table": "registry",
    "emit": "compiler.emit",
    "explore": "display.explorer",
    "loop": "compiler.control.primitives",
    "ship_button": "display.shipping",
    "show": "display.show",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'workbench' has no attribute {name!r}")
    return getattr(importlib.import_module(f"workbench.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
