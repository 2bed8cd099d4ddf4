"""Writes in place: finding them in a trace, and refusing those that a region cannot express."""

import operator
from typing import Any

import torch
from torch import Tensor

from workbench.core.tracing import markers
from workbench.errors import Diagnostic, Origin, WorkbenchError
from workbench.support.torch_private.eager import is_traceable, schema, storage


def mutates(node: torch.fx.Node) -> bool:
    return is_traceable(node.target) and schema(node.target).is_mutable


def writes_to_a_constant(node: torch.fx.Node) -> bool:
    """Or to a view of one."""
    x: Any = node.kwargs.get("out") or node.args[0]
    while isinstance(x, torch.fx.Node) and x.op == "call_function" and _is_a_view(x):
        x = x.args[0]
    return getattr(x, "op", None) == "get_attr"


def _is_a_view(node: torch.fx.Node) -> bool:
    if node.target is operator.getitem:
        return True
    is_fresh = node.target is torch.ops.aten.lift_fresh.default
    return is_traceable(node.target) and node.target.is_view and not is_fresh


def located(node: torch.fx.Node) -> list[Diagnostic]:
    return [Diagnostic(str(node.target), Origin(node.meta["lines"]))]


def require_local_writes(graph: torch.fx.Graph) -> None:
    """A write to a captured tensor would reach the next iteration, which a region cannot say."""
    made: list[set] = [set()]  # the storages that each open region has made
    for node in graph.nodes:
        kind = node.args[0] if node.target is markers.MARK else None
        if kind in markers.CLOSING:
            made.pop()
        if kind in markers.OPENING:
            made.append(set())
        if mutates(node):
            written = [node.args[0], node.kwargs.get("out")] if node.args else []
            if any(_storage_of(x) in outer for x in written if x for outer in made[:-1]):
                raise WorkbenchError(
                    "a loop or branch writes in place to a tensor from outside it: "
                    "carry the tensor or return it, or write to a clone",
                    located(node),
                )
        elif (memory := _storage_of(node)) and not any(memory in s for s in made):
            made[-1].add(memory)


def _storage_of(node: object) -> int | None:
    value = getattr(node, "meta", {}).get("val")
    return storage(value) if isinstance(value, Tensor) else None
