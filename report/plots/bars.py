"""The plots with a bar for each engine or scenario: total time, memory, and speed-up with threads."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import MaxNLocator

from gradrace.report import units
from gradrace.report.analysis.focus import Focus
from gradrace.report.analysis.rankings import TIED, rank, total
from gradrace.report.analysis.standings import Entry, Race, grouped
from gradrace.report.plots import figures
from gradrace.report.plots.figures import INK, MUTED, Look
from gradrace.report.text import counted, plain
from gradrace.runs.results import Cell

_MOST_ROWS = 30
_LONGEST_NAME = 130  # points
_THICKNESS = 0.66
_PALE = 0.35


def totals(focus: Focus, races: Sequence[Race], looks: Mapping[str, Look]) -> Axes | None:
    """A panel for each race, on one scale. A bar is pale up to the compile time, and ends at the total."""
    rankings = [[e for e in focus.ranking(race) if figures.drawable(e.total)][:_MOST_ROWS] for race in races]
    if not all(rankings):
        return None
    entries = [entry for ranking in rankings for entry in ranking]
    times = [time for entry in entries for time in (entry.total / 2, entry.total)]
    compiling_shows = any((entry.cell.compile_s or 0.0) > 10.0 ** figures.span(times)[0] for entry in entries)
    key: list[tuple[Any, str]] = [(Patch(color=MUTED, alpha=_PALE, linewidth=0), "compile")] * compiling_shows
    key += [(Patch(**_paint(MUTED, False)), "run")] * any(not entry.cell.estimated for entry in entries)
    key += [(Patch(**_paint(MUTED, True)), "estimate")] * any(entry.cell.estimated for entry in entries)
    key += [(Line2D([], [], color=INK), "spread")] * any(entry.cell.spread for entry in entries)
    names = [[_name(e.cell.engine) + f" ({rank(e)})" * e.tied for e in ranking] for ranking in rankings]
    titles = [(f"Total time on {focus.graph}", str(race.conditions)) for race in races]
    rows = max(map(len, rankings))
    left = _margin([name for own in names for name in own])
    panels = figures.panels(titles, [key], rows=rows, left=left, right=66)
    for axes, ranking, own in zip(panels, rankings, names, strict=True):
        figures.log_axis(axes.xaxis, times, figures.decade, most=4)
        axes.set_xlabel("Log scale" + f"; {TIED} is a tied rank" * any(entry.tied for entry in ranking))
        _rows(axes, own, [total(e.cell) for e in ranking], rows)
        for y, entry in enumerate(ranking):
            _total(axes, y, entry, looks[entry.cell.engine].colour)
    return panels[0]


def memory(race: Race, focus: Focus, looks: Mapping[str, Look]) -> Axes | None:
    peaks = sorted((e.cell.peak_rss_bytes, e.cell.engine) for e in focus.ranking(race) if e.cell.peak_rss_bytes)
    if not (peaks := peaks[:_MOST_ROWS]):
        return None
    names = [_name(engine) for _, engine in peaks]
    titles = [(f"Peak memory on {focus.graph}", str(race.conditions))]
    (axes,) = figures.panels(titles, [], rows=len(peaks), left=_margin(names), right=66)
    for y, (peak, engine) in enumerate(peaks):
        _bar(axes, y, 0, peak / 1e6, **_paint(looks[engine].colour, False))
    axes.set(xlim=(0, peaks[-1][0] / 1e6 * 1.03), xlabel="Resident MB, libraries included")
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    _rows(axes, names, [units.memory(peak) for peak, _ in peaks], len(peaks))
    return axes


def threads(races: Sequence[Race], looks: Mapping[str, Look]) -> list[tuple[str, Axes]]:
    """For each mode and dtype, the speed-up of an eval on several threads over the same engine's on one."""
    cells = [e.cell for race in races for own in race.rankings.values() for e in own if e.rank and e.cell.eval_s]
    alone = {cell.key: cell.eval_s or 0.0 for cell in cells if cell.threads == 1}
    gains = [(cell, alone.get(cell.key._replace(threads=1), 0.0) / (cell.eval_s or 1.0)) for cell in cells]
    gains = [(cell, gain) for cell, gain in gains if cell.threads > 1 and figures.drawable(gain)]
    groups = grouped(gains, lambda pair: f"{plain(pair[0].mode)} mode ({plain(pair[0].dtype)})")
    return [(title, _threads(title, own[:_MOST_ROWS], looks)) for title, own in list(groups.items())[:4]]


