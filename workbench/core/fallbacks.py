"""PyTorch's or ONNX's own definition of an op: its candidate after upstream's pattern."""

import functools
from typing import Any

from workbench.core import registry
from workbench.core.tracing import rules
from workbench.support.torch_private import eager, prims


@functools.cache
def fallback(name: str) -> tuple[Any, registry.Decomposition] | None:
    """With the op of that name."""
    op, function = _definition(name)
    return (op, registry.Decomposition(function, registry.FALLBACK)) if function else None


def _definition(name: str) -> tuple[Any, registry.Function | None]:
    if name.startswith("onnx."):
        return name, _by_its_body if _has_body(name) else None
    if name not in eager.op_names() or eager.schema(op := registry.op_named(name)).is_mutable:
        return name, None
    return op, (rules.before_import() | prims.as_aten()).get(op) or eager.decomposition_of(op)


def _has_body(name: str) -> bool:
    import onnx

    schemas = (s for s in onnx.defs.get_all_schemas_with_history() if f"onnx.{s.name}" == name)
    return any(s.has_function or s.has_context_dependent_function for s in schemas)  # type: ignore[attr-defined]


def _by_its_body(*operands: Any, **attributes: Any) -> Any:
    return registry.FUNCTION_BODY
