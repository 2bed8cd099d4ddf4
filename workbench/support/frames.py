"""Finding the user's own lines on the Python stack."""

import inspect
import itertools
import linecache
import re
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any

import torch

from workbench.errors import Lines

_PACKAGE = Path(__file__).parents[1]
_OURS, _SHIPPED = f"{_PACKAGE}/", f"{_PACKAGE}/ops/"
_TORCH = str(Path(torch.__file__).parent) + "/"
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_MOST_LINES = 8

Place = tuple[FrameType, int]


def is_shipped(file: str) -> bool:
    return file.startswith(_SHIPPED)


def is_users(file: str) -> bool:
    if is_shipped(file):
        return True
    if file.startswith((_OURS, _TORCH, "<eval_with_key>", "<frozen ")):
        return False
    return not file.startswith(_STANDARD_LIBRARY) or "-packages" in file


def _inside_trace(places: Iterable[Place]) -> Iterator[Place]:
    return itertools.takewhile(lambda p: p[0].f_code.co_name != "call_traced_function", places)


def traced_frames() -> Iterator[FrameType]:
    """The stack from here outwards, as far as the call of the function being traced."""
    return (frame for frame, _ in _inside_trace(traceback.walk_stack(sys._getframe(1))))


def call_at(lines: Lines, function: Callable, *args: Any) -> Any:
    """Call `function` as if from `lines`, which `user_lines` reads off this frame."""
    return function(*args)


def user_lines(places: Iterable[Place]) -> Lines:
    lines: list[tuple[str, int]] = []
    for frame, number in _inside_trace(places):
        recorded = frame.f_code is call_at.__code__
        lines += frame.f_locals["lines"] if recorded else [(frame.f_code.co_filename, number)]
    return tuple(dict.fromkeys(line for line in lines if is_users(line[0])))[:_MOST_LINES]


def current_lines() -> Lines:
    return user_lines(traceback.walk_stack(sys._getframe(1)))


def raised_at(error: BaseException) -> Lines:
    return user_lines(reversed(list(traceback.walk_tb(error.__traceback__))))


def definition(function: Callable) -> Lines:
    """The line of a function's `def`, for a fault of the function as a whole."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None:
        return ()
    file, first = code.co_filename, code.co_firstlineno  # which is that of its first decorator
    lines = range(first, first + 20)
    defs = (n for n in lines if re.search(r"^\s*def |^[^@]*lambda", linecache.getline(file, n)))
    return ((file, next(defs, first)),)