def _threads(subtitle: str, gains: Sequence[tuple[Cell, float]], looks: Mapping[str, Look]) -> Axes:
    cells = [cell for cell, _ in gains]
    sizes, counts = {cell.size for cell in cells}, {cell.threads for cell in cells}
    subtitle += f", {counted(cells[0].size, 'op')}" * (len(sizes) == 1)
    names = [
        _name(cell.scenario) + f" {cell.size:,}" * (len(sizes) > 1) + f" on {cell.threads}" * (len(counts) > 1)
        for cell in cells
    ]
    title = f"Speed-up on {counted(cells[0].threads, 'thread') if len(counts) == 1 else 'several threads'}"
    key = [(Line2D([], [], color=INK, marker="|", markersize=11, linestyle=""), "linear")]
    legend = [*figures.engine_legend(looks, {cell.engine for cell in cells}), *key]
    (axes,) = figures.panels([(title, subtitle)], [legend], rows=len(gains), left=_margin(names), right=66)
    for y, (cell, gain) in enumerate(gains):
        look = looks[cell.engine]
        _bar(axes, y, 0, gain, color=look.colour, alpha=_PALE, linewidth=0)
        axes.add_line(Line2D([gain], [y], color=look.colour, marker=look.marker))
        axes.add_line(Line2D([cell.threads], [y], color=INK, marker="|", markersize=11))
    axes.set(xlim=(0, 1.06 * max(*counts, *(gain for _, gain in gains))), xlabel="Evals a second, over one thread's")
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    _rows(axes, names, [units.ratio(gain) for _, gain in gains], len(gains))
    return axes


def _total(axes: Axes, y: int, entry: Entry, colour: str) -> None:
    cell, edge = entry.cell, axes.get_xlim()[0]
    compiled = min(max(cell.compile_s or 0.0, edge), entry.total)
    _bar(axes, y, edge, compiled, color=colour, alpha=_PALE, linewidth=0)
    _bar(axes, y, compiled, entry.total, **_paint(colour, cell.estimated))
    if cell.spread:
        reach = min(cell.spread, 1) / 2 * max(entry.total - (cell.compile_s or 0.0), 0.0)
        ends = [entry.total - reach, entry.total + reach]
        axes.add_line(Line2D(ends, [y, y], color=INK, marker="|", markersize=4, markeredgewidth=0.7, linewidth=0.8))


def _paint(colour: str, estimated: bool) -> dict[str, Any]:
    hatched = {"facecolor": "none", "hatch": "/////"}
    return {"edgecolor": colour, "linewidth": 0.8, **(hatched if estimated else {"facecolor": colour})}


def _bar(axes: Axes, y: int, start: float, end: float, **style: Any) -> None:
    axes.add_artist(Rectangle((start, y - _THICKNESS / 2), end - start, _THICKNESS, **style))


def _name(name: str) -> str:
    return figures.fitted(name, _LONGEST_NAME)


def _margin(names: Sequence[str]) -> float:
    return min(max(*map(figures.width, names), 30) + 16, 220)


def _rows(axes: Axes, names: Sequence[str], values: Sequence[str], rows: int) -> None:
    """Names go in the left margin and values in the right, where no label can meet another."""
    axes.set(ylim=(rows - 0.4, -0.6), yticks=[])
    beside = axes.get_yaxis_transform()
    for y, (name, value) in enumerate(zip(names, values, strict=True)):
        axes.text(-0.025, y, name, transform=beside, ha="right", va="center")
        axes.text(1.025, y, value, transform=beside, ha="left", va="center", color=MUTED)
