"""Small tensors as grids of numbers. A PNG, since GitHub drops the styles of HTML outputs."""

import io
from collections.abc import Mapping
from typing import Any

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from workbench import tensors

MOST_ROWS, MOST_COLUMNS, MOST_SLICES = 12, 20, 4
_INCHES = 0.36  # the height of a cell, which is the unit of layout
_PAGE_WIDTH = 26
_ZERO, _POSITIVE, _NEGATIVE, _ODD = "#ffffff", "#cfe3f7", "#fbdcc4", "#e5d4ef"


def picture(named: Mapping[str, Any]) -> bytes:
    """Left to right, wrapping like text. A tensor of rank 3 or more is a row of its matrices."""
    figure = Figure()
    axes = figure.add_axes((0, 0, 1, 1))
    x = y = bottom = right = 0.0
    for name, value in named.items():
        panel = _Panel(name.replace("_", " "), tensors.to_torch(value))
        if x and x + panel.width > _PAGE_WIDTH:
            x, y = 0.0, bottom + 0.5
        panel.draw(axes, x, y)
        bottom, right = max(bottom, y + panel.height), max(right, x + panel.width)
        x += panel.width + 1
    axes.set(xlim=(-0.2, right + 0.2), ylim=(bottom + 0.2, -0.2))
    axes.set_axis_off()
    figure.set_size_inches((right + 0.4) * _INCHES, (bottom + 0.4) * _INCHES)
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=90, metadata={"Software": None})
    return png.getvalue()


class _Panel:
    def __init__(self, name: str, tensor: torch.Tensor) -> None:
        matrices = torch.atleast_2d(tensor)[None].flatten(0, -3)
        shown = matrices[:MOST_SLICES, :MOST_ROWS, :MOST_COLUMNS]
        note = (
            " (empty)"
            if not tensor.numel()
            else " (in part)"
            if shown.numel() < tensor.numel()
            else ""
        )
        self.name, self.type = name, f"{tensors.type_of(tensor)}{note}"
        self.matrices = shown.tolist() if tensor.numel() else []
        longest = max((len(_label(value)) for value in shown.flatten().tolist()), default=1)
        self.cell = max(1.0, 0.22 * longest + 0.3)
        self.stride = shown.shape[2] * self.cell + 0.4
        self.width = max(
            len(self.matrices) * self.stride - 0.4, 0.25 * len(name), 0.2 * len(self.type)
        )
        self.height = 1.3 + (shown.shape[1] if self.matrices else 0)

    def draw(self, axes: Axes, x: float, y: float) -> None:
        axes.text(x, y + 0.5, self.name, size=10, weight="bold", parse_math=False)
        axes.text(x, y + 1.05, self.type, size=8, color="#555555")
        for number, matrix in enumerate(self.matrices):
            for row, values in enumerate(matrix):
                for column, value in enumerate(values):
                    left, top = x + number * self.stride + column * self.cell, y + 1.3 + row
                    axes.add_patch(
                        Rectangle(
                            (left, top), self.cell, 1, fc=_colour(value), ec="#888888", lw=0.6
                        )
                    )
                    axes.text(
                        left + self.cell / 2,
                        top + 0.53,
                        _label(value),
                        size=9,
                        ha="center",
                        va="center",
                    )


def _label(value: Any) -> str:
    if isinstance(value, bool):
        return "T" if value else "F"
    return str(value) if isinstance(value, int) else f"{value:.4g}"


def _colour(value: Any) -> str:
    if isinstance(value, complex) or value != value:
        return _ODD
    return _ZERO if value == 0 else _POSITIVE if value > 0 else _NEGATIVE
