"""Writes in place: finding them in a trace, and refusing those that a region cannot express."""

import torch
from torch import Tensor

from workbench.core.tracing import markers
from workbench.errors import Diagnostic, Origin, WorkbenchError
from workbench.support.torch_private.eager import is_traceable, schema, storage


def mutates(node: torch.fx.Node) -> bool:
    return is_traceable(node.target) and schema(node.target).is_mutable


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
