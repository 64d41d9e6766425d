"""Sorts a run's cells into races, and ranks the engines at each size of a race."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple, TypeVar

from gradrace.report.analysis.extrapolation import Extrapolation, extrapolate
from gradrace.report.text import counted, plain, slug
from gradrace.runs.results import MODES, SPARSE, TIMED, Cell, Results

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)

#: Cells of these kinds have sections of their own.
NOT_RACED = ("stream", "training", *SPARSE)
#: How much one cell's time varies from one process to the next. Totals closer than this are tied.
NOISE = 0.12
_ROLES = {"tensor": " as tensors", "training": " as a trainer", "jacobian": " (Jacobian)", "hessian": " (Hessian)"}
_FAR = 1e9  # keeps a quotient of times finite


class Conditions(NamedTuple):
    """What two totals must share, besides their graph, to be compared."""

    kind: str
    mode: str
    dtype: str
    threads: int
    evals: int

    @classmethod
    def of(cls, cell: Cell) -> "Conditions":
        """A tensor reference belongs with the engines that it is shown beside."""
        return cls("graph" if cell.kind == "tensor" else cell.kind, cell.mode, cell.dtype, cell.threads, cell.evals)

    @property
    def scalar(self) -> bool:
        """Whether these are engines on a graph. Other kinds of cell are shown, but win nothing."""
        return self.kind == "graph"

    @property
    def order(self) -> tuple[object, ...]:
        mode = MODES.index(self.mode) if self.mode in MODES else len(MODES)
        return not self.scalar, mode, self.dtype != "float64", *self

    def __str__(self) -> str:
        kind = [] if self.scalar else [plain(self.kind)]
        details = [*kind, plain(self.dtype), counted(self.threads, "thread"), counted(self.evals, "eval")]
        return f"{plain(self.mode)} mode ({', '.join(details)})"


@dataclass(frozen=True)
class Entry:
    """A cell whose time may be shown. An unverified one has no rank and no ratio to the best engine.

    A tensor reference has no rank either, and a ratio under 1 if it beats every engine.
    """

    cell: Cell
    total: float
    rank: int | None
    ratio: float | None
    tied: bool = False  # another engine has the same rank


Pair = tuple[Entry, Entry]  # an entry, and the one that it is measured against


@dataclass(frozen=True)
class Race:
    """One scenario under one set of conditions, at every size."""

    scenario: str
    conditions: Conditions
    in_summary: bool
    cells: list[Cell]
    rankings: dict[int, list[Entry]]  # by rising size; fastest first, and the unverified last
    references: dict[int, list[Entry]]  # the same for tensor code, which is in no ranking
    unranked: list[Cell]  # the unverified among them, for their reasons
    extrapolations: dict[str, Extrapolation]  # by engine

    @property
    def sizes(self) -> list[int]:
        """Those at which something was timed."""
        return sorted({*self.rankings, *self.references})

    def ranked(self, size: int) -> list[Entry]:
        """The engines that passed, fastest first."""
        return [entry for entry in self.rankings.get(size, []) if entry.rank]

    def duel(self, size: int) -> Pair | None:
        """The fastest tensor reference and the fastest engine, if one of each passed."""
        references = self.references.get(size)
        return (references[0], self.rankings[size][0]) if references and references[0].ratio is not None else None

    @property
    def title(self) -> str:
        return f"{plain(self.scenario)}: {self.conditions}"

    @property
    def slug(self) -> str:
        title = f"{self.scenario[:30]} {self.conditions.mode} {self.conditions.dtype}"
        return slug(title, (self.scenario, *self.conditions))

    def extrapolation_for(self, cell: Cell) -> Extrapolation | None:
        law = self.extrapolations.get(cell.engine)
        return law if law and cell.kind != "tensor" and law.covers(cell) else None


def races(results: Results) -> list[Race]:
    """Every race of the run, with those that decide the summary first."""
    found = []
    raced = (cell for cell in results.cells if cell.kind not in NOT_RACED)
    for scenario, cells in grouped(raced, lambda cell: cell.scenario).items():
        groups = grouped(cells, Conditions.of)
        for conditions in sorted(groups, key=lambda conditions: conditions.order):
            found.append(race_of(groups[conditions], fact(results, scenario, "ranked") is not False))
    return sorted(found, key=lambda race: not race.in_summary)


def contests(races: Sequence[Race]) -> dict[Conditions, list[list[Entry]]]:
    """The rankings that decide the summary, without their unverified entries."""
    groups = grouped((race for race in races if race.in_summary), lambda race: race.conditions)
    return {
        conditions: [ranking for race in groups[conditions] for size in race.rankings if (ranking := race.ranked(size))]
        for conditions in sorted(groups, key=lambda conditions: conditions.order)
    }


def margin(pairs: Sequence[Pair]) -> float:
    """How many times as fast each first is as its second, in the geometric mean. A quotient may not fit a float."""
    power = fmean(math.log(rival.total) - math.log(entry.total) for entry, rival in pairs)
    return math.exp(power) if power < 700 else math.inf


def beats(entry: Entry, rival: Entry) -> bool:
    return rival.total > entry.total * clear_lead(entry.cell, rival.cell)


def clear_lead(faster: Cell, slower: Cell) -> float:
    """The ratio of totals past which two cells are not tied: the noise, between the nearer ends of their ranges."""
    return (1 + NOISE) * reach(faster)[1] * reach(slower)[0]


def reach(cell: Cell) -> tuple[float, float]:
    """By what factors the range of its processes' totals goes below its total, and above. One process has no range."""
    total, low, high = cell.total_s, cell.total_low_s, cell.total_high_s
    return (
        (min(total / low, _FAR), min(high / total, _FAR)) if total and low and high and low <= total <= high else (1, 1)
    )


