"""The lines that differ between two texts of IR. A value's number is no difference."""

import difflib
import re
from collections.abc import Iterator
from typing import NamedTuple

VALUE = r"%[\w$.-]+"
DEFINITION = re.compile(rf"(: |(:\d+)?(, {VALUE}(:\d+)?)* = )")  # what follows a new name
_CONTEXT = 2  # lines

Place = tuple[int, int]  # a value, by the line that defines it and its position there


class Row(NamedTuple):
    """`sign` is "+", "-", " ", or "@" for a gap. Each side has its own text."""

    sign: str
    before: str = ""
    after: str = ""


class _Line(NamedTuple):
    text: str
    nameless: str
    operands: list[Place | None]
    meaning: int  # the same for lines that compute alike from operands that do


def diff(before: str, after: str) -> list[Row]:
    old, new = _parsed(before), _parsed(after)
    partners = dict(_aligned(old, new))
    rows, i, j = [], 0, 0
    for a, b in [*partners.items(), (len(old), len(new))]:
        if a == len(old) or _has_same_operands(old, new, partners, a):
            rows += [Row("-", line.text) for line in old[i:a]]
            rows += [Row("+", "", line.text) for line in new[j:b]]
            rows += [Row(" ", old[a].text, new[b].text)] if a < len(old) else []
            i, j = a + 1, b + 1
    changed = (n for n, row in enumerate(rows) if row.sign != " ")
    near = {n + step for n in changed for step in range(-_CONTEXT, _CONTEXT + 1)}
    shown: list[Row] = []
    for n in sorted(near & {*range(len(rows))}):
        shown += [Row("@"), rows[n]] if shown and n - 1 not in near else [rows[n]]
    return shown


def _parsed(text: str) -> list[_Line]:
    lines: list[_Line] = []
    places: dict[str, Place] = {}
    for line in text.rstrip().split("\n"):
        names = [(m[0], DEFINITION.match(line, m.end())) for m in re.finditer(VALUE, line)]
        operands = [places.get(name) for name, is_new in names if not is_new]
        meanings = [place and (lines[place[0]].meaning, place[1]) for place in operands]
        nameless = re.sub(VALUE, "%", line)
        follows = lines[-1].meaning if lines and not (names and " = " in line) else 0
        new = (name for name, is_new in names if is_new)
        places |= {name: (len(lines), position) for position, name in enumerate(new)}
        lines.append(_Line(line, nameless, operands, hash((nameless, follows, *meanings))))
    return lines


def _aligned(old: list[_Line], new: list[_Line]) -> Iterator[tuple[int, int]]:
    """First by their meanings, and what lies between those by its text."""
    i = j = 0
    for a, b, count in _matches(*([line.meaning for line in side] for side in (old, new))):
        between = ([line.nameless for line in side] for side in (old[i:a], new[j:b]))
        for c, d, length in _matches(*between):
            yield from ((i + c + n, j + d + n) for n in range(length))
        yield from ((a + n, b + n) for n in range(count))
        i, j = a + count, b + count


def _matches(old: list, new: list) -> list[difflib.Match]:
    return difflib.SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks()


def _has_same_operands(old: list[_Line], new: list[_Line], partners: dict, number: int) -> bool:
    """An operand whose own line was replaced has been shown there."""
    pairs = zip(old[number].operands, new[partners[number]].operands, strict=False)
    return all(
        not (a and b and a[0] in partners)
        or b == (partners[a[0]], a[1])
        or (old[a[0]].meaning, a[1]) == (new[b[0]].meaning, b[1])
        for a, b in pairs
    )
