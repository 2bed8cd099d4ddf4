"""Arguments as text that one can edit, such as `tensor([1, nan], float32)`. It is never run."""

import ast
import functools
import math
from typing import Any

import torch

from workbench.errors import WorkbenchError, first_line
from workbench.support.tensors import dtype_name

MOST_ELEMENTS = 10**6
_NAMES = {"nan": math.nan, "inf": math.inf}
_MAKERS = ("tensor", "zeros", "ones", "arange")


def spelt(value: Any) -> str | None:
    """None for what has no such text."""
    if isinstance(value, torch.Tensor):
        made = f"tensor({value.tolist()}" if value.numel() else f"zeros({list(value.shape)}"
        return f"{made}, {spelt(value.dtype)})"
    if isinstance(value, list | tuple):
        parts = list(map(spelt, value))
        return None if None in parts else f"[{', '.join(map(str, parts))}]"
    if isinstance(value, torch.dtype):
        return dtype_name(value)
    return repr(value) if isinstance(value, int | float | str | None) else None


def parsed(text: str) -> Any:
    try:
        return _value(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, ValueError, TypeError, RuntimeError, MemoryError, OverflowError) as error:
        raise WorkbenchError(
            f"cannot read {text[:60]!r} ({first_line(error)}): write numbers, lists, None, "
            "tensor([1, nan], float32) or zeros([2, 0], int64)"
        ) from None


def as_kind(value: Any, kind: str) -> Any:
    """`kind` is a type of a schema, such as `List[Optional[Tensor]]`. A list may be a tensor."""
    outer, _, inner = kind.removesuffix("]").partition("[")
    if outer == "Optional":
        return None if value is None else as_kind(value, inner)
    if outer == "List" and "Tensor" in inner:
        if not isinstance(value, list):
            raise WorkbenchError(
                "this is not a list of tensors: write one, such as [[0, 1], [2, 0]]"
            )
        return [as_kind(element, inner) for element in value]
    if outer != "Tensor" or torch.is_tensor(value):
        return value
    if not isinstance(value, list):
        raise WorkbenchError("this is not a tensor: write a list such as [1, 0], or tensor(5)")
    return as_tensor(value)


def as_tensor(value: Any, wanted: torch.dtype | None = None) -> torch.Tensor:
    """In the dtype that is `wanted`, unless that would lose a fraction or it names its own."""
    if torch.is_tensor(value):
        return value
    try:
        x = torch.tensor(value)
        return (
            torch.tensor(value, dtype=wanted) if wanted and torch.can_cast(x.dtype, wanted) else x
        )
    except (ValueError, TypeError, RuntimeError) as error:
        raise WorkbenchError(f"this is not a tensor ({first_line(error)})") from None


def _name(node: ast.expr) -> str:
    match node:
        case ast.Name(name) | ast.Attribute(ast.Name("torch" | "math"), name):
            return name
    return ""


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.List(elements) | ast.Tuple(elements):
            return list(map(_value, elements))
        case ast.UnaryOp(ast.USub(), operand):
            return -_value(operand)
        case ast.Call(ast.Name("float"), [ast.Constant(str(number))], []):
            return float(number)
        case ast.Call(maker, args, [] | [ast.keyword("dtype")] as named) if _name(maker) in _MAKERS:
            return _made(_name(maker), [*map(_value, [*args, *(k.value for k in named)])])
    if (name := _name(node)) in _NAMES:
        return _NAMES[name]
    if isinstance(vars(torch).get(name), torch.dtype):
        return getattr(torch, name)
    raise ValueError(f"{ast.unparse(node)[:30]} is not a value")


def _made(maker: str, args: list) -> torch.Tensor:
    dtype = args.pop() if args and isinstance(args[-1], torch.dtype) else None
    make = functools.partial(getattr(torch, maker), *args, dtype=dtype)
    if maker != "tensor" and make(device="meta").numel() > MOST_ELEMENTS:
        raise ValueError(f"more than {MOST_ELEMENTS} elements")
    return make()
