"""MLIR as people paste it: cut from a dump, with its weights and locations left out."""

import itertools
import re
import warnings

from workbench.errors import SourceWarning
from workbench.support.common.regions import too_deep

_DUMP = re.compile(r"^[ \t]*// -----// IR Dump (.*?) //----- //.*$", re.MULTILINE)
_LOCATION = re.compile(r"(?<![\w.$])#loc\d*\b")
_DEFINED = re.compile(r"^[ \t]*(#loc\d*) = ", re.MULTILINE)
_BRACE = re.compile(r'"[^"\n]*"|//.*|([{}])')
_MOST_BRACES = 200  # open at once. The parser takes minutes over a few thousand.


def tidied(text: str, name: str) -> str:
    """Each line keeps its number."""
    text = _last_dump(text, name)
    _require_shallow(text)
    return _without_lost_locations(_elided_apart(text))


def _last_dump(text: str, name: str) -> str:
    dumps = list(_DUMP.finditer(text))
    if len(dumps) < 2:
        return text
    words = f"{name} holds {len(dumps)} dumps of IR, and only the last is read: {dumps[-1][1]}"
    warnings.warn(SourceWarning(words), stacklevel=2)
    return "\n" * text.count("\n", 0, dumps[-1].start()) + text[dumps[-1].start() :]


def _require_shallow(text: str) -> None:
    changes = (1 if brace == "{" else -1 for brace in _BRACE.findall(text) if brace)
    if max(itertools.accumulate(changes), default=0) > _MOST_BRACES:
        refusal = too_deep()
        refusal.stage = "load"
        raise refusal


def _elided_apart(text: str) -> str:
    """Under one name, all weights of one type would be taken for the same constant."""
    names = (f"dense_resource<__elided__{number or ''}>" for number in itertools.count())
    return re.sub("dense_resource<__elided__>", lambda _: next(names), text)


def _without_lost_locations(text: str) -> str:
    """An op then has the place at which it was pasted."""
    lost = set(_LOCATION.findall(text)) - set(_DEFINED.findall(text))
    if not lost:
        return text
    text = re.sub(r"(?<!= )\bloc\((#loc\d*)\)", lambda use: "" if use[1] in lost else use[0], text)
    return "".join(f"{alias} = loc(unknown) " for alias in sorted(lost)) + text
