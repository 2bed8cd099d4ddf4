"""A program's loops and branches, as boxes inside each other."""

import functools

from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from workbench.support.common.records import Region
from workbench.support.drawing.html import shortened
from workbench.support.drawing.pictures import as_png, blank_page

_WIDTH, _LINE, _INSET = 8.0, 0.42, 0.16  # inches
_LONGEST_LABEL = 90
_COLOURS = {"function": "#ffffff", "loop": "#cfe3f7", "then": "#dcf0dc", "else": "#fbdcc4"}


def regions_picture(functions: list[Region]) -> bytes:
    figure, axes = blank_page()
    bottom = 0.0
    for function in functions:
        bottom = _draw(axes, function, 1, bottom + _INSET / 2)
    axes.set(xlim=(0, _WIDTH), ylim=(bottom + _INSET / 2, 0))
    figure.set_size_inches(_WIDTH, bottom + _INSET / 2)
    return as_png(figure)


def _draw(axes: Axes, region: Region, depth: int, top: float) -> float:
    left, bottom = depth * _INSET / 2, top + _LINE
    for inner in region.inside:
        bottom = _draw(axes, inner, depth + 2, bottom) + _INSET / 2
    label = shortened(f"{region.ops} ops; {' '.join(region.about.split())}", _LONGEST_LABEL)
    size = (_WIDTH - 2 * left, bottom - top)
    colour = _COLOURS[region.kind]
    axes.add_patch(Rectangle((left, top), *size, fc=colour, ec="#555555", zorder=depth))
    write = functools.partial(axes.text, va="center", zorder=100, parse_math=False)
    write(left + 0.08, top + _LINE / 2, region.kind, size=10, weight="bold")
    write(left + 0.2 + 0.085 * len(region.kind), top + _LINE / 2, label, size=8.5)
    return bottom
