"""Ops' names, and their arguments by schema."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch

from workbench.support.torch_private.eager import OpOverload, OpOverloadPacket, schema

_ENUMS = {
    "ScalarType": "TORCH_DTYPE_TO_INT",
    "Layout": "TORCH_LAYOUT_TO_INT",
    "MemoryFormat": "TORCH_MEMORY_FORMAT_TO_INT",
}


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
    return *args, *(kwargs.get(argument.name, default(argument)) for argument in rest[:count])


def default(argument: torch.Argument) -> Any:
    return as_python(argument.default_value, argument)


def as_python(value: Any, argument: torch.Argument) -> Any:
    """IR and schemas have a number for a dtype, a layout or a memory format."""
    kind = str(argument.real_type).removeprefix("Optional[").removesuffix("]")
    if value is not None and kind in _ENUMS:
        from torch_mlir.extras import fx_importer  # slow, and registering an op does without

        numbers = getattr(fx_importer, _ENUMS[kind])
        return next(member for member, number in numbers.items() if number == value)
    return torch.device(value) if value is not None and kind == "Device" else value
