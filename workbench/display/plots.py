"""A benchmark as a plot of time against size, above its table."""

from matplotlib.figure import Figure

from workbench.authoring.notebooks import STORE_INSTEAD
from workbench.checking.timings import Benchmark
from workbench.display.ir import GREY, folded
from workbench.display.pictures import as_png, image_html
from workbench.display.reports import text_html

_COLOURS = {
    "ours": "#1f6fc5",
    "upstream": "#d0701a",
    "eager torch": "black",
    "ONNX Runtime": "#2a9147",
}
_MARKERS = {"jit": "o", "iree": "s", "eager torch": "x", "ONNX Runtime": "^"}


def bundle(benchmark: Benchmark) -> tuple[dict, dict]:
    table = folded("the table", text_html(repr(benchmark), GREY), is_open=not benchmark.ok)
    html = image_html(plot(benchmark), "time against size") + table
    stand_in = (
        "<timings depend on the machine, so they are not stored: run this cell to see the plot>"
    )
    return {"text/html": html, "text/plain": repr(benchmark)}, {STORE_INSTEAD: stand_in}


def plot(benchmark: Benchmark) -> bytes:
    figure = Figure(figsize=(7.5, 3.4), layout="constrained")
    axes = figure.add_subplot(xscale="log", yscale="log", xlabel="size", ylabel="milliseconds")
    for peer in dict.fromkeys(timing.peer for timing in benchmark.timings):
        own = [timing for timing in benchmark.timings if timing.peer == peer]
        timed = [timing for timing in own if timing.status == "ok"]
        troubles = ", ".join(dict.fromkeys(t.status for t in own if t.status != "ok"))
        sizes, who = [max(timing.size, 1) for timing in timed], peer.split(", ")
        colour, label = _COLOURS[who[0]], f"{peer} ({troubles})" if troubles else peer
        medians = [1000 * (timing.median or 0) for timing in timed]
        axes.plot(
            sizes,
            medians,
            "--" if "jit" in who else "-",
            marker=_MARKERS[who[-1]],
            color=colour,
            label=label,
        )
        low, high = ([1000 * timing.quartiles[end] for timing in timed] for end in (0, 1))
        axes.fill_between(sizes, low, high, color=colour, alpha=0.15, linewidth=0)
    axes.set_title(
        f"{' '.join(benchmark.subject.split())[:50]}, {benchmark.threads} thread(s)",
        parse_math=False,
    )
    axes.grid(alpha=0.25)
    figure.legend(loc="outside right center", frameon=False)
    return as_png(figure)
