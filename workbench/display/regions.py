"""A program's loops and branches, as boxes inside each other."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from workbench.compiler.rewrite.history import Region
from workbench.display.pictures import as_png

_WIDTH, _LINE, _INSET = 8.0, 0.42, 0.16  # inches
_LONGEST_LABEL = 90
_COLOURS = {"function": "#ffffff", "loop": "#cfe3f7", "then": "#dcf0dc", "else": "#fbdcc4"}


def regions_picture(functions: list[Region]) -> bytes:
    figure = Figure()
    axes = figure.add_axes((0, 0, 1, 1))
    bottom = 0.0
    for function in functions:
        bottom = _draw(axes, function, 1, bottom + _INSET / 2)
    axes.set(xlim=(0, _WIDTH), ylim=(bottom + _INSET / 2, 0))
    axes.set_axis_off()
    figure.set_size_inches(_WIDTH, bottom + _INSET / 2)
    return as_png(figure)


def _draw(axes: Axes, region: Region, depth: int, top: float) -> float:
    left, bottom = depth * _INSET / 2, top + _LINE
    for inner in region.inside:
        bottom = _draw(axes, inner, depth + 2, bottom) + _INSET / 2
    label = f"{region.ops} ops; {' '.join(region.about.split())}"
    label = label if len(label) <= _LONGEST_LABEL else f"{label[:_LONGEST_LABEL]}…"
    size = (_WIDTH - 2 * left, bottom - top)
    axes.add_patch(
        Rectangle((left, top), *size, fc=_COLOURS[region.kind], ec="#555555", zorder=depth)
    )
    style = {"va": "center", "zorder": 100, "parse_math": False}
    axes.text(left + 0.08, top + _LINE / 2, region.kind, size=10, weight="bold", **style)  # type: ignore[arg-type]
    axes.text(left + 0.2 + 0.085 * len(region.kind), top + _LINE / 2, label, size=8.5, **style)  # type: ignore[arg-type]
    return bottom
