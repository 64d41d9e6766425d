"""Chooses the one graph that the plots and the break-even tables show in detail."""

from collections.abc import Sequence
from typing import NamedTuple

from gradrace.report.analysis.standings import Entry, Race, grouped
from gradrace.report.text import counted, plain

#: The scenario, size, dtype and thread count on which the suites run the most engines.
USUAL = ("random", 10_000, "float64", 1)


class Focus(NamedTuple):
    size: int
    races: list[Race]  # one for each mode, all with a ranking at `size`

    @property
    def graph(self) -> str:
        return f"{plain(self.races[0].scenario)} at {counted(self.size, 'op')}"

    @property
    def is_usual(self) -> bool:
        race = self.races[0]
        return (race.scenario, self.size, race.conditions.dtype, race.conditions.threads) == USUAL

    def ranking(self, race: Race) -> list[Entry]:
        return race.ranked(self.size)


def choose(races: Sequence[Race]) -> Focus | None:
    """The usual graph if the run has it, else the one on which most engines passed."""
    ranked = [(race, size) for race in races for size in race.rankings if race.ranked(size)]
    graphs = grouped(ranked, lambda pair: (pair[0].scenario, pair[1], pair[0].conditions._replace(mode="")))
    candidates = [Focus(same[0][1], [race for race, _ in same]) for same in graphs.values()]

    def merit(focus: Focus) -> tuple[bool, bool, int, int]:
        entries = sum(len(focus.ranking(race)) for race in focus.races)
        return focus.races[0].in_summary, focus.is_usual, entries, -abs(focus.size - USUAL[1])

    return max(candidates, key=merit, default=None)
