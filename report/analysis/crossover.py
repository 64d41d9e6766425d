"""Who wins at each number of evals. A total is a line in that number, so two engines break even where theirs cross."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from gradrace.report import units
from gradrace.report.analysis import entrants
from gradrace.report.analysis.focus import Focus
from gradrace.report.analysis.rivals import BASELINE
from gradrace.report.analysis.sections import Field, Finding, Section, Table
from gradrace.report.analysis.standings import Race, within_noise
from gradrace.report.text import counted, plain, series
from gradrace.runs.results import Cell

TITLE = "Break-even"

#: The map and the tables go up to 10 to this power of evals.
DECADES = 7
#: In batch mode they start here. A small batch costs more a point than the large one that was timed.
SMALLEST_BATCH = 1000

_INTRODUCTION = (
    "An interpreter starts at once, and a compiler must earn back its compile time. These figures follow from each "
    f"engine's compile time and time per eval, so they are estimates, with a limit of {10**DECADES:,} evals. "
    f"Batch mode starts at {SMALLEST_BATCH:,} evals, or at the run's own number if that is less, as a small batch "
    "costs more a point than the one that was timed. The tables are of one scenario: for the others, change the "
    "number of evals on the page.",
)


class Lead(NamedTuple):
    """An engine, and the number of evals from which it is the fastest."""

    cell: Cell
    start: float


def total(cell: Cell, count: float) -> float:
    return (cell.compile_s or 0.0) + count * (cell.eval_s or 0.0)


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
    found = [_against_an_interpreter(race, focus) for race in contested]
    stories = [
        f"In {plain(race.conditions.mode)} mode, {_story(runners(race, focus.size))}{_tie(race, focus.size)}."
        for race in contested
    ]
    only = len({(race.scenario, size) for race in races for size in race.rankings}) == 1
    finding = Finding(f"By number of evals, on {focus.graph}", f"i{' '.join(stories)[1:]}", leading=only)
    return Section(TITLE, _INTRODUCTION, found, [finding])


def evals(count: float) -> str:
    """Two figures, which is more than the noise allows."""
    return counted(int(float(f"{math.ceil(count):.2g}")), "eval")


def _story(cells: Sequence[Cell]) -> str:
    first, *later = leads(cells)
    if not later:
        return f"{plain(first.cell.engine)} leads from {evals(first.start)} on"
    changes = [f"then {plain(lead.cell.engine)} from about {evals(lead.start)}" for lead in later]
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
    engines = {cell.engine: cell for cell in [*at_focus, *(cell for own in columns.values() for cell in own.values())]}
    rows = [
        [entrants.field(one), *(_overtakes(cells.get(engine), cells[yardstick]) for cells in columns.values())]
        for engine, one in engines.items()
        if engine != yardstick
    ]
    ahead = [row for row in rows if any(field.tone == "good" for field in row)]
    behind = series([row[0].text for row in rows if row not in ahead])
    title = f"When an engine overtakes {plain(yardstick)} on {plain(race.scenario)}: {plain(race.conditions.mode)} mode"
    remarks = [f"These do not overtake it within the limit, at any size that they ran: {behind}."] * bool(behind)
    return Table(title, ["Engine", *(counted(size, "op") for size in columns)], ahead, remarks=remarks)


def _overtakes(cell: Cell | None, yardstick: Cell) -> Field:
    if cell is None:
        return Field(units.MISSING, tone="quiet")
    if within_noise(cell.eval_s or 0.0, yardstick.eval_s or 0.0):
        return Field("evals tie", tone="quiet")
    if not (count := break_even(cell, yardstick)) <= 10**DECADES:
        return Field("never" if count == math.inf else "past the limit", tone="quiet")
    return Field(evals(count), "or fewer" * (1 < count == fewest(cell)), "good")