def within_noise(one: float, other: float) -> bool:
    return max(one, other) <= min(one, other) * (1 + NOISE)


def is_timed(cell: Cell) -> bool:
    """Whether its time may be shown."""
    return cell.status in TIMED and 0 < (cell.total_s or 0) < math.inf


def passed(cell: Cell) -> bool:
    """Whether it is right, and has the figure by which its kind is ranked."""
    figure = {"stream": cell.graphs_per_s, "training": cell.epoch_s}.get(cell.kind, cell.total_s)
    return cell.status == "ok" and 0 < (figure or 0) < math.inf


def fact(results: Results, scenario: str, name: str) -> object:
    """What the results say of a scenario under this name, if anything."""
    facts = results.scenarios.get(scenario)
    return facts.get(name) if isinstance(facts, dict) else None


def label(cell: Cell) -> str:
    """Who ran a cell. A library may be an engine, a tensor reference and a trainer in one run."""
    return plain(cell.engine) + _ROLES.get(cell.kind, "")


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """Groups in order of first appearance."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def race_of(cells: list[Cell], ranked: bool) -> Race:
    """Of cells that share a scenario and their conditions."""
    conditions = Conditions.of(cells[0])
    engines = [cell for cell in cells if cell.kind != "tensor"]
    rankings = _rankings([cell for cell in engines if is_timed(cell)])
    laws = {
        engine: extrapolate(own, [cell for cell in own if is_timed(cell)])
        for engine, own in grouped(engines, lambda cell: cell.engine).items()
    }
    return Race(
        scenario=cells[0].scenario,
        conditions=conditions,
        in_summary=conditions.scalar and ranked,
        cells=cells,
        rankings=rankings,
        references=_references([cell for cell in cells if cell.kind == "tensor" and is_timed(cell)], rankings),
        unranked=[cell for cell in cells if not passed(cell)],
        extrapolations={engine: law for engine, law in laws.items() if law},
    )


def _references(cells: list[Cell], rankings: dict[int, list[Entry]]) -> dict[int, list[Entry]]:
    best = {size: entries[0].total for size, entries in rankings.items() if entries[0].rank}
    entries = []
    for cell in sorted(cells, key=lambda cell: (cell.size, cell.status != "ok", cell.total_s)):
        total = cell.total_s or 0.0
        ratio = total / best[cell.size] if cell.status == "ok" and cell.size in best else None
        entries.append(Entry(cell, total, None, ratio))
    return grouped(entries, lambda entry: entry.cell.size)


def _rankings(cells: list[Cell]) -> dict[int, list[Entry]]:
    in_order = sorted(cells, key=lambda cell: (cell.size, cell.status != "ok", cell.total_s))
    return {size: _ranking(own) for size, own in grouped(in_order, lambda cell: cell.size).items()}


def _ranking(cells: list[Cell]) -> list[Entry]:
    """A tie is measured from its fastest member, so a slow drift of totals is not one long tie."""
    totals = [cell.total_s or 0.0 for cell in cells if cell.status == "ok"]
    ranks: list[int] = []
    first = 0  # of the current rank
    for k, total in enumerate(totals):
        if total > totals[first] * clear_lead(cells[first], cells[k]):
            first = k
        ranks.append(first + 1)
    shared = Counter(ranks)
    proven = [
        Entry(cell, total, rank, total / totals[0], shared[rank] > 1)
        for cell, total, rank in zip(cells, totals, ranks, strict=False)
    ]
    return proven + [Entry(cell, cell.total_s or 0.0, None, None) for cell in cells[len(proven) :]]
