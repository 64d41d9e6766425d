"""The rules that judge an article's claim by a run's cells. docs/claims.md states them."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from gradrace.report import units
from gradrace.report.analysis.rankings import ESTIMATED
from gradrace.report.analysis.standings import NOISE, fact
from gradrace.report.text import counted, plain, series
from gradrace.runs.results import TIMED, Cell, Results

AGREES, DIFFERS, NOT_COMPARABLE, NOT_MEASURED = ("agrees", "differs", "not comparable", "not measured")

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


class Rule(NamedTuple):
    stated: str  # the article's figure, in the form in which the run's is shown
    needs: Sequence[Need]
    apply: Callable[[Results], Outcome]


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
        return ESTIMATED * (scaled_up or self.scale != 1)


def ratio(top: Time, bottom: Time, claimed: float) -> Rule:
    """One time is so many times another. Only a claimed ratio over 1 is a gap that the run must show too."""

    def apply(results: Results) -> Outcome:
        found, shown = _quotient(top, bottom, results)
        if claimed > _TIE >= found:
            return Outcome(shown, DIFFERS, _no_gap(found))
        if found > claimed * FACTOR:
            return Outcome(shown, DIFFERS, f"{units.ratio(found / claimed)} higher")
        if found < claimed / FACTOR:
            return Outcome(shown, DIFFERS, f"{units.ratio(claimed / found)} lower")
        return Outcome(shown, AGREES)

    return Rule(units.ratio(claimed), (top.need, bottom.need), apply)


def above(top: Time, bottom: Time) -> Rule:
    """One time is longer than another, by no stated amount."""

    def apply(results: Results) -> Outcome:
        found, shown = _quotient(top, bottom, results)
        return Outcome(shown, AGREES) if found > _TIE else Outcome(shown, DIFFERS, _no_gap(found))

    return Rule(f"over {units.ratio(1)}", (top.need, bottom.need), apply)


def scales(alone: Time, shared: Time) -> Rule:
    """The time on one thread, over that on several, is near their number."""
    threads = shared.need.threads

    def apply(results: Results) -> Outcome:
        found, shown = _quotient(alone, shared, results)
        if type(cores := results.machine.get("cores")) is int and cores < threads:
            return Outcome(shown, NOT_COMPARABLE, f"this machine has fewer than {threads} cores")
        return Outcome(shown, _verdict(found >= EFFICIENCY * threads), f"{units.percent(found / threads)} of linear")

    return Rule(units.ratio(threads), (alone.need, shared.need), apply)


def under(time: Time, limit: float) -> Rule:
    """A time is under a limit, in an article that gives nothing to divide it by."""

    def apply(results: Results) -> Outcome:
        found = time.seconds(results)
        if fact(results, time.need.scenario, "own_data") is True:
            return Outcome(units.seconds(found), NOT_COMPARABLE, "the ratings are the user's own")
        why = f"{units.ratio(found / limit)} the limit, on another machine"
        return Outcome(units.seconds(found), _verdict(found < limit), why)

    return Rule(f"under {units.seconds(limit)}", (time.need,), apply)


def grows(steps: Sequence[tuple[Time, Time]]) -> Rule:
    """A cost rises along a series. Each step's is the difference of two times."""

    def apply(results: Results) -> Outcome:
        costs = [with_it.seconds(results) - without.seconds(results) for with_it, without in steps]
        rise = (costs[-1] - costs[0]) / steps[-1][1].seconds(results)
        why = f"{units.change(rise)} of an op's time, from first to last"
        return Outcome(", ".join(map(units.difference, costs)), _verdict(rise > NOISE), why)

    return Rule("grows", [time.need for step in steps for time in step], apply)


def ends(need: Need, confirms: str, refutes: Sequence[str]) -> Rule:
    """A cell ends in a certain way. A status that is neither `confirms` nor in `refutes` decides nothing."""

    def apply(results: Results) -> Outcome:
        cell = _cell(need, results, [confirms, *refutes])
        return Outcome(cell.status, _verdict(cell.status == confirms), plain(cell.reason, 160) if cell.reason else "")

    return Rule(confirms, (need,), apply)


def untestable(stated: str, why: str, beside: Sequence[Time], gap: bool = False) -> Rule:
    """No run can decide this, but it shows one time, or two's ratio, or with `gap` their difference for a pass."""

    def apply(results: Results) -> Outcome:
        match beside:
            case [only]:
                shown = only.mark(results) + units.seconds(only.seconds(results))
            case [first, second] if gap:
                shown = units.difference((first.seconds(results) - second.seconds(results)) / _PASSES)
            case [first, second]:
                _, shown = _quotient(first, second, results)
        return Outcome(shown, NOT_COMPARABLE, why)

    return Rule(stated, [time.need for time in beside], apply)


def _quotient(top: Time, bottom: Time, results: Results) -> tuple[float, str]:
    found = top.seconds(results) / bottom.seconds(results)
    return found, (top.mark(results) or bottom.mark(results)) + units.ratio(found)


def _verdict(agrees: bool) -> str:
    return AGREES if agrees else DIFFERS


def _no_gap(found: float) -> str:
    return "the order is reversed" if found < 1 / _TIE else "no gap here"
