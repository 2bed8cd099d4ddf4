"""Ops by name, and their arguments by schema."""

import difflib
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from workbench.errors import WorkbenchError
from workbench.torch_private.eager import OpOverload, OpOverloadPacket, op_names, schema


def op_name(op: OpOverload | str) -> str:
    """As torch-mlir spells it, less the dialect: `aten.nonzero`, `onnx.NonZero`."""
    return str(op).removesuffix(".default")


def is_op(subject: object) -> bool:
    return isinstance(subject, OpOverload | OpOverloadPacket | str)


def bind(op: OpOverload, values: Iterable) -> tuple[list, dict[str, Any]]:
    """Values in the order of the op's schema, as the arguments and keywords of a call."""
    pairs = list(zip(schema(op).arguments, values, strict=False))
    args = [value for argument, value in pairs if not argument.kwarg_only]
    return args, {argument.name: value for argument, value in pairs if argument.kwarg_only}


def in_schema_order(op: OpOverload, args: Sequence, kwargs: dict[str, Any]) -> tuple:
    """The reverse of `bind`, with defaults for what is left out before the last keyword."""
    rest = schema(op).arguments[len(args) :]
    count = max((n for n, argument in enumerate(rest, 1) if argument.name in kwargs), default=0)
    return (
        *args,
        *(kwargs.get(argument.name, argument.default_value) for argument in rest[:count]),
    )


def find_op(name: str, registered: Iterable[Any] = ()) -> OpOverload | str:
    """The op that a command line names, such as `aten.median.dim` or `onnx.Loop`."""
    name = name.strip().removeprefix("torch.ops.").removeprefix("torch.").replace("::", ".")
    if name.lower().startswith("onnx."):
        import onnx

        known = [f"onnx.{found.name}" for found in onnx.defs.get_all_schemas()]
        known += [op for op in registered if isinstance(op, str)]
    else:
        known = op_names()
        has_namespace = any(other.startswith(f"{name.partition('.')[0]}.") for other in known)
        name = op_name(name if has_namespace else f"aten.{name}")
    if name not in known:
        raise WorkbenchError(f"there is no op {name}{_advice(name, known)}")
    if name.startswith("onnx."):
        return name
    namespace, packet, overload, *_ = [*name.split("."), "default"]
    return getattr(getattr(getattr(torch.ops, namespace), packet), overload)


def _advice(name: str, known: list[str]) -> str:
    overloads = sorted(n for n in known if n.startswith(f"{name}.") and "out" not in n)
    lowered = {n.lower(): n for n in known}
    similar = [lowered[n] for n in difflib.get_close_matches(name.lower(), lowered, 4, 0.75)]
    return f": did you mean {', '.join(overloads or similar)}?" if overloads or similar else ""
