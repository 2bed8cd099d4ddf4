"""Tensors as grids of numbers. A PNG, since GitHub drops the styles of HTML outputs."""

import functools
import io
import itertools
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from workbench.errors import WorkbenchError
from workbench.support import tensors

MOST_ROWS, MOST_COLUMNS, MOST_SLICES = 10, 20, 3
_INCHES = 0.34  # the height of a cell, which is the unit of layout
_PAGE_WIDTH, _DIGITS = 25, range(4, 18)
_ZERO, _POSITIVE, _NEGATIVE, _ODD, _FAINT = "#ffffff", "#cfe3f7", "#fbdcc4", "#e5d4ef", "#555555"
_EDGE, _BADGE = "#999999", {"boxstyle": "round,pad=0.18", "fc": "black", "lw": 0}


def picture(named: Mapping[str, Any] | Iterable[tuple[str, Any]]) -> bytes:
    """Left to right, wrapping like text. A value is a tensor, or a pair of one and its marks."""
    figure, axes = blank_page()
    x = y = bottom = right = 0.0
    given = named.items() if isinstance(named, Mapping) else named
    pairs = [(n, v if isinstance(v, tuple) and len(v) == 2 else (v, None)) for n, v in given]
    panels = [_Panel(name, x, marks, _DIGITS[0]) for name, (x, marks) in pairs]
    if (digits := _digits(panels)) > _DIGITS[0]:
        panels = [_Panel(name, x, marks, digits) for name, (x, marks) in pairs]
    for panel in panels:
        if x and x + panel.width > _PAGE_WIDTH:
            x, y = 0.0, bottom + 0.5
        panel.draw(axes, x, y)
        bottom, right = max(bottom, y + panel.height), max(right, x + panel.width)
        x += panel.width + 1
    axes.set(xlim=(-0.3, right + 0.3), ylim=(bottom + 0.3, -0.3))
    figure.set_size_inches((right + 0.6) * _INCHES, (bottom + 0.6) * _INCHES)
    return as_png(figure)


def _digits(panels: list["_Panel"]) -> int:
    """Enough to tell the numbers apart. The last bits count only in marked cells."""
    cells = [(p.x[at].item(), bool(p.marked[at])) for p in panels for at in p.cells()]
    numbers = [(x, is_marked) for x, is_marked in cells if isinstance(x, float) and x == x]
    groups = [{float(f"{x:.6g}") for x, _ in numbers}, {x for x, is_marked in numbers if is_marked}]
    return next(n for n in _DIGITS if all(len({_label(x, n) for x in g}) == len(g) for g in groups))


def blank_page() -> tuple[Figure, Axes]:
    figure = Figure()
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    return figure, axes


def as_png(figure: Figure) -> bytes:
    png = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # of a name's letter that the font lacks
        figure.savefig(png, format="png", dpi=96, metadata={"Software": None})
    return png.getvalue()


def numbered(name: str, values: Sequence) -> list[tuple[str, Any]]:
    return [(f"{name} {n}" if len(values) > 1 else name, x) for n, x in enumerate(values)]


def side_by_side(actual: Any, expected: Any, suffix: str = "") -> list[tuple[str, Any]]:
    """With the cells that differ marked in both."""
    got, wanted = tensors.to_torch(actual), tensors.to_torch(expected)
    if got.shape != wanted.shape:
        return [(f"expected{suffix}", wanted), (f"actual{suffix} (another shape)", got)]
    same = (got == wanted) | (got.isnan() & wanted.isnan())
    if got.dtype == wanted.dtype and got.is_floating_point():
        close = torch.isclose(got, wanted, 1e-5, 1e-5, equal_nan=True)
        same_sign = (got.signbit() == wanted.signbit()) | got.isnan()
        same = same & same_sign if close.all() else close
    count = "" if same.all() else f" ({int((~same).sum())} differ)"
    return [(f"expected{suffix}", (wanted, ~same)), (f"actual{suffix}{count}", (got, ~same))]


def _shown(size: int, most: int, focus: int) -> list[int | None]:
    """Both ends of a long dimension, and the place in focus. None stands for what is cut."""
    if size <= most:
        return list(range(size))
    kept = set(range(most - 2 if most <= MOST_SLICES else most - 3)) | {size - 1}
    if focus not in kept:
        kept = set(range(max(most - 6, 0))) | {focus, size - 1}
    shown: list[int | None] = []
    for before, n in itertools.pairwise([-1, *sorted(kept)]):
        shown += [n] if n == before + 1 else [None, n]
    return shown


