"""What the tables say, as plain text that the terminal, Markdown and HTML each lay out."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from gradrace.report import units
from gradrace.report.standings import NOISE, Entry, Pair, Race, grouped, label, mean_ratio, within_noise
from gradrace.report.text import plain, series
from gradrace.runs.results import FAULTS, STATUSES, Cell

#: The figures of a ranking. A narrow screen shows only the first few without scrolling.
COLUMNS = ("Total", "Ratio", "Compile", "Run", "Per eval", "Spread", "Error", "Memory")
ESTIMATED = "~"
UNVERIFIED = "?"
TIED = "="


class Row(NamedTuple):
    rank: str
    engine: str
    figures: tuple[str, ...]  # one for each of COLUMNS
    unverified: bool
    first: bool


class Note(NamedTuple):
    """Why some cells are outside the ranking."""

    status: str
    engines: str
    sizes: str
    reason: str
    extrapolation: str

    @property
    def fault(self) -> bool:
        return self.status in FAULTS


def rows(entries: Sequence[Entry]) -> list[Row]:
    return [_row(entry) for entry in entries]


def place(entry: Entry) -> str:
    return UNVERIFIED if entry.cell.status != "ok" else TIED * entry.tied + str(entry.rank or "")


def total(cell: Cell) -> str:
    return ESTIMATED * cell.estimated + units.seconds(cell.total_s)


def speed(pairs: Sequence[Pair]) -> str:
    """How many times as fast each first is as its second, in the geometric mean. It is marked if any is estimated."""
    if not pairs:
        return units.MISSING
    estimated = any(entry.cell.estimated or rival.cell.estimated for entry, rival in pairs if entry is not rival)
    return ESTIMATED * estimated + units.ratio(mean_ratio([(rival.total, entry.total) for entry, rival in pairs]))


def notes(race: Race) -> list[Note]:
    """The race's unranked cells, faults first. Sizes, then engines, that have the same story share a line."""
    cells = sorted(race.unranked, key=lambda cell: cell.size)
    by_engine = grouped(cells, lambda cell: (label(cell), cell.status, reason(cell), _extrapolated(race, cell)))
    lines = [
        Note(status, engine, series([f"{cell.size:,}" for cell in same]), why, extrapolated)
        for (engine, status, why, extrapolated), same in by_engine.items()
    ]
    merged = [
        note._replace(engines=", ".join(line.engines for line in same))
        for note, same in grouped(lines, lambda line: line._replace(engines="")).items()
    ]
    order = {status: i for i, status in enumerate(STATUSES)}
    return sorted(merged, key=lambda note: (not note.fault, order.get(note.status, len(order))))


def tensors_win(tensor: Entry, engine: Entry) -> bool:
    return tensor.total < engine.total and not within_noise(tensor.total, engine.total)


def tensor_verdict(race: Race, size: int) -> str:
    """Whether tensor code beat the engines at this size."""
    if not (duel := race.duel(size)):
        return "Tensor code cannot be compared here: a reference and an engine must both pass."
    tensor, engine = duel
    if within_noise(tensor.total, engine.total):
        return f"Tensors tie: {label(tensor.cell)} is within noise of the fastest engine, {label(engine.cell)}."
    if tensor.total < engine.total:
        margin = speed([(tensor, engine)])
        return f"Tensors win: {label(tensor.cell)} is {margin} as fast as the fastest engine, {label(engine.cell)}."
    return f"Tensors do not win: {label(engine.cell)} is {speed([(engine, tensor)])} as fast as {label(tensor.cell)}."


def failures(cells: Sequence[Cell], name: Callable[[Cell], str]) -> list[str]:
    """Why cells have no row in their table. Those with the same story share a line."""
    stories = grouped(cells, lambda cell: (cell.status, reason(cell)))
    return [
        f"No figures for {series(list(map(name, same)))}: {plain(status)}, {why}"
        for (status, why), same in stories.items()
    ]


def key(races: Sequence[Race]) -> list[str]:
    """What the marks in these races' tables mean."""
    entries = [e for race in races for own in (*race.rankings.values(), *race.references.values()) for e in own]
    cells = [entry.cell for entry in entries]
    lines = []
    if any(cell.estimated for cell in cells):
        lines.append(f"{ESTIMATED} marks an estimated time, scaled up from fewer evals.")
    if any(entry.tied for entry in entries):
        lines.append(f"{TIED} marks a tie: totals within {NOISE:.0%}, the noise between processes.")
    if any(cell.status == "unverified" for cell in cells):
        lines.append(f"{UNVERIFIED} marks an unverified gradient, whose time is not ranked.")
    return lines


def _row(entry: Entry) -> Row:
    cell = entry.cell
    mark = ESTIMATED if cell.estimated else ""
    figures = (
        total(cell),
        units.ratio(entry.ratio),
        units.seconds(cell.compile_s),
        units.MISSING if cell.eval_s is None else mark + units.seconds(cell.evals * cell.eval_s),
        units.seconds(cell.eval_s),
        units.percent(cell.spread),
        units.error(cell.error),
        units.memory(cell.peak_rss_bytes),
    )
    unverified = cell.status != "ok"
    return Row(place(entry), plain(cell.engine), figures, unverified, entry.rank == 1)


def reason(cell: Cell) -> str:
    if cell.status == "ok":
        return "no time was recorded"
    return plain(cell.reason) if cell.reason and cell.reason.strip() else "no reason was recorded"


def _extrapolated(race: Race, cell: Cell) -> str:
    law = race.extrapolation_for(cell)
    if law is None:
        return ""
    return f"Extrapolated total: {'at least' if law.lower_bound else 'about'} {units.seconds(law.total(cell.size))}"
