"""Draws a report's plots, and names their files."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from matplotlib.axes import Axes

from gradrace.report.analysis.outline import Outline
from gradrace.report.plots import accuracy, bars, figures, scaling, winners
from gradrace.report.text import slug
from gradrace.runs.results import MODES, Results

#: Each takes about a tenth of a second, so races beyond this many have only their tables.
_MOST_RACES = 40
_KINDS = {
    "headline": "Total time of each engine",  # both modes side by side, where "ranking" has one to fit a phone
    "ranking": "Total time of each engine, as compile and run",
    "winners": "The winner at each graph size and number of evals",
    "per-op": "Time per op against graph size",
    "accuracy": "Error against total time",
    "memory": "Peak memory of each engine",
    "threads": "Speed-up on several threads",
    "total": "Total time against graph size",
}


class Plot(NamedTuple):
    kind: str
    subject: str  # a slug, which tells it from the others of its kind
    svg: str

    @property
    def name(self) -> str:
        return f"{self.kind}-{self.subject}.svg" if self.subject else f"{self.kind}.svg"

    @property
    def alt(self) -> str:
        return _KINDS[self.kind]


def draw(results: Results, outline: Outline) -> list[Plot]:
    with figures.styled():
        return [Plot(kind, subject, figures.svg(axes)) for kind, subject, axes in _drawn(results, outline) if axes]


def of_kind(plots: Sequence[Plot], *kinds: str, subject: str | None = None) -> list[Plot]:
    return [plot for kind in kinds for plot in plots if plot.kind == kind and subject in (None, plot.subject)]


def _drawn(results: Results, outline: Outline) -> Iterator[tuple[str, str, Axes | None]]:
    races, focus, looks = outline.races, outline.focus, figures.looks(results.cells)
    totals = (("total", race.slug, axes) for race in races if (axes := scaling.total_against_size(race, looks)))
    yield from islice(totals, _MOST_RACES)
    if focus is None:
        return
    modes = focus.races[: len(MODES)]
    yield "headline", "", bars.totals(focus, modes, looks)
    for race in modes:
        yield "ranking", race.slug, bars.totals(focus, [race], looks)
        yield "winners", race.slug, winners.winners_map(race, focus, looks)
        yield "per-op", race.slug, scaling.time_per_op(race, looks)
        yield "accuracy", race.slug, accuracy.against_speed(race, focus, races, looks)
        yield "memory", race.slug, bars.memory(race, focus, looks)
    for title, axes in bars.threads(races, looks):
        yield "threads", slug(title, title), axes
