"""Draws a report's plots, and names their files."""

import base64
from collections.abc import Iterable
from typing import NamedTuple

from matplotlib.axes import Axes

from gradrace.report import accuracy, bars, figures, place, scaling, winners
from gradrace.report.outline import Outline
from gradrace.report.text import slug
from gradrace.runs.results import MODES, Results

FOLDER = place.PLOTS
#: Both modes' totals side by side, for a README.
HEADLINE = "headline.svg"
#: Each takes about a tenth of a second, so races beyond this many have only their tables.
_MOST_RACES = 40


class Plot(NamedTuple):
    name: str
    alt: str
    svg: str

    @property
    def path(self) -> str:
        return f"{FOLDER}/{self.name}"

    @property
    def data_uri(self) -> str:
        return "data:image/svg+xml;base64," + base64.b64encode(self.svg.encode()).decode()


class Gallery(NamedTuple):
    headline: list[Plot]
    rankings: list[Plot]
    maps: list[Plot]
    others: list[Plot]
    by_race: dict[str, Plot]

    @property
    def files(self) -> dict[str, str]:
        plots = [*self.headline, *self.rankings, *self.maps, *self.others, *self.by_race.values()]
        return {plot.path: plot.svg for plot in plots}


def draw(results: Results, outline: Outline) -> Gallery:
    races, focus, looks = outline.races, outline.focus, figures.looks(results.cells)
    gallery = Gallery([], [], [], [], {})
    with figures.styled():
        for race in races:
            if len(gallery.by_race) < _MOST_RACES and (axes := scaling.total_against_size(race, looks)):
                gallery.by_race[race.slug] = _plots("total", "Total time against graph size", [(race.slug, axes)])[0]
        if focus is None:
            return gallery
        modes = focus.races[: len(MODES)]
        if axes := bars.totals(focus, modes, looks):
            gallery.headline.append(Plot(HEADLINE, "Total time of each engine", figures.svg(axes)))
        drawn = [(race.slug, bars.totals(focus, [race], looks)) for race in modes]
        gallery.rankings.extend(_plots("ranking", "Total time of each engine, as compile and run", drawn))
        drawn = [(race.slug, winners.winners_map(race, focus, looks)) for race in modes]
        gallery.maps.extend(_plots("winners", "The winner at each graph size and number of evals", drawn))
        drawn = [(race.slug, scaling.time_per_op(race, looks)) for race in modes]
        gallery.others.extend(_plots("per-op", "Time per op against graph size", drawn))
        drawn = [(race.slug, accuracy.against_speed(race, focus, races, looks)) for race in modes]
        gallery.others.extend(_plots("accuracy", "Error against total time", drawn))
        drawn = [(race.slug, bars.memory(race, focus, looks)) for race in modes]
        gallery.others.extend(_plots("memory", "Peak memory of each engine", drawn))
        drawn = [(slug(title, title), axes) for title, axes in bars.threads(races, looks)]
        gallery.others.extend(_plots("threads", "Speed-up on several threads", drawn))
    return gallery


def _plots(kind: str, alt: str, drawn: Iterable[tuple[str, Axes | None]]) -> list[Plot]:
    return [Plot(f"{kind}-{name}.svg", alt, figures.svg(axes)) for name, axes in drawn if axes]
