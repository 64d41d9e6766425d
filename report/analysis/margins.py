"""The margin of the engine that we tuned, scenario by scenario: over plain C, and over the best library raced."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gradrace.report import units
from gradrace.report.analysis import rankings
from gradrace.report.analysis.focus import HEADLINE
from gradrace.report.analysis.rivals import BASELINE, STRONGEST, TUNED, is_baseline, is_library, is_tuned
from gradrace.report.analysis.sections import Field, Section, Table
from gradrace.report.analysis.standings import Entry, Pair, Race, beats
from gradrace.report.text import counted, plain, series


class Match(NamedTuple):
    """The tuned engine under some conditions, against the fastest of its rivals in the same dtype on one thread."""

    head: str
    mode: str
    is_rival: Callable[[str], bool]
    dtype: str = "float64"
    threads: int = 1


AGAINST_C = (Match(f"Loop: {BASELINE}", "loop", is_baseline), Match(f"Batch: {BASELINE}", "batch", is_baseline))
AGAINST_LIBRARIES = (
    Match("Loop: best library raced", "loop", is_library),
    Match("Batch: best library raced", "batch", is_library),
)
_MATCHES = (
    *AGAINST_C,
    Match(f"float32, 2 threads: {BASELINE}", "batch", is_baseline, "float32", 2),
    *AGAINST_LIBRARIES,
)

_INTRODUCTION = (
    f"How many times as fast {TUNED} is as {BASELINE}, and as the best library raced, in total time on each ranked "
    f"scenario. Both sides are in float64 on one thread, except in the float32 column: there {TUNED} runs a batch on "
    f"two threads and {BASELINE} on one, both in float32. {rankings.ESTIMATED} marks a ratio with an estimated total.",
)


def pairs(races: Sequence[Race], size: int, match: Match) -> dict[str, Pair]:
    """By ranked scenario, wherever both sides passed."""

    def fastest(wanted: Callable[[str], bool], threads: int) -> dict[tuple[str, int], Entry]:
        return {
            (race.scenario, race.conditions.evals): entry
            for race in races
            if race.in_summary
            and (race.conditions.mode, race.conditions.dtype, race.conditions.threads)
            == (match.mode, match.dtype, threads)
            for entry in reversed(race.ranked(size))
            if wanted(entry.cell.engine)
        }

    rivals = fastest(match.is_rival, 1)
    return {key[0]: (own, rivals[key]) for key, own in fastest(is_tuned, match.threads).items() if key in rivals}


def libraries(races: Sequence[Race], size: int) -> dict[str, bool]:
    """Those that passed in a ranking behind the margins over libraries at this size, and whether in every one."""
    behind = {(name, match.mode) for match in AGAINST_LIBRARIES for name in pairs(races, size, match)}
    passed = {
        (entry.cell.engine, race.scenario, race.conditions.mode)
        for race in races
        if race.in_summary and (race.conditions.dtype, race.conditions.threads) == ("float64", 1)
        for entry in race.ranked(size)
        if is_library(entry.cell.engine) and (race.scenario, race.conditions.mode) in behind
    }
    return {engine: count == len(behind) for engine, count in sorted(Counter(one[0] for one in passed).items())}


def naming(raced: dict[str, bool]) -> str:
    """A sentence that says which libraries "the best" is taken from."""
    everywhere, partly = ([plain(name) for name in raced if raced[name] is whole] for whole in (True, False))
    parts = [series(everywhere)] * bool(everywhere) + [f"{series(partly)} in some of the rankings"] * bool(partly)
    return f"Libraries raced: {'; '.join(parts)}."


def section(races: Sequence[Race]) -> Section | None:
    sizes = sorted({size for race in races for size in race.rankings}, key=lambda size: (size != HEADLINE[1], size))
    found = [table for size in sizes if (table := _table(races, size))]
    return Section("Margins", _INTRODUCTION, found) if found else None


def _table(races: Sequence[Race], size: int) -> Table | None:
    columns = {match.head: found for match in _MATCHES if (found := pairs(races, size, match))}
    scenarios = dict.fromkeys(scenario for column in columns.values() for scenario in column)
    if not scenarios:
        return None
    rows = [[Field(plain(name)), *(_field(column.get(name)) for column in columns.values())] for name in scenarios]
    if summed := len(rows) > 1:
        rows.append([Field("Geometric mean"), *(Field(rankings.speed(list(own.values()))) for own in columns.values())])
    remarks = []
    if raced := libraries(races, size):
        lacking = series([name for name in STRONGEST if not raced.get(name)])
        remarks.append(naming(raced) + f" The margin may be less with {lacking} in every ranking." * bool(lacking))
    return Table(f"{TUNED} at {counted(size, 'op')}", ["Scenario", *columns], rows, summed=summed, remarks=remarks)


def _field(pair: Pair | None) -> Field:
    if pair is None:
        return Field(units.MISSING, tone="quiet")
    own, rival = pair
    notes = [plain(rival.cell.engine)] * (rival.cell.engine != BASELINE)
    tied = not beats(own, rival) and not beats(rival, own)
    return Field(rankings.speed([pair]), ", ".join(notes + ["tied"] * tied), "bad" if beats(rival, own) else "")
