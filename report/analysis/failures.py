"""The section that gathers every cell that is not ranked, with its reason."""

from collections import Counter
from collections.abc import Sequence

from gradrace.report import units
from gradrace.report.analysis.sections import Field, Finding, Section, Table, merged
from gradrace.report.analysis.standings import Race, label, passed
from gradrace.report.text import counted, plain, series
from gradrace.runs.results import FAULTS, STATUSES, Cell, Results

TITLE = "Failures"

_INTRODUCTION = (
    "A wrong gradient or a crash is a fault. Running out of time or memory is a result, and so is a gradient too "
    "small for its dtype to verify. None of these cells is ranked.",
)


def section(results: Results, races: Sequence[Race]) -> Section | None:
    """Faults come first. Sizes, scenarios, conditions and engines that have the same story share a row."""
    failed = [cell for cell in results.cells if not passed(cell)]
    if not failed:
        return None
    failed.sort(key=lambda cell: (cell.status not in FAULTS, STATUSES.index(cell.status), cell.size))
    guesses = {cell.key: _extrapolated(race, cell) for race in races for cell in race.unranked}
    stories: Sequence[Sequence[str]] = [
        (f"{c.size:,}", plain(c.scenario), _conditions(c), label(c), c.status, reason(c), guesses.get(c.key, ""))
        for c in failed
    ]
    for column in range(4):
        stories = merged(stories, column)
    rows = [
        (
            Field(status, tone="bad" if status in FAULTS else ""),
            Field(engines),
            Field(f"{scenarios} at {sizes}", conditions),
            Field(why, guess),
        )
        for sizes, scenarios, conditions, engines, status, why, guess in stories
    ]
    counts = series([f"{count:,} {status}" for status, count in Counter(cell.status for cell in failed).items()])
    title = f"{len(failed):,} of {counted(len(results.cells), 'cell')}"
    finding = Finding("Not ranked", f"{title} ({counts}).", leading=len(failed) == len(results.cells))
    table = Table(title, ("Status", "Engine", "Where", "Reason"), rows, "prose")
    return Section(TITLE, _INTRODUCTION, [table], [finding])


def mention(cells: Sequence[Cell]) -> list[str]:
    """A remark for a table of these cells, if any of them failed."""
    failed = merged([(label(cell), cell.status) for cell in cells if not passed(cell)], 0)
    return [f"See {TITLE} for {'; '.join(f'{engines} ({status})' for engines, status in failed)}."] * bool(failed)


def reason(cell: Cell) -> str:
    if cell.status == "ok":
        return "no time was recorded"
    return plain(cell.reason) if cell.reason and cell.reason.strip() else "no reason was recorded"


def _conditions(cell: Cell) -> str:
    return f"{plain(cell.mode)} {plain(cell.dtype)}" + f" on {cell.threads:,} threads" * (cell.threads > 1)


def _extrapolated(race: Race, cell: Cell) -> str:
    law = race.extrapolation_for(cell)
    if law is None:
        return ""
    return f"Extrapolated total: {'at least' if law.lower_bound else 'about'} {units.seconds(law.total(cell.size))}"
