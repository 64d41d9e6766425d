"""The plot of each engine's error against its speed."""

from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from gradrace.report.analysis.focus import Focus
from gradrace.report.analysis.standings import Race
from gradrace.report.plots import figures
from gradrace.report.plots.figures import MUTED, PAPER, Look
from gradrace.report.text import counted, plain, series

#: A log axis has no zero, so smaller errors are drawn here.
_EXACT = 1e-17


def against_speed(race: Race, focus: Focus, races: Sequence[Race], looks: Mapping[str, Look]) -> Axes | None:
    """The focus in every dtype. A line joins an engine's dtypes, to show what it gains by being less exact."""
    points: dict[str, list[tuple[float, float, bool]]] = {}
    dtypes = {}
    for other in races:
        if (
            other.scenario == race.scenario
            and other.conditions._replace(dtype=race.conditions.dtype) == race.conditions
        ):
            for entry in focus.ranking(other):
                cell = entry.cell
                if cell.error is not None and cell.error < 1e30 and figures.drawable(entry.total):
                    points.setdefault(cell.engine, []).append((entry.total, max(cell.error, _EXACT), cell.estimated))
                    dtypes[plain(cell.dtype)] = True
    every = [point for own in points.values() for point in own]
    if len(every) < 2:  # one point shows no trade-off
        return None
    hollow = Line2D([], [], color=MUTED, marker="o", markerfacecolor=PAPER, linestyle="")
    key = [(hollow, "estimated")] * any(estimated for _, _, estimated in every)
    key += [(Line2D([], [], color=MUTED, linestyle=":"), "one engine's dtypes")] * (len(dtypes) > 1)
    axes = figures.frame(
        f"Accuracy on {focus.graph}",
        f"{plain(race.conditions.mode)} mode ({series(list(dtypes))}, {counted(race.conditions.threads, 'thread')})",
        [figures.engine_legend(looks, points), key],
    )
    figures.log_axis(axes.xaxis, [total for total, _, _ in every], figures.decade, most=6)
    figures.log_axis(axes.yaxis, [error for _, error, _ in every], lambda power: f"1e{power}")
    axes.set(xlabel="Total time", ylabel="Relative error of the gradient")
    for engine, own in points.items():
        colour, marker = looks[engine]
        axes.add_line(Line2D([point[0] for point in own], [point[1] for point in own], color=colour, linestyle=":"))
        for total, error, estimated in own:
            fill = PAPER if estimated else colour
            axes.add_line(Line2D([total], [error], color=colour, marker=marker, markerfacecolor=fill, zorder=3))
    return axes
