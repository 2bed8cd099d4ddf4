"""A model as a strip of its ops, with a mark wherever a finding is."""

from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from workbench.support.drawing.html import RED, shortened
from workbench.support.drawing.pictures import as_png

_MOST_ROWS = 24


def strip(length: int, rows: Sequence[tuple[str, Sequence[int]]]) -> bytes:
    """Each row has a label, and positions from 0 to `length`."""
    rows, length = rows[:_MOST_ROWS], max(length, 1)
    figure = Figure(figsize=(7.5, 0.65 + 0.26 * len(rows)), layout="constrained")
    axes = figure.add_subplot(xlim=(0.5, length + 0.5), ylim=(len(rows) - 0.5, -0.5))
    width = max(0.9, length / 250)
    for row, (_, positions) in enumerate(rows):
        axes.broken_barh([(0.5, length)], (row - 0.35, 0.7), color="#e6e6e6")
        marks = [(position + 1 - width / 2, width) for position in positions]
        axes.broken_barh(marks, (row - 0.35, 0.7), color=RED)
    labels = [shortened(label, 36) for label, _ in rows]
    axes.set_yticks(range(len(rows)), labels, size=9, parse_math=False)
    axes.set_xlabel("the model's ops, in order", size=9)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.tick_params(length=0, labelsize=9)
    axes.spines[:].set_visible(False)
    return as_png(figure)
