"""What a model's library needs before its models can be traced. Only `transformers` needs any."""

import contextlib
import importlib
from collections.abc import Callable
from typing import Any

import torch

from workbench.support import tensors
from workbench.support.torch_private.eager import GROUPED_MM


def register_containers(values: Any) -> None:
    """A cache among them is made known to torch's pytree, as the library's own exporter does."""
    for kind in {*map(type, tensors.leaves(values))}:
        if any(base.__module__.startswith("transformers.") for base in kind.__mro__):
            with contextlib.suppress(ImportError):  # an older release, whose caches are refused
                exporter = importlib.import_module("transformers.exporters.exporter_dynamo")
                if exporter.is_cache_class(kind):
                    exporter.register_pytree_node(kind)


def equivalents() -> dict[Any, Callable]:
    """For each op that a library defines to stand for an ATen op, that op."""
    own = getattr(torch.ops.transformers, "grouped_mm_fallback", None)
    return {own.default: GROUPED_MM} if own else {}
