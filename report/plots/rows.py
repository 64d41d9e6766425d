"""The plots with a row for each engine or scenario: compile and total time, and speed-up with threads."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from gradrace.report import units
from gradrace.report.analysis.focus import Focus
from gradrace.report.analysis.rankings import TIED, rank, total
from gradrace.report.analysis.standings import Race, grouped
from gradrace.report.plots import figures
from gradrace.report.plots.figures import INK, MUTED, PAPER, Look
from gradrace.report.text import counted, plain
from gradrace.runs.results import Cell

_MOST_ROWS = 30
_LONGEST_NAME = 130  # points
_MARKS: dict[str, dict[str, Any]] = {
    "compile": {"marker": "|", "markersize": 10, "markeredgewidth": 1.6},
    "total": {"marker": "o", "markersize": 7},
    "estimated total": {"marker": "o", "markersize": 7, "markerfacecolor": PAPER},
}


def totals(race: Race, focus: Focus, looks: Mapping[str, Look]) -> Axes | None:
    """Two marks for each engine. On a log axis only positions mean anything, so a bar's length would mislead."""
    if not (ranking := [entry for entry in focus.ranking(race) if figures.drawable(entry.total)][:_MOST_ROWS]):
        return None
    marks = [
        (y, name, time, looks[entry.cell.engine].colour)
        for y, entry in enumerate(ranking)
        for name, time in (
            ("estimated total" if entry.cell.estimated else "total", entry.total),
            ("compile", entry.cell.compile_s or 0.0),
        )
        if figures.drawable(time)
    ]
    drawn = {name for _, name, _, _ in marks}
    key = [(Line2D([], [], color=MUTED, ls="", **style), name) for name, style in _MARKS.items() if name in drawn]
    legends = [key, figures.owner_legend({colour for *_, colour in marks})]
    names = [_name(entry.cell.engine) + f" ({rank(entry)})" * entry.tied for entry in ranking]
    axes = _frame(f"Time on {focus.graph}", str(race.conditions), legends, names, [total(e.cell) for e in ranking])
    figures.log_axis(axes.xaxis, [time for _, _, time, _ in marks], figures.decade, most=4)
    axes.set_xlabel("Log scale" + f"; {TIED} is a tied rank" * any(entry.tied for entry in ranking))
    for y, name, time, colour in marks:
        axes.add_line(Line2D([time], [y], color=colour, ls="", **_MARKS[name]))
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
    axes = _frame(title, subtitle, [legend], names, [units.ratio(gain) for _, gain in gains])
    for y, (cell, gain) in enumerate(gains):
        look = looks[cell.engine]
        axes.add_line(Line2D([gain], [y], color=look.colour, marker=look.marker))
        axes.add_line(Line2D([cell.threads], [y], color=INK, marker="|", markersize=11))
    axes.set(xlim=(0, 1.06 * max(*counts, *(gain for _, gain in gains))), xlabel="Evals a second, over one thread's")
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    return axes


def _name(name: str) -> str:
    return figures.fitted(name, _LONGEST_NAME)


def _frame(
    title: str, subtitle: str, legends: Sequence[figures.Legend], names: Sequence[str], values: Sequence[str]
) -> Axes:
    """Names go in the left margin and values in the right, where no label can meet another."""
    left = min(max(*map(figures.width, names), 30) + 16, 220)
    axes = figures.frame(title, subtitle, legends, rows=len(names), left=left, right=66)
    axes.set(ylim=(len(names) - 0.4, -0.6))
    axes.set_yticks(range(len(names)), [""] * len(names))  # for the rule along each row
    axes.tick_params(axis="y", length=0)
    beside = axes.get_yaxis_transform()
    for y, (name, value) in enumerate(zip(names, values, strict=True)):
        axes.text(-0.025, y, name, transform=beside, ha="right", va="center")
        axes.text(1.025, y, value, transform=beside, ha="left", va="center", color=MUTED)
    return axes