class _Panel:
    """Rank 3 is a row of matrices, and rank 4 a grid of them. A higher rank is folded into 4.

    Marks are a bool tensor, whose true cells get a thick frame, or integers, of which those from 0
    up are also written in a corner.
    """

    def __init__(self, name: str, value: Any, marks: Any, digits: int) -> None:
        x = tensors.to_torch(value)
        marks = tensors.to_torch(np.zeros(x.shape, bool) if marks is None else marks)
        if marks.shape != x.shape:
            raise WorkbenchError(f"the marks of {name} must have its shape, {list(x.shape)}")
        self.name, self.digits, self.leading = " ".join(name.split())[:60], digits, x.shape[:-2]
        self.x, self.marks = (y[(None,) * 4].flatten(0, -4) for y in (x, marks))
        self.marked = self.marks if marks.dtype == torch.bool else self.marks >= 0
        first = int(self.marked.flatten().byte().argmax()) if x.numel() else 0
        focus = list(map(int, np.unravel_index(first, [max(n, 1) for n in self.x.shape])))
        limits = [MOST_SLICES, MOST_SLICES + 1, MOST_ROWS if x.dim() < 4 else 6, MOST_COLUMNS]
        self.picks = list(map(_shown, self.x.shape, limits, focus))
        labels = [_label(self.x[at].item(), digits) for at in self.cells()]
        self.cell = max([1.0, *(0.235 * len(label) + 0.4 for label in labels)])
        fitting = int((_PAGE_WIDTH / max(len(self.picks[1]), 1) - 0.4) / self.cell)
        self.picks[3] = _shown(self.x.shape[3], min(max(fitting, 4), MOST_COLUMNS), focus[3])
        cut = any(None in pick for pick in self.picks)
        remark = " (empty)" if not x.numel() else " (in part)" if cut else ""
        self.type = f"{tensors.type_of(x)}{remark}"
        self.heading = 0.55 if x.dim() > 2 else 0
        self.step = (len(self.picks[3]) * self.cell + 0.4, len(self.picks[2]) + self.heading + 0.2)
        grid = (len(self.picks[1]) * self.step[0] - 0.4, len(self.picks[0]) * self.step[1] - 0.2)
        grid = grid if x.numel() else (0, 0)
        self.width = max(grid[0], 0.29 * len(self.name), 0.2 * len(self.type))
        self.height = 1.3 + grid[1]

    def cells(self) -> Iterable[tuple]:
        return (at for at in itertools.product(*self.picks) if None not in at)

    def draw(self, axes: Axes, x: float, y: float) -> None:
        axes.text(x, y + 0.5, self.name, size=10, weight="bold", parse_math=False)
        axes.text(x, y + 1.05, self.type, size=8, color=_FAINT)
        centred = functools.partial(axes.text, size=9, ha="center", va="center")
        boxes: list[Rectangle] = []
        for (a, i), (b, j), (row, r), (column, c) in itertools.product(*map(enumerate, self.picks)):
            left = x + b * self.step[0] + column * self.cell
            top = y + 1.3 + a * self.step[1] + self.heading + row
            at, middle = (i, j, r, c), (left + self.cell / 2, top + 0.55)
            if i is None or j is None:
                if (row, column) == (len(self.picks[2]) // 2, len(self.picks[3]) // 2):
                    centred(*middle, "⋯")
                continue
            if self.heading and row == column == 0:
                place = np.unravel_index(i * self.x.shape[1] + j, self.leading)
                heading = f"[{','.join(map(str, place))}]"
                axes.text(left, top - 0.15, heading, size=7, color=_FAINT)
            if None in at:
                centred(*middle, "⋮" if r is None else "⋯")
                continue
            value, marked = self.x[at].item(), bool(self.marked[at])
            boxes.append(Rectangle((left, top), self.cell, 1, fc=_colour(value), ec=_EDGE, lw=0.6))
            centred(*middle, _label(value, self.digits), weight="bold" if marked else None)
            if marked:
                corner = (left + 0.05, top + 0.05)
                axes.add_patch(Rectangle(corner, self.cell - 0.1, 0.9, fill=False, lw=2, zorder=2))
            if marked and self.marks.dtype != torch.bool:
                number = str(int(self.marks[at]))
                centred(left + 0.14, top + 0.16, number, size=6.5, color="white", bbox=_BADGE)
        axes.add_collection(PatchCollection(boxes, match_original=True), autolim=False)


def _label(value: Any, digits: int) -> str:
    if isinstance(value, bool):
        return "T" if value else "F"
    return str(value) if isinstance(value, int) else f"{value:.{digits}g}"


def _colour(value: Any) -> str:
    if isinstance(value, complex) or value != value:
        return _ODD
    return _ZERO if value == 0 else _POSITIVE if value > 0 else _NEGATIVE
