"""The plot of each engine's time over commits."""

import io
import math
from collections.abc import Sequence
from itertools import cycle

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from gradrace.report import units
from gradrace.report.analysis import trends
from gradrace.report.plots import figures
from gradrace.report.text import plain
from gradrace.runs.results import Results

TITLE = "Total time as a ratio to the calibration loop, by commit; lower is faster"
SUBTITLE = "A line joins runs on one machine, as the geometric mean of the cells that they share"
DPI = 110

_ALARM = "#c62828"
_COLUMNS, _TICKS = 3, 12


def render(runs: Sequence[Results], drawn: Sequence[trends.Line], file_type: str) -> bytes:
    """A panel for each engine, on its own scale: engines run different cells, so this is no ranking."""
    failed = trends.failures(runs)
    engines = sorted({line.engine for line in drawn} | failed.keys())
    colours = dict(zip(sorted({line.conditions for line in drawn}), cycle(figures.COLOURS)))
    markers = dict(zip(dict.fromkeys(map(trends.machine, runs)), cycle(figures.MARKERS)))
    key = [Line2D([], [], color=colour, label=name) for name, colour in colours.items()]
    key += [Line2D([], [], color=figures.MUTED, ls="", marker=shape, label=name) for name, shape in markers.items()]
    if failed:
        key.append(Line2D([], [], color=_ALARM, ls="", marker="x", label="cells failed, and are not in the mean"))
    columns = max(1, min(_COLUMNS, len(engines)))
    rows = max(1, math.ceil(len(engines) / columns))

    with figures.styled():
        figure = Figure((max(9.0, 4.0 * columns), 2.7 * rows + 0.9 + 0.1 * len(key)), layout="constrained")
        figure.suptitle(f"{TITLE}\n{SUBTITLE}")
        for i, engine in enumerate(engines):
            axes = figure.add_subplot(rows, columns, i + 1)
            own = [line for line in drawn if line.engine == engine]
            for line in own:
                ratios, colour, shape = line.ratios, colours[line.conditions], markers[line.machine]
                axes.plot([*ratios], [*ratios.values()], color=colour, marker=shape, markersize=4.5)
            for k in failed.get(engine, ()):
                axes.plot(k, 0.95, "x", color=_ALARM, transform=axes.get_xaxis_transform())
            axes.set_title(plain(engine, 40), loc="left", fontweight="bold")
            _scale(axes, [ratio for line in own for ratio in line.ratios.values()])
            ticks = range(len(runs) - 1, -1, -math.ceil(len(runs) / _TICKS))
            axes.set_xticks(
                ticks, [trends.label(runs[k]) for k in ticks], rotation=45, ha="right", rotation_mode="anchor"
            )
            axes.set_xlim(-0.5, len(runs) - 0.5)
        if not engines:
            figure.text(0.5, 0.5, "No cell has run", ha="center")
        figure.legend(handles=key, loc="outside lower center", ncols=2, frameon=False, fontsize=9)
        if file_type == "svg":
            return figures.svg(figure).encode()
        metadata = {"Title": TITLE} | ({"CreationDate": None} if file_type == "pdf" else {})
        figure.savefig(buffer := io.BytesIO(), format=file_type, dpi=DPI, metadata=metadata)
        return buffer.getvalue()


def _scale(axes: Axes, ratios: Sequence[float]) -> None:
    """A log axis, with room enough that a change of a few percent does not look like a cliff."""
    axes.grid(False, axis="x")
    if not ratios:
        axes.set_yticks([])
        return
    span = max(ratios) / min(ratios)
    margin = max(1.25, span**0.12)
    axes.set_yscale("log")
    axes.set_ylim(min(ratios) / margin, max(ratios) * margin)
    axes.yaxis.set_major_locator(MaxNLocator(5) if span < 5 else LogLocator(subs=(1, 2, 5) if span < 100 else (1,)))
    axes.yaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: units.ratio(value)))
