"""The rules that judge an article's claim by a run's cells. docs/claims.md states them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from gradrace.report import tables, training, units
from gradrace.report.standings import NOISE
from gradrace.report.text import counted, plain, series
from gradrace.runs.results import TIMED, Cell, Results

AGREES, DIFFERS, NOT_COMPARABLE, NOT_MEASURED = VERDICTS = ("agrees", "differs", "not comparable", "not measured")

#: How far a ratio may be from an article's, whose machine, libraries and code are not ours.
FACTOR = 2.0
#: A ratio of two times up to this is a tie, as it is in a ranking.
_TIE = 1 + NOISE
#: The share of a linear speed-up that counts as scaling.
EFFICIENCY = 0.75
#: The first article's passes over each graph. Totals are restated for it, whatever the run's own number.
_PASSES = 10_000

Part = Literal["total", "compile", "run", "per op", "epoch"]


class Need(NamedTuple):
    """A cell that a claim is judged by. None matches any size or dtype."""

    engine: str
    scenario: str
    size: int | None
    dtype: str | None = "float64"
    kind: str = "graph"
    mode: str = "loop"
    threads: int = 1

    def find(self, cells: Sequence[Cell]) -> Cell | None:
        wanted = [(name, value) for name, value in self._asdict().items() if value is not None]
        return next((cell for cell in cells if all(getattr(cell, name) == value for name, value in wanted)), None)

    def __str__(self) -> str:
        if self.kind == "training":
            return f"{self.engine} on {counted(self.threads, 'thread')}"
        who = f"{self.engine} as tensors" if self.kind == "tensor" else self.engine
        return f"{who} on {self.scenario} at {self.size:,}" + ("" if self.dtype == "float64" else f" in {self.dtype}")


class Outcome(NamedTuple):
    measured: str
    verdict: str
    why: str = ""


class Rule(Protocol):
    @property
    def needs(self) -> Sequence[Need]: ...

    @property
    def stated(self) -> str:
        """The article's figure, in the form in which the run's is shown."""

    def apply(self, results: Results) -> Outcome: ...


class _Undecided(Exception):
    """Carries the verdict and its reason out of a rule that lacks what it needs."""


def judge(rule: Rule, results: Results) -> Outcome:
    if missing := [str(need) for need in dict.fromkeys(rule.needs) if not need.find(results.cells)]:
        return Outcome(units.MISSING, NOT_MEASURED, f"the run lacks {series(missing)}")
    try:
        return rule.apply(results)
    except _Undecided as undecided:
        return Outcome(units.MISSING, *undecided.args)


def _cell(need: Need, results: Results, statuses: Sequence[str] = TIMED) -> Cell:
    cell = need.find(results.cells)
    assert cell
    if cell.status not in statuses:
        reason = f" ({plain(cell.reason, 160)})" if cell.reason else ""
        verdict = NOT_MEASURED if cell.status in ("unavailable", "aborted") else NOT_COMPARABLE
        raise _Undecided(verdict, f"{need}: {plain(cell.status)}{reason}")
    return cell


class Time(NamedTuple):
    need: Need
    part: Part = "total"
    scale: int = 1  # where the article scales up from a smaller graph

    def seconds(self, results: Results) -> float:
        cell = _cell(self.need, results)
        run_s = (cell.eval_s or 0) * _PASSES
        time = {
            "total": run_s and run_s + (cell.compile_s or 0),
            "compile": cell.compile_s,
            "run": run_s,
            "per op": (cell.eval_s or 0) / (cell.n_ops or cell.size),
            "epoch": cell.epoch_s,
        }[self.part]
        if not time or not 1e-15 < time < 1e15:
            raise _Undecided(NOT_COMPARABLE, f"{self.need}: no time was recorded")
        return time * self.scale

    def mark(self, results: Results) -> str:
        scaled_up = self.part in ("total", "run") and _cell(self.need, results).estimated
        return tables.ESTIMATED * (scaled_up or self.scale != 1)


def _verdict(agrees: bool) -> str:
    return AGREES if agrees else DIFFERS


def _no_gap(ratio: float) -> str:
    return "the order is reversed" if ratio < 1 / _TIE else "no gap here"


@dataclass(frozen=True)
class _Quotient:
    top: Time
    bottom: Time

    @property
    def needs(self) -> Sequence[Need]:
        return self.top.need, self.bottom.need

    def measure(self, results: Results) -> tuple[float, str]:
        ratio = self.top.seconds(results) / self.bottom.seconds(results)
        return ratio, (self.top.mark(results) or self.bottom.mark(results)) + units.ratio(ratio)


@dataclass(frozen=True)
class Ratio(_Quotient):
    """One time is so many times another. Only a claimed ratio over 1 is a gap that the run must show too."""

    claimed: float

    @property
    def stated(self) -> str:
        return units.ratio(self.claimed)

    def apply(self, results: Results) -> Outcome:
        ratio, shown = self.measure(results)
        if self.claimed > _TIE >= ratio:
            return Outcome(shown, DIFFERS, _no_gap(ratio))
        if ratio > self.claimed * FACTOR:
            return Outcome(shown, DIFFERS, f"{units.ratio(ratio / self.claimed)} higher")
        if ratio < self.claimed / FACTOR:
            return Outcome(shown, DIFFERS, f"{units.ratio(self.claimed / ratio)} lower")
        return Outcome(shown, AGREES)


@dataclass(frozen=True)
class Above(_Quotient):
    """One time is longer than another, by no stated amount."""

    @property
    def stated(self) -> str:
        return f"over {units.ratio(1)}"

    def apply(self, results: Results) -> Outcome:
        ratio, shown = self.measure(results)
        if ratio > _TIE:
            return Outcome(shown, AGREES)
        return Outcome(shown, DIFFERS, _no_gap(ratio))


@dataclass(frozen=True)
class Scales(_Quotient):
    """The time on one thread, over that on several, is near their number."""

    @property
    def stated(self) -> str:
        return units.ratio(self.bottom.need.threads)

    def apply(self, results: Results) -> Outcome:
        ratio, shown = self.measure(results)
        threads, cores = self.bottom.need.threads, results.machine.get("cores")
        if type(cores) is int and cores < threads:
            return Outcome(shown, NOT_COMPARABLE, f"this machine has fewer than {threads} cores")
        return Outcome(shown, _verdict(ratio >= EFFICIENCY * threads), f"{units.percent(ratio / threads)} of linear")


@dataclass(frozen=True)
class Under:
    """A time is under a limit, in an article that gives nothing to divide it by."""

    time: Time
    limit: float

    @property
    def needs(self) -> Sequence[Need]:
        return (self.time.need,)

    @property
    def stated(self) -> str:
        return f"under {units.seconds(self.limit)}"

    def apply(self, results: Results) -> Outcome:
        time = self.time.seconds(results)
        if training.own_data(results, self.time.need.scenario):
            return Outcome(units.seconds(time), NOT_COMPARABLE, "the ratings are the user's own")
        why = f"{units.ratio(time / self.limit)} the limit, on another machine"
        return Outcome(units.seconds(time), _verdict(time < self.limit), why)


@dataclass(frozen=True)
class Grows:
    """A cost rises along a series. Each step's is the difference of two times."""

    steps: Sequence[tuple[Time, Time]]
    stated: str = "grows"

    @property
    def needs(self) -> Sequence[Need]:
        return [time.need for step in self.steps for time in step]

    def apply(self, results: Results) -> Outcome:
        costs = [with_it.seconds(results) - without.seconds(results) for with_it, without in self.steps]
        rise = (costs[-1] - costs[0]) / self.steps[-1][1].seconds(results)
        why = f"{units.change(rise)} of an op's time, from first to last"
        return Outcome(", ".join(map(units.difference, costs)), _verdict(rise > NOISE), why)


