"""The plot of a race's total times against graph size."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.path import Path
from matplotlib.ticker import NullLocator

from gradrace.report.analysis.standings import Entry, Race
from gradrace.report.plots import figures
from gradrace.report.plots.figures import MUTED, PAPER, Look
from gradrace.report.text import plain


def _arrow(foot: float, tip: float) -> Path:
    """An upward arrow, as a marker drawn around a data point at height 0."""
    barb = 0.3 * (tip - foot)
    return Path(
        [(0, foot), (0, tip), (-barb, tip - 1.4 * barb), (0, tip), (barb, tip - 1.4 * barb)],
        [Path.MOVETO, Path.LINETO, Path.MOVETO, Path.LINETO, Path.LINETO],
    )


_RING: dict[str, Any] = {"marker": "o", "markersize": 12, "markerfacecolor": "none", "markeredgewidth": 0.7}
_BOUND: dict[str, Any] = {"marker": _arrow(0.3, 1), "markersize": 24, "markerfacecolor": "none"}
_KEY: dict[str, dict[str, Any]] = {
    "measured": {"marker": "o"},
    "estimated": {"marker": "o", "markerfacecolor": PAPER},
    "unverified": {**_RING, "linestyle": ":"},
    "extrapolated": {"linestyle": "--"},
    "lower bound": {**_BOUND, "marker": _arrow(-1, 1), "markersize": 9},
}


class Point(NamedTuple):
    size: int
    time: float
    marks: frozenset[str]  # names in _KEY; none for the size that timed out, which only bends the line


def total_against_size(race: Race, looks: Mapping[str, Look]) -> Axes | None:
    """The plot, or None unless an engine has times at two sizes. Call it within `figures.styled()`."""
    series = {engine: points for engine, points in _series(race).items() if len(points) > 1}
    points = [point for own in series.values() for point in own]
    if not points:
        return None
    marks = {mark for point in points for mark in point.marks}
    key = [
        (Line2D([], [], color=MUTED, **{"linestyle": "", **style}), mark)
        for mark, style in _KEY.items()
        if mark in marks and marks != {"measured"}
    ]
    owners = figures.owner_legend({looks[engine].colour for engine in series})
    axes = figures.frame(
        plain(race.scenario), str(race.conditions), [figures.engine_legend(looks, series), owners, key]
    )
    _size_axis(axes, points)
    figures.log_axis(axes.yaxis, [point.time for point in points], figures.decade)
    axes.set_ylabel("Total time")
    for engine, own in series.items():
        _draw(axes, own, looks[engine])
    return axes


def _marks(entry: Entry) -> list[str]:
    return ["estimated" if entry.cell.estimated else "measured", *([] if entry.rank else ["unverified"])]


def _series(race: Race) -> dict[str, list[Point]]:
    found: dict[str, list[Point]] = {}

    def add(engine: str, size: int, total: float, *marks: str) -> None:
        if figures.drawable(total):
            found.setdefault(engine, []).append(Point(size, total, frozenset(marks)))

    for size, entries in race.rankings.items():
        for entry in entries:
            add(entry.cell.engine, size, entry.total, *_marks(entry))
    for engine, law in race.extrapolations.items():
        sizes = [cell.size for cell in race.unranked if cell.engine == engine and race.extrapolation_for(cell)]
        if sizes:
            add(engine, law.timed_out_at, law.total(law.timed_out_at))
        for size in sizes:
            add(engine, size, law.total(size), "extrapolated", *(["lower bound"] if law.lower_bound else []))
    return {engine: sorted(found[engine], key=lambda point: point.size) for engine in sorted(found)}


def _draw(axes: Axes, points: Sequence[Point], look: Look) -> None:
    def plot(chosen: Sequence[Point], **style: Any) -> None:
        if chosen:
            sizes, times = [point.size for point in chosen], [point.time for point in chosen]
            axes.add_line(Line2D(sizes, times, color=look.colour, **style))

    for start, end in pairwise(points):
        marks = start.marks | end.marks
        guessed = not start.marks or not end.marks or "extrapolated" in marks
        plot([start, end], linestyle="--" if guessed else ":" if "unverified" in marks else "-")
    markers: dict[str, dict[str, Any]] = {
        "measured": {"marker": look.marker},
        "estimated": {"marker": look.marker, "markerfacecolor": PAPER},
        "extrapolated": {"marker": look.marker, "markerfacecolor": PAPER, "markersize": 4, "alpha": 0.7},
        "unverified": _RING,
        "lower bound": _BOUND,
    }
    for mark, style in markers.items():
        plot([point for point in points if mark in point.marks], linestyle="", zorder=3, **style)


def _size_axis(axes: Axes, points: Sequence[Point]) -> None:
    axes.set(xscale="log", xlabel="Graph size (ops)")
    sizes = sorted({point.size for point in points})
    margin = max((sizes[-1] / sizes[0]) ** 0.06, 1.2)
    axes.set_xlim(sizes[0] / margin, sizes[-1] * margin)
    ticks = sizes[:1]
    for size in sizes[1:]:
        if size / ticks[-1] > (sizes[-1] / sizes[0] * margin**2) ** (1 / 7):  # room for its label
            ticks.append(size)
    axes.set_xticks(ticks, [f"{size:,}" for size in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
