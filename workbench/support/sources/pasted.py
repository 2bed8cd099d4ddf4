"""MLIR as people paste it: cut from a dump, with its weights and locations left out."""

import itertools
import re
import warnings

from workbench.errors import SourceWarning, WorkbenchError
from workbench.support.common.regions import too_deep

_DUMP = re.compile(r"^[ \t]*// -----// IR Dump (.*?) //----- //.*$", re.MULTILINE)
_LOCATION = re.compile(r"(?<![\w.$])#loc\d*\b")
_DEFINED = re.compile(r"^[ \t]*(#loc\d*) = ", re.MULTILINE)
_BRACE = re.compile(r'"[^"\n]*"|//.*|([{}])')
_FENCED = re.compile(r"^[ \t]*```.*\n((?:.*\n)*?)[ \t]*```", re.MULTILINE)
_IR = re.compile(r"func(\.func)? @|%\w+(:\d+)? = ")
_TYPE = re.compile(r"!torch\.\w+(?:<(?:[^<>]|<[^<>]*>)*>)?")
_ONE_OP = re.compile(
    r'%[\w$.-]+(:\d+)? = ("?torch\..*) : (\(?!torch.*?) -> (.*?)(?: loc\(.*)?$', re.MULTILINE
)
_NAME = re.compile(r"torch\.(?!operator)[\w.]+")
_OLD_FORMS = {
    r"^\s*func (private )?@": "is from an old MLIR: write `func.func` for `func`",
    r"^\s*(torch\.(class_type|nn_module) |graph\(%)": (
        "is TorchScript's IR, which the workbench does not read: pass the module itself to wb.emit"
    ),
}
_MOST_BRACES = 200  # open at once. The parser takes minutes over a few thousand.


def tidied(text: str, name: str) -> str:
    """Each line keeps its number."""
    text = _last_dump(_without_prose(text.replace("\N{NO-BREAK SPACE}", " ")), name)
    for pattern, advice in _OLD_FORMS.items():
        if re.search(pattern, text, re.MULTILINE):
            raise WorkbenchError(f"{name} {advice}", stage="load")
    text = _in_a_function(text, name)
    _require_shallow(text)
    return _without_lost_locations(_elided_apart(text))


def _without_prose(text: str) -> str:
    """Of an issue's text, the fenced blocks that hold IR. Several become parts of one file."""
    if not (blocks := [block for block in _FENCED.finditer(text) if _IR.search(block[1])]):
        return text
    blocks = [block for block in blocks if "func.func" in block[1]] or blocks
    kept = ""
    for block in blocks:
        kept += "// -----" * bool(kept)
        kept += "\n" * (text.count("\n", 0, block.start(1)) - kept.count("\n")) + block[1]
    return kept


def _in_a_function(text: str, name: str) -> str:
    """One op, as an error message quotes it. Its operands become arguments."""
    if "func.func" in text or not (op := _ONE_OP.search(text)):
        return text
    kinds = {found[0] for each in _ONE_OP.finditer(text) if (found := _NAME.search(each[2]))}
    if len(kinds) > 1:  # an error message may quote one op twice
        raise WorkbenchError(
            f"{name} holds several ops outside any function: paste one, or their whole `func.func`",
            stage="load",
        )
    count, line, given, made = op.groups()
    operands = re.findall(r"%[\w$.#-]+", line)
    types = _TYPE.findall(given)
    if len(operands) != len(types):
        return text
    names = {name: f"%arg{n}" for n, name in enumerate(dict.fromkeys(operands))}
    line = re.sub(r"%[\w$.#-]+", lambda found: names[found[0]], line)
    arguments = ", ".join(dict.fromkeys(map("{}: {}".format, map(names.get, operands), types)))
    results = ", ".join(f"%0#{n}" for n in range(len(_TYPE.findall(made))))
    bare = ", ".join(_TYPE.findall(made))
    body = f"%0{count or ''} = {line} : {given} -> {made} return {results} : {bare}"
    return (
        "\n" * text.count("\n", 0, op.start())
        + f"func.func @main({arguments}) -> ({bare}) {{ {body} }}"
    )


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
