"""The section that gathers every cell that is not ranked, with its reason."""

from collections import Counter

from gradrace.report import tables
from gradrace.report.sections import Field, Finding, Section, Table
from gradrace.report.standings import grouped, label
from gradrace.report.text import counted, plain, series
from gradrace.runs.results import FAULTS, STATUSES, Cell, Results

_NAMED = 4
_INTRODUCTION = (
    "A wrong gradient or a crash is a fault. Running out of time or memory is a result, and so is a gradient too "
    "small for its dtype to verify. None of these cells is ranked.",
)


def section(results: Results) -> Section | None:
    failed = [cell for cell in results.cells if cell.status != "ok"]
    if not failed:
        return None
    failed.sort(key=lambda cell: (cell.status not in FAULTS, STATUSES.index(cell.status)))
    stories = grouped(failed, lambda cell: (cell.status, label(cell), tables.reason(cell)))
    rows = [
        (Field(status, tone="bad" if status in FAULTS else ""), Field(who), _where(cells), Field(reason))
        for (status, who, reason), cells in stories.items()
    ]
    counts = series([f"{count:,} {status}" for status, count in Counter(cell.status for cell in failed).items()])
    title = f"{len(failed):,} of {counted(len(results.cells), 'cell')}"
    finding = Finding("Not ranked", f"{title} ({counts}).", leading=len(failed) == len(results.cells))
    table = Table(title, ("Status", "Engine", "Where", "Reason"), rows, "prose")
    return Section("failures", "Failures", _INTRODUCTION, [table], [finding])


def _where(cells: list[Cell]) -> Field:
    graphs = list(dict.fromkeys(f"{plain(cell.scenario)} at {cell.size:,}" for cell in cells))
    named = graphs[:_NAMED] + [f"{len(graphs) - _NAMED:,} more"] * (len(graphs) > _NAMED)
    ways = dict.fromkeys(f"{plain(cell.mode)} {plain(cell.dtype)}" for cell in cells)
    return Field(series(named), ", ".join(ways))