@dataclass(frozen=True)
class Ends:
    """A cell ends in a certain way. A status that is neither `confirms` nor in `refutes` decides nothing."""

    need: Need
    confirms: str
    refutes: Sequence[str]

    @property
    def needs(self) -> Sequence[Need]:
        return (self.need,)

    @property
    def stated(self) -> str:
        return self.confirms

    def apply(self, results: Results) -> Outcome:
        cell = _cell(self.need, results, [self.confirms, *self.refutes])
        why = plain(cell.reason, 160) if cell.reason else ""
        return Outcome(cell.status, _verdict(cell.status == self.confirms), why)


@dataclass(frozen=True)
class Untestable:
    """No run can decide this, but it may have a figure to set beside the article's."""

    stated: str
    why: str
    beside: Sequence[Time] = ()  # one time, or two to divide
    gap: bool = False  # show the two's difference for one pass instead

    @property
    def needs(self) -> Sequence[Need]:
        return [time.need for time in self.beside]

    def apply(self, results: Results) -> Outcome:
        match self.beside:
            case [only]:
                shown = only.mark(results) + units.seconds(only.seconds(results))
            case [first, second] if self.gap:
                shown = units.difference((first.seconds(results) - second.seconds(results)) / _PASSES)
            case [first, second]:
                _, shown = _Quotient(first, second).measure(results)
            case _:
                shown = units.MISSING
        return Outcome(shown, NOT_COMPARABLE, self.why)
