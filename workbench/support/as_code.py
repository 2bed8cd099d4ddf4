"""Values and the user's functions, written out as Python that stands alone."""

import ast
import contextlib
import inspect
import linecache
import math
import types
from collections.abc import Callable
from typing import Any

import torch

from workbench.support import frames
from workbench.support.sources.load import is_model
from workbench.support.tensors import dtype_name
from workbench.support.torch_private.eager import OpOverload, OpOverloadPacket

MOST_ELEMENTS = 10_000  # of a tensor whose values are written out

_PLAIN: tuple[type, ...] = (type(None), bool, int, float, complex, str, bytes, range, slice)
_PLAIN += (torch.dtype, torch.layout, torch.memory_format)

Definition = ast.FunctionDef | ast.Lambda


def as_text(value: Any) -> str:
    if is_model(value):
        import onnx

        return onnx.printer.to_text(value)
    return str(value)


def as_python(value: Any, most: int = MOST_ELEMENTS) -> str:
    """Code that makes `value`, given `torch`, `nan` and `inf`. `...` stands for what has none."""
    if isinstance(value, list | tuple):
        parts = ", ".join(as_python(part, most) for part in value)
        return f"[{parts}]" if isinstance(value, list) else f"({parts},)" if value else "()"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{as_python(k)}: {as_python(v)}" for k, v in value.items()) + "}"
    if isinstance(value, OpOverload | OpOverloadPacket):
        return f"torch.ops.{value}"
    if isinstance(value, torch.device):
        return f"torch.{value!r}"
    if isinstance(value, torch.Tensor):
        return _tensor(value, most)
    if is_model(value):
        return repr(as_text(value))
    return repr(value) if type(value) in _PLAIN else "..."


def as_data(value: Any) -> Any:
    """For JSON. That has no NaN or infinity, so they are strings."""
    if isinstance(value, list | tuple):
        return list(map(as_data, value))
    if isinstance(value, torch.Tensor):
        values = as_data(value.tolist()) if value.numel() <= MOST_ELEMENTS else None
        return {"dtype": dtype_name(value.dtype), "shape": list(value.shape), "values": values}
    is_number = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
    return value if is_number or value is None else as_text(value)


def _tensor(x: torch.Tensor, most: int) -> str:
    if not 0 < x.numel() <= most:
        return f"torch.zeros({list(x.shape)}, dtype={x.dtype})"
    values = f"torch.tensor({x.tolist()}, dtype={x.dtype})"
    if x.is_contiguous() or 0 in x.stride():
        return values
    return f"torch.empty_strided({list(x.shape)}, {x.stride()}, dtype={x.dtype}).copy_({values})"


def reached(function: Callable, found: dict[str, Any] | None = None) -> dict[str, Any]:
    """The outer names that a function of the user's reads, itself or by its helpers."""
    found = {} if found is None else found
    if definition := _definition(function):
        function = inspect.unwrap(function)
        outer = dict(function.__globals__)
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            with contextlib.suppress(ValueError):  # it is not bound yet
                outer[name] = cell.cell_contents
        own = {*function.__code__.co_varnames, *function.__code__.co_cellvars}
        for node in ast.walk(definition):
            name = node.id if isinstance(node, ast.Name) else ""
            if name in outer and name not in own and name not in found:
                found[name] = None  # a function may call itself
                reached(outer[name], found)
                del found[name]
                found[name] = outer[name]  # after what it needs
    return found


def script(named: dict[str, Any]) -> str:
    """Statements that bind these names, and those that they read."""
    needed: dict[str, Any] = {}
    for name, value in named.items():
        reached(value, needed)
        needed[name] = value
    statements = [_statement(name, value) for name, value in needed.items()]
    imports = [s for s in statements if s.startswith(("import ", "from "))]
    head = ["from math import inf, nan", "import torch", "import workbench", *imports]
    rest = [statement for statement in statements if statement not in imports]
    return "\n\n".join(["\n".join(dict.fromkeys(head)), *rest])


def _statement(name: str, value: Any) -> str:
    if isinstance(value, types.ModuleType):
        if value.__name__.startswith("torch.ops"):
            return f"{name} = {value.__name__}"
        return f"import {value.__name__}" + ("" if name == value.__name__ else f" as {name}")
    if definition := _definition(value):
        if isinstance(definition, ast.Lambda):
            return f"{name} = {ast.unparse(definition)}"
        alias = "" if name == definition.name else f"\n{name} = {definition.name}"
        return ast.unparse(definition) + alias
    home, known_as = inspect.getmodule(value), getattr(value, "__name__", "")
    if home and home.__name__ != "__main__" and getattr(home, known_as, None) is value:
        return f"from {home.__name__} import {known_as} as {name}".removesuffix(f" as {known_as}")
    code = as_python(value)
    is_whole = "..." not in code or isinstance(value, str)
    return f"{name} = {code}" + (
        "" if is_whole else f"  # fill in: a {type(value).__name__} has no literal"
    )


def _definition(function: Any) -> Definition | None:
    """Without annotations, or the decorator that registers it. None if it is not the user's."""
    code = getattr(inspect.unwrap(function), "__code__", None) if callable(function) else None
    if not isinstance(code, types.CodeType) or not frames.is_users(code.co_filename):
        return None
    if frames.is_shipped(code.co_filename):
        return None
    try:
        tree = ast.parse("".join(linecache.getlines(code.co_filename)))
    except SyntaxError:  # the file has changed since
        return None
    for node in reversed(list(ast.walk(tree))):  # of two on a line, the inner one first
        if isinstance(node, ast.FunctionDef | ast.Lambda) and _compiles_to(node, code):
            if isinstance(node, ast.FunctionDef):
                kept = (d for d in node.decorator_list if "decomposition(" not in ast.unparse(d))
                node.decorator_list = list(kept)
            return _drop_annotations(node)
    return None


def _compiles_to(node: Definition, code: types.CodeType) -> bool:
    if isinstance(node, ast.FunctionDef):
        first = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
        return (node.name, first) == (code.co_name, code.co_firstlineno)
    body = node.body
    span = body.lineno, body.end_lineno, body.col_offset, body.end_col_offset
    return code.co_name == "<lambda>" and span in code.co_positions()


def _drop_annotations(definition: Definition) -> Definition:
    for node in ast.walk(definition):
        if isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.FunctionDef):
            node.returns = None
        elif isinstance(node, ast.AnnAssign):
            node.annotation = ast.Name("object")
    return definition
