"""A race's rankings as tables, and the marks on their figures."""

from collections.abc import Sequence

from gradrace.report import units
from gradrace.report.analysis import entrants, failures
from gradrace.report.analysis.sections import Field, Table, Tone
from gradrace.report.analysis.standings import NOISE, Entry, Pair, Race, beats, label, margin
from gradrace.report.text import plain, series
from gradrace.runs.results import Cell

#: The figures of a ranking. A narrow screen shows only the first few without scrolling.
COLUMNS = ("Total", "Ratio", "Compile", "Run", "Per eval", "Spread", "Error", "Memory")
ESTIMATED = "~"
UNVERIFIED = "?"
TIED = "="


def tables(race: Race, size: int) -> list[Table]:
    """The engines' ranking, and then the tensor references beside it."""
    found = []
    if entries := race.rankings.get(size):
        found.append(_table("", ("#", "Engine"), entries))
    if entries := race.references.get(size):
        found.append(_table("As tensors", ("", "Reference"), entries)._replace(remarks=[_against_tensors(race, size)]))
    return found


def untried(race: Race, size: int, engines: Sequence[str]) -> str:
    """Those of the run's engines that have no cell here, as a list in prose."""
    tried = {cell.engine for cell in race.cells if cell.size == size and cell.kind == "graph"}
    return series([plain(engine) for engine in engines if engine not in tried])


def remarks(race: Race) -> list[str]:
    """What goes under all of a race's tables."""
    return [*key([race]), *failures.mention(race.unranked)]


def key(races: Sequence[Race]) -> list[str]:
    """What the marks in these races' tables mean."""
    entries = [e for race in races for own in (*race.rankings.values(), *race.references.values()) for e in own]
    lines = []
    if any(entry.cell.estimated for entry in entries):
        lines.append(f"{ESTIMATED} marks an estimated time, scaled up from fewer evals.")
    if any(entry.tied for entry in entries):
        lines.append(f"{TIED} marks a tie: totals, or their ranges over several processes, within {NOISE:.0%}.")
    if any(entry.cell.status == "unverified" for entry in entries):
        lines.append(f"{UNVERIFIED} marks an unverified gradient, whose time is not ranked.")
    return lines


def rank(entry: Entry) -> str:
    return UNVERIFIED if entry.cell.status != "ok" else TIED * entry.tied + str(entry.rank or "")


def total(cell: Cell) -> str:
    return ESTIMATED * cell.estimated + units.seconds(cell.total_s)


def speed(pairs: Sequence[Pair]) -> str:
    """Their margin, marked if any total in it is estimated."""
    if not pairs:
        return units.MISSING
    estimated = any(entry.cell.estimated or rival.cell.estimated for entry, rival in pairs if entry is not rival)
    return ESTIMATED * estimated + units.ratio(margin(pairs))


def figures(cell: Cell, ratio: float | None = None) -> dict[str, str]:
    """One for each of `COLUMNS`."""
    texts = (
        total(cell),
        units.ratio(ratio),
        units.seconds(cell.compile_s),
        units.MISSING if cell.eval_s is None else ESTIMATED * cell.estimated + units.seconds(cell.evals * cell.eval_s),
        units.seconds(cell.eval_s),
        units.percent(cell.spread),
        units.error(cell.error),
        units.memory(cell.peak_rss_bytes),
    )
    return dict(zip(COLUMNS, texts, strict=True))


def _table(title: str, heads: tuple[str, str], entries: Sequence[Entry]) -> Table:
    return Table(title, (*heads, *COLUMNS), list(map(_row, entries)), "ranking", cells=[e.cell for e in entries])


def _row(entry: Entry) -> list[Field]:
    unverified = entry.cell.status != "ok"
    tone: Tone = "quiet" if unverified else "good" if entry.rank == 1 else ""
    name = entrants.field(entry.cell, "unverified" * unverified, tone)
    return [Field(rank(entry)), name, *map(Field, figures(entry.cell, entry.ratio).values())]


def _against_tensors(race: Race, size: int) -> str:
    if not (duel := race.duel(size)):
        return "Tensor code cannot be compared here: a reference and an engine must both pass."
    tensor, engine = (label(entry.cell) for entry in duel)
    if beats(*duel):
        return f"Tensors win: {tensor} is {speed([duel])} as fast as the fastest engine, {engine}."
    if beats(*duel[::-1]):
        return f"Tensors lose: {engine} is {speed([duel[::-1]])} as fast as {tensor}."
    return f"Tensors tie: {tensor} is within noise of the fastest engine, {engine}."
