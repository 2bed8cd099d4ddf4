"""A digest of all that a function's trace can depend on, or None where that cannot be known.

It follows code, defaults, closures and globals into the user's helpers and objects. Whatever it
does not understand makes the function one that is traced every time.
"""

import dis
import functools
import sys
import types
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from workbench import memo, registry, tensors
from workbench.compiler.tracing import frames
from workbench.errors import WorkbenchError

_STATELESS = {
    "builtins",
    "collections",
    "functools",
    "itertools",
    "math",
    "operator",
    "torch",
    "typing",
    "workbench",
}
_OPAQUE_NAMES = {
    "eval",
    "exec",
    "globals",
    "open",
    "input",
    "__import__",
    "random",
    "load",
    "from_file",
}
_PLAIN = (
    bool,
    int,
    float,
    complex,
    str,
    bytes,
    range,
    slice,
    type(None),
    type(...),
    torch.dtype,
    torch.device,
    torch.layout,
    torch.memory_format,
)
_MOST_OBJECTS, _LARGEST_TENSOR = 5000, 2**20


class _Unknowable(Exception):
    pass


def fingerprint(function: object, *context: Any) -> bytes | None:
    """`context` is plain data that the trace also depends on."""
    try:
        parts = list(_Walk().parts([function, _state_of_torch()]))
        return memo.digest(parts, repr(context))
    except (_Unknowable, WorkbenchError, RecursionError):
        return None


def _state_of_torch() -> list:
    """Its settings, and whatever has been patched into it."""
    members = [
        m for owner in (torch, torch.nn.functional, torch.Tensor) for m in vars(owner).values()
    ]
    functions = [
        m for m in members if isinstance(m, types.FunctionType | types.BuiltinFunctionType)
    ]
    files = [(f, f.__code__.co_filename) for f in functions if isinstance(f, types.FunctionType)]
    patches = [f for f, file in files if "-packages" not in file and frames.is_users(file)]
    autocast = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")
    return [torch.get_default_dtype(), autocast, hash(tuple(map(id, functions))), patches]


def _is_library(module: str | None) -> bool:
    name = module or ""
    return name.partition(".")[0] in _STATELESS and not name.startswith(
        ("workbench.ops", "workbench.checking")
    )


class _Walk:
    def __init__(self) -> None:
        self.seen: dict[int, tuple[int, Any]] = {}

    def parts(self, value: Any) -> Iterator[Any]:
        if type(value) in _PLAIN or (registry.is_op(value) and str(value).startswith("aten.")):
            yield repr(value)
        elif id(value) in self.seen:
            yield self.seen[id(value)][0]
        elif len(self.seen) > _MOST_OBJECTS:
            raise _Unknowable
        else:
            self.seen[id(value)] = (len(self.seen), value)
            yield type(value).__qualname__
            for part in self._contents(value):
                yield from self.parts(part)
            yield "end"

    def _contents(self, value: Any) -> list:
        if tensors.is_array(value):
            if np.prod(value.shape) > _LARGEST_TENSOR:
                raise _Unknowable
            array = tensors.to_numpy(value)
            return [
                array.dtype.name,
                array.shape,
                array.tobytes(),
                value.stride() if isinstance(value, torch.Tensor) else value.strides,
                getattr(value, "__dict__", None),
            ]
        if isinstance(value, list | tuple | set | frozenset | dict | types.MappingProxyType):
            items = list(value.items() if hasattr(value, "items") else value)
            factory = getattr(value, "default_factory", None)
            return [type(value), factory, *items, *getattr(value, "__dict__", {}).items()]
        if isinstance(value, types.CodeType):
            if (
                _OPAQUE_NAMES & set(value.co_names)
                or dis.opmap["IMPORT_NAME"] in value.co_code[::2]
            ):
                raise _Unknowable
            if "ops" in value.co_names and not {"aten", "prims", "workbench"} >= set(
                value.co_names
            ) & set(torch.ops):
                raise _Unknowable  # an op of the user's own, whose kernel is out of sight
            place = [value.co_filename, value.co_firstlineno, value.co_linetable, value.co_name]
            return [*place, value.co_code, value.co_consts, value.co_names, value.co_varnames]
        if value is torch.ops.aten:
            return []
        if isinstance(value, types.ModuleType):
            return self._module(value)
        if isinstance(value, functools.partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, types.MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, property):
            return [value.fget]
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        if isinstance(value, types.FunctionType) and not _is_library(
            value.__globals__.get("__name__")
        ):
            return self._function(value)
        if isinstance(value, types.FunctionType):  # a library's, though it may wrap the user's
            wrapped = [vars(value)] if hasattr(value, "__wrapped__") else []
            made_on_the_spot = "<locals>" in value.__code__.co_qualname and not wrapped
            return [
                value.__qualname__,
                value.__module__,
                *wrapped,
                *(_cells(value) if made_on_the_spot else ()),
            ]
        if isinstance(value, types.BuiltinFunctionType | types.MethodDescriptorType):
            owner = getattr(value, "__self__", None)
            return [value.__qualname__, None if isinstance(owner, type) else owner]
        if isinstance(value, type):
            if _is_library(value.__module__):
                return [value.__module__, value.__qualname__]
            own = {
                k: v
                for k, v in vars(value).items()
                if k not in ("__dict__", "__weakref__", "__annotations__")
            }
            return [type(value), value.__bases__, own]
        if isinstance(value, torch.nn.Module) or _is_plain_object(value):
            return [type(value), vars(value)]
        raise _Unknowable

    def _function(self, function: Any) -> list:
        names = sorted(_names(function.__code__))
        used = {name: function.__globals__[name] for name in names if name in function.__globals__}
        return [
            function.__code__,
            function.__defaults__,
            function.__kwdefaults__,
            vars(function),
            _cells(function),
            used,
        ]

    def _module(self, module: types.ModuleType) -> list:
        if _is_library(module.__name__) and not module.__name__.startswith("torch.ops"):
            return [module.__name__]
        if module.__name__.partition(".")[0] in sys.stdlib_module_names or not hasattr(
            module, "__file__"
        ):
            raise _Unknowable
        return [{name: value for name, value in vars(module).items() if not name.startswith("__")}]


def _is_plain_object(value: Any) -> bool:
    """One whose whole state is its attributes."""
    bases = type(value).__mro__[:-1]
    written_in_python = not registry.is_op(value) and all(
        base.__flags__ & (1 << 9) and "__slots__" not in vars(base) for base in bases
    )
    return isinstance(value, types.SimpleNamespace) or (
        written_in_python and hasattr(value, "__dict__")
    )


def _cells(function: Any) -> list:
    try:
        return [cell.cell_contents for cell in function.__closure__ or ()]
    except ValueError:  # one is not yet set
        raise _Unknowable from None


def _names(code: types.CodeType) -> set[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return set(code.co_names).union(*map(_names, inner))
