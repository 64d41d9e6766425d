"""The opening picture: engines by scenarios, each cell a total over the fastest engine's.

This is the grid at all sizes and the run's own evals, for a plot. grid.js follows the same rules under the controls.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from gradrace.report import units
from gradrace.report.analysis import entrants
from gradrace.report.analysis.headline import deciding
from gradrace.report.analysis.standings import Pair, Race, grouped, margin
from gradrace.report.text import plain
from gradrace.runs.results import FAULTS, Cell

#: After a ratio, where the engine has no time at one of the sizes that it tried.
PARTIAL = "*"

Group = Literal["engines", "tensors", "occasional"]
#: The groups of rows in order, each with its heading. A mean over a few graphs must not stand among those over all.
GROUPS: dict[Group, str] = {
    "engines": "",
    "tensors": "The models rewritten by hand as tensor code, which is not ranked",
    "occasional": "Tried on under half of these graphs, so their means over sizes and scenarios cover less",
}


class Spot(NamedTuple):
    text: str
    ratio: float | None = None
    estimated: bool = False  # shown by italics, as a tilde reads as a minus in small type


class Row(NamedTuple):
    entrant: str  # its anchor
    group: Group
    mean: Spot
    graphs: int  # how many the mean covers
    spots: list[Spot]


class Grid(NamedTuple):
    mode: str
    scenarios: list[str]
    rows: list[Row]


class _Result(NamedTuple):
    cell: Cell
    pair: Pair | None  # the fastest engine, and this cell's entry


def grids(races: Sequence[Race]) -> list[Grid]:
    """One for each mode of the headline."""
    modes = [[race for race in races if race.in_summary and race.conditions == each] for each in deciding(races)]
    return [_grid(own) for own in modes]


def _grid(races: Sequence[Race]) -> Grid:
    graphs = [_results(race, size) for race in races for size in sorted({cell.size for cell in race.cells})]
    graphs = [graph for graph in graphs if len(graph) > 1] or graphs  # a ratio of 1 with no rival would flatter
    results = [result for graph in graphs for result in graph]
    scenarios = list(dict.fromkeys(result.cell.scenario for result in results))
    rows = []
    for anchor, own in grouped(results, lambda result: entrants.anchor(result.cell)).items():
        timed, by_scenario = [one for one in own if one.pair], grouped(own, lambda result: result.cell.scenario)
        group: Group = "engines" if 2 * len(own) >= len(graphs) else "occasional"
        spots = [_spot(by_scenario.get(scenario, [])) for scenario in scenarios]
        mean = _spot(timed) if timed else Spot(units.MISSING)
        rows.append(Row(anchor, "tensors" if own[0].cell.kind == "tensor" else group, mean, len(timed), spots))
    rows.sort(key=lambda row: (list(GROUPS).index(row.group), row.mean.ratio or math.inf))
    return Grid(races[0].conditions.mode, [plain(name) for name in scenarios], rows)


def _results(race: Race, size: int) -> list[_Result]:
    entries = [*race.rankings.get(size, []), *race.references.get(size, [])]
    pairs = {id(entry.cell): (race.ranked(size)[0], entry) for entry in entries if entry.ratio is not None}
    return [_Result(cell, pairs.get(id(cell))) for cell in race.cells if cell.size == size]


def _spot(results: Sequence[_Result]) -> Spot:
    """A fault at any size takes the place of the figure."""
    pairs = [result.pair for result in results if result.pair]
    failures = [result.cell.status for result in results if result.cell.status != "ok"]
    if faults := [status for status in failures if status in FAULTS]:
        return Spot(faults[0])
    if not pairs:
        return Spot(failures[0] if failures else "")
    ratio = margin(pairs)
    estimated = any(best.cell.estimated or own.cell.estimated for best, own in pairs if best is not own)
    return Spot(units.brief(ratio) + PARTIAL * bool(failures), ratio, estimated)
