"""The plot of each engine's time over commits."""

import io
import math
from collections import Counter
from collections.abc import Sequence
from itertools import cycle, product

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from gradrace.report import units
from gradrace.report.analysis import trends
from gradrace.report.plots import figures
from gradrace.report.plots.figures import INK, MUTED, Look
from gradrace.report.text import plain
from gradrace.runs.results import Results

TITLE = "Total time as a ratio to the calibration loop, by commit; lower is faster"
SUBTITLE = "A line joins runs on one machine, as the geometric mean of the cells that they share"
DPI = 110

_ALARM = "#c62828"
_COLUMNS, _TICKS = 3, 12
_BAND = 0.16  # its opacity
# Okabe and Ito's palette, less the yellow that vanishes on white and the second blue, then other tones.
_COLOURS = (
    *("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", INK, "#8a5cd6", "#8f9e00"),
    *("#e0245e", "#00b8b8", "#a0683c", "#8c8c8c", "#d92fd9", "#3fbf2f", "#ff8577"),
)


def render(runs: Sequence[Results], drawn: Sequence[trends.Line], file_type: str) -> bytes:
    """A panel for each engine, on its own scale: engines run different cells, so this is no ranking."""
    failed = trends.failures(runs)
    engines = sorted({line.engine for line in drawn} | failed.keys())
    names, machines = _series(drawn)
    pairs = (Look(colour, marker) for marker, colour in product(figures.MARKERS, _COLOURS))
    looks = dict(zip((name for name, _ in Counter(names).most_common()), cycle(pairs)))
    key: list[Artist] = [
        Line2D([], [], color=look.colour, marker=look.marker, label=name) for name, look in looks.items()
    ]
    key.append(Patch(color=MUTED, alpha=_BAND, label=f"noise: runs whose bands overlap are within {trends.NOISE:.0%}"))
    key += [Line2D([], [], ls="", label=machine) for machine in machines]
    if failed:
        key.append(Line2D([], [], color=_ALARM, ls="", marker="x", label="cells failed, and are not in the mean"))
    columns = max(1, min(_COLUMNS, len(engines)))
    rows = max(1, math.ceil(len(engines) / columns))

    with figures.styled():
        figure = Figure((max(9.0, 4.0 * columns), 2.7 * rows + 0.9 + 0.1 * len(key)), layout="constrained")
        figure.suptitle(f"{TITLE}\n{SUBTITLE}")
        for i, engine in enumerate(engines):
            axes = figure.add_subplot(rows, columns, i + 1)
            own = [(line, looks[name]) for line, name in zip(drawn, names, strict=True) if line.engine == engine]
            for line, look in own:
                _draw(axes, line.ratios, look)
            for k in failed.get(engine, ()):
                axes.plot(k, 0.95, "x", color=_ALARM, transform=axes.get_xaxis_transform())
            axes.set_title(plain(engine, 40), loc="left", fontweight="bold")
            _scale(axes, [ratio for line, _ in own for ratio in line.ratios.values()])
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


def _series(drawn: Sequence[trends.Line]) -> tuple[list[str], list[str]]:
    """Each line's name in the key, which no other line of its panel has, and the key's lines on the machines."""
    machines = {name: f"machine {i}" for i, name in enumerate(dict.fromkeys(line.machine for line in drawn), 1)}
    names, seen = [], Counter[tuple[str, str]]()
    for line in drawn:
        name = line.conditions + f", {machines[line.machine]}" * (len(machines) > 1)
        seen[line.engine, name] += 1
        names.append(name + f", on other cells ({seen[line.engine, name]})" * (seen[line.engine, name] > 1))
    return names, [f"{number}: " * (len(machines) > 1) + name for name, number in machines.items()]


def _draw(axes: Axes, ratios: dict[int, float], look: Look) -> None:
    half = math.sqrt(1 + trends.NOISE)
    runs, values = [*ratios], [*ratios.values()]
    axes.plot(runs, values, color=look.colour, marker=look.marker, markersize=4.5)
    # The band reaches a little past each end, so that a line of one run has one too.
    runs_wide, ends = [runs[0] - 0.15, *runs, runs[-1] + 0.15], [values[0], *values, values[-1]]
    low, high = [value / half for value in ends], [value * half for value in ends]
    axes.fill_between(runs_wide, low, high, color=look.colour, alpha=_BAND, linewidth=0)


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
