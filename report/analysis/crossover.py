"""Who wins at each number of evals. A total is a line in that number, so two engines break even where theirs cross."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from gradrace.report import units
from gradrace.report.analysis.focus import Focus
from gradrace.report.analysis.rivals import BASELINE
from gradrace.report.analysis.sections import Field, Finding, Section, Table
from gradrace.report.analysis.standings import Race, grouped, within_noise
from gradrace.report.text import capitalised, counted, plain, series
from gradrace.runs.results import Cell

#: The map and the tables go up to 10 to this power of evals.
DECADES = 7
#: In batch mode they start here. A small batch costs more a point than the large one that was timed.
SMALLEST_BATCH = 1000

_INTRODUCTION = (
    "An interpreter starts at once, and a compiler must earn back its compile time. These figures are worked out "
    f"from each engine's compile time and time per eval, for up to {10**DECADES:,} evals, so they are estimates. "
    f"Batch mode starts at {SMALLEST_BATCH:,} evals, as a small batch costs more a point than the one that was timed.",
)


class Lead(NamedTuple):
    """An engine, and the number of evals from which it is the fastest."""

    cell: Cell
    start: float


def total(cell: Cell, evals: float) -> float:
    return (cell.compile_s or 0.0) + evals * (cell.eval_s or 0.0)


def fewest(cell: Cell) -> int:
    """The fewest evals for which its times say anything."""
    return min(SMALLEST_BATCH, cell.evals) if cell.mode == "batch" else 1


def runners(race: Race, size: int) -> list[Cell]:
    return [entry.cell for entry in race.ranked(size) if entry.cell.eval_s]


def sizes(race: Race, focus: Focus) -> list[int]:
    """Those with a contest. One in which the focus's winner was not even tried would show a false change of lead."""
    winner = focus.ranking(race)[0].cell.engine
    cells = [*race.unranked, *(entry.cell for entries in race.rankings.values() for entry in entries)]
    tried = {cell.size for cell in cells if cell.engine == winner}
    return [size for size in race.rankings if size in tried and len(runners(race, size)) > 1]


def break_even(challenger: Cell, holder: Cell) -> float:
    """The number of evals beyond which the challenger is ahead. It is infinite unless its evals are clearly faster."""
    faster, slower = challenger.eval_s or 0.0, holder.eval_s or 0.0
    if faster >= slower or within_noise(faster, slower):
        return math.inf
    return max(((challenger.compile_s or 0.0) - (holder.compile_s or 0.0)) / (slower - faster), fewest(holder))


def leads(cells: Sequence[Cell]) -> list[Lead]:
    start = fewest(cells[0])
    found = [Lead(min(cells, key=lambda cell: total(cell, start)), start)]
    while True:
        rivals = [Lead(cell, max(break_even(cell, found[-1].cell), found[-1].start)) for cell in cells]
        following = min(rivals, key=lambda lead: (lead.start, lead.cell.eval_s))
        if not following.start <= 10**DECADES:
            return found
        found.append(following)


def section(races: Sequence[Race], focus: Focus | None) -> Section | None:
    if focus is None or not (contested := [race for race in focus.races if len(runners(race, focus.size)) > 1]):
        return None
    found = [*(_against_an_interpreter(race, focus) for race in contested), _everywhere(races, focus)]
    stories = [
        f"In {plain(race.conditions.mode)} mode, {_story(runners(race, focus.size))}{_tie(race, focus.size)}."
        for race in contested
    ]
    finding = Finding(f"By number of evals, on {focus.graph}", f"i{' '.join(stories)[1:]}", leading=True)
    return Section("Break-even", _INTRODUCTION, found, [finding])


def _evals(count: float) -> str:
    """Two figures, which is more than the noise allows."""
    return counted(int(float(f"{math.ceil(count):.2g}")), "eval")


def _story(cells: Sequence[Cell]) -> str:
    first, *later = leads(cells)
    if not later:
        return f"{plain(first.cell.engine)} leads from {_evals(first.start)} on"
    changes = [f"then {plain(lead.cell.engine)} from about {_evals(lead.start)}" for lead in later]
    return ", ".join([f"{plain(first.cell.engine)} leads at first", *changes])


def _tie(race: Race, size: int) -> str:
    """A lead that is worked out from two times may be too small to count where it was measured."""
    tied = [plain(entry.cell.engine) for entry in race.ranked(size) if entry.rank == 1 and entry.tied]
    return f", though at {counted(race.conditions.evals, 'eval')} {series(sorted(tied))} tie" * bool(tied)


def _against_an_interpreter(race: Race, focus: Focus) -> Table:
    """The yardstick is plain C, or else the engine that compiles fastest."""
    at_focus = runners(race, focus.size)
    yardstick = min(at_focus, key=lambda cell: (cell.engine != BASELINE, cell.compile_s or 0.0)).engine
    columns = {size: {cell.engine: cell for cell in runners(race, size)} for size in race.rankings}
    columns = {size: cells for size, cells in columns.items() if yardstick in cells and len(cells) > 1}
    engines = dict.fromkeys([*(cell.engine for cell in at_focus), *(name for own in columns.values() for name in own)])
    rows = [
        [Field(plain(engine)), *(_overtakes(cells.get(engine), cells[yardstick]) for cells in columns.values())]
        for engine in engines
        if engine != yardstick
    ]
    title = f"When an engine overtakes {plain(yardstick)} on {plain(race.scenario)}: {plain(race.conditions.mode)} mode"
    return Table(title, ["Engine", *(counted(size, "op") for size in columns)], rows)


def _overtakes(cell: Cell | None, yardstick: Cell) -> Field:
    if cell is None:
        return Field(units.MISSING, tone="quiet")
    if within_noise(cell.eval_s or 0.0, yardstick.eval_s or 0.0):
        return Field("evals tie", tone="quiet")
    if not (count := break_even(cell, yardstick)) < 1e18:
        return Field("never", tone="quiet")
    return Field(_evals(count), "or fewer" * (1 < count == fewest(cell)), "good")


def _everywhere(races: Sequence[Race], focus: Focus) -> Table:
    conditions = [race.conditions for race in focus.races]
    winners = [focus.ranking(race)[0].cell.engine for race in focus.races]
    rows = []
    for scenario, own in grouped(races, lambda race: race.scenario).items():
        modes = {race.conditions: race for race in own if race.conditions in conditions}
        for size in sorted({size for race in modes.values() for size in race.rankings}):
            fields = [runners(modes[each], size) if each in modes else [] for each in conditions]
            if any(len(cells) > 1 for cells in fields):
                stories = [_lead(cells, winner) for cells, winner in zip(fields, winners, strict=True)]
                rows.append([Field(plain(scenario)), Field(f"{size:,}"), *stories])
    heads = ["Scenario", "Ops", *(capitalised(f"{plain(each.mode)} mode") for each in conditions)]
    return Table("The lead on every graph", heads, rows, "prose")


def _lead(cells: Sequence[Cell], usual_winner: str) -> Field:
    if len(cells) < 2:
        return Field(units.MISSING)
    absent = all(cell.engine != usual_winner for cell in cells)
    return Field(_story(cells), f"of {len(cells):,} engines" + f", without {plain(usual_winner)}" * absent)
