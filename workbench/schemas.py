"""Ops' names, and their arguments by schema."""

from collections.abc import Iterable, Sequence
from typing import Any

from workbench.torch_private.eager import OpOverload, OpOverloadPacket, schema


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
