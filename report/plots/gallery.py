"""Draws a report's plots, and names their files."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from matplotlib.axes import Axes

from gradrace.report.analysis.grid import grids
from gradrace.report.analysis.outline import Outline
from gradrace.report.plots import figures, grid, rows, scaling, winners
from gradrace.report.text import slug
from gradrace.runs.results import MODES, Results

_KINDS = {
    "headline": "Each engine's total time on each scenario, as a ratio to the fastest engine's",
    "ranking": "The compile time and total time of each engine",
    "winners": "The winner at each graph size and number of evals",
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


class Gallery(NamedTuple):
    opening: Sequence[Plot] = ()  # the grid, if the run has one
    further: Sequence[Plot] = ()  # one scenario in detail, and the speed-up with threads


def draw(results: Results, outline: Outline) -> Gallery:
    with figures.styled():
        picture = outline.focus and grid.picture(grids(outline.races)[: len(MODES)], outline.entrants)
        return Gallery(
            [Plot("headline", "", figures.svg(picture))] if picture else [],
            [Plot(kind, subject, figures.svg(axes)) for kind, subject, axes in _drawn(results, outline) if axes],
        )


def _drawn(results: Results, outline: Outline) -> Iterator[tuple[str, str, Axes | None]]:
    races, focus, looks = outline.races, outline.focus, figures.looks(results.cells, outline.entrants)
    if focus is None:
        return
    modes = focus.races[: len(MODES)]
    yield from (("ranking", race.slug, rows.totals(race, focus, looks)) for race in modes)
    yield from (("total", race.slug, scaling.total_against_size(race, looks)) for race in modes)
    yield from (("winners", race.slug, winners.winners_map(race, focus)) for race in modes)
    for title, axes in rows.threads(races, looks):
        yield "threads", slug(title, title), axes
