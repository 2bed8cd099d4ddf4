"""Arguments as text that one can edit, such as `tensor([1, nan], float32)`. It is never run."""

import ast
import math
from typing import Any

import torch

from workbench.errors import WorkbenchError, first_line
from workbench.tensors import dtype_name

MOST_ELEMENTS = 10**6
_NAMES = {"nan": math.nan, "inf": math.inf}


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
    except (SyntaxError, ValueError, TypeError, RuntimeError, MemoryError) as error:
        raise WorkbenchError(
            f"cannot read {text[:60]!r} ({first_line(error)}): write numbers, lists, None, "
            "tensor([1, nan], float32) or zeros([2, 0], int64)"
        ) from None


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.List(elements) | ast.Tuple(elements):
            return list(map(_value, elements))
        case ast.UnaryOp(ast.USub(), operand):
            return -_value(operand)
        case ast.Name(name) if name in _NAMES:
            return _NAMES[name]
        case ast.Name(name) if isinstance(getattr(torch, name, None), torch.dtype):
            return getattr(torch, name)
        case ast.Call(ast.Name("tensor" | "zeros" as maker), [contents, *rest], []) if (
            len(rest) < 2
        ):
            data = _value(contents)
            if maker == "zeros" and math.prod(map(int, data)) > MOST_ELEMENTS:
                raise ValueError(f"more than {MOST_ELEMENTS} elements")
            return getattr(torch, maker)(data, dtype=next(map(_value, rest), None))
    raise ValueError(f"{ast.unparse(node)[:30]} is not a value")
