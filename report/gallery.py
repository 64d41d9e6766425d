"""Draws a report's plots, and names their files."""

import base64
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from matplotlib.axes import Axes

from gradrace.files import write_atomically
from gradrace.report import accuracy, bars, figures, scaling, winners
from gradrace.report.outline import Outline
from gradrace.report.text import slug
from gradrace.results import MODES, Results

FOLDER = "plots"
#: Both modes' totals side by side, for a README.
HEADLINE = "headline.svg"
#: Each takes about a tenth of a second, so races beyond this many have only their tables.
_MOST_RACES = 40

_OURS = re.compile(r"(total|ranking|winners|per-op|accuracy|memory|threads)-[a-z0-9-]*-[0-9a-f]{8}\.svg|headline\.svg")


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


def save(gallery: Gallery, folder: Path) -> None:
    """Write folder/plots/, and remove the plots of an earlier report, but no file of the user's."""
    place = folder / FOLDER
    current = [*gallery.headline, *gallery.rankings, *gallery.maps, *gallery.others, *gallery.by_race.values()]
    for plot in current:
        place.mkdir(exist_ok=True)
        write_atomically(place / plot.name, plot.svg)
    names = {plot.name for plot in current}
    for path in list(place.glob("*.svg")):
        if _OURS.fullmatch(path.name) and path.name not in names and path.is_file():
            path.unlink()


def _plots(kind: str, alt: str, drawn: Iterable[tuple[str, Axes | None]]) -> list[Plot]:
    return [Plot(f"{kind}-{name}.svg", alt, figures.svg(axes)) for name, axes in drawn if axes]
