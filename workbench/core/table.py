"""The decompositions, as a table for `torch.export` and stock torch-mlir."""

import functools
import inspect
import types
import warnings
from collections.abc import Callable
from typing import Any

from torch_mlir.extras.fx_decomp_util import get_decomposition_table

from workbench.core import in_stock, registry
from workbench.core.tracing.control import api
from workbench.support.schemas import op_name
from workbench.support.torch_private.eager import is_traceable

_REGIONS = "it uses wb.loop or wb.branch, which stock torch-mlir cannot import"


class Table(dict):
    """`left_out` maps the name of each op that has no entry to the reason."""

    left_out: dict[str, str]


def decomposition_table() -> Table:
    """`{OpOverload: function}` for `torch.export` and `torch_mlir.fx`.

    It holds torch-mlir's default table, your own ATen decompositions, and the built-in ones that
    [work in stock torch-mlir](ops.md#in-stock-torch-mlir). It has no variant for a target.
    `table.left_out` gives the reason for each other op, and a warning names those that are yours.
    """
    table = Table(get_decomposition_table())
    table.left_out = {}
    for op, first in candidates().items():
        name = op_name(op)
        if first.rank and (reason := in_stock.LEFT_OUT.get(name)):
            table.left_out[name] = reason
        elif not first.rank and _has_regions(first.function, set()):
            table.left_out[name] = _REGIONS
            warnings.warn(f"{name} is left out of the table: {_REGIONS}", stacklevel=2)
        else:
            table[op] = entry(first, table.get(op))
    return table


def candidates() -> dict[Any, registry.Decomposition]:
    """The first one for any target, of each op that `torch.export` knows."""
    found = (e for e in registry.entries() if not op_name(e.op).startswith("workbench."))
    return {e.op: d for e in found if is_traceable(e.op) for d in e.candidates(None)[:1]}


def entry(first: registry.Decomposition, default: Callable | None) -> Callable:
    """What the function declines goes to `default`, or else stays as it is."""
    if not (first.only or default):
        return first.function

    @functools.wraps(first.function)
    def decompose(*args: Any, **kwargs: Any) -> Any:
        is_taken = not first.only or first.only(*args, **kwargs)
        result = first.function(*args, **kwargs) if is_taken else NotImplemented
        return default(*args, **kwargs) if default and result is NotImplemented else result

    return decompose


def _has_regions(function: Any, seen: set) -> bool:
    """Whether it, or a function that it calls by a global name, names one of the two."""
    function = inspect.unwrap(function)
    if function in (api.loop, api.branch):
        return True
    if (
        not inspect.isfunction(function)
        or function in seen
        or function.__module__.startswith("torch")
    ):
        return False
    seen.add(function)
    names, scope = _names(function.__code__), function.__globals__
    used = [scope[name] for name in names if name in scope]
    modules = [x for x in used if inspect.ismodule(x) and x.__name__ == "workbench"]
    used += [getattr(x, name) for x in modules for name in names & {"loop", "branch"}]
    return any(_has_regions(x, seen) for x in used if inspect.isfunction(x))


def _names(code: types.CodeType) -> set[str]:
    return set(code.co_names).union(*map(_names, filter(inspect.iscode, code.co_consts)))
