"""Each engine's speed over all the ranked scenarios, against plain C and against the best library raced."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from gradrace.report.analysis.rankings import ESTIMATED, speed
from gradrace.report.analysis.rivals import BASELINE, is_baseline, is_library
from gradrace.report.analysis.sections import Field, Section, Table
from gradrace.report.analysis.standings import Entry, Pair, Race, contests, grouped, margin
from gradrace.report.text import capitalised, plain, series

_HEADS = ("Engine", "Fastest in", f"Speed against {BASELINE}", "Against the best library raced")
_INTRODUCTION = (
    "Speed is the other side's total time over the engine's, so higher is faster. "
    "It is a geometric mean over every size of every ranked scenario. "
    "Each mean covers the rankings in which both sides passed, and their number is in brackets: an engine that "
    "ran only on small graphs, or timed out on large ones, is judged on the small ones alone.",
)


def section(races: Sequence[Race]) -> Section | None:
    found = [_table(capitalised(str(conditions)), rankings) for conditions, rankings in contests(races).items()]
    shown = [table for table in found if table]
    return Section("Overview", [*_INTRODUCTION, _libraries(races)], shown) if shown else None


def _libraries(races: Sequence[Race]) -> str:
    entries = [entry for race in races if race.in_summary for size in race.rankings for entry in race.ranked(size)]
    names = sorted({plain(entry.cell.engine) for entry in entries if is_library(entry.cell.engine)})
    return (
        "The best library raced is, in each ranking, the fastest engine that is not one of gradrace's own. "
        f"This run has {series(names) or 'none'}. Tensor references are left out."
    )


def _table(title: str, rankings: Sequence[Sequence[Entry]]) -> Table | None:
    rankings = [ranking for ranking in rankings if len(ranking) > 1]
    columns = [_pairs(rankings, is_baseline), _pairs(rankings, is_library)]
    if len(rankings) < 2 or not any(columns):
        return None
    engines = grouped((entry for ranking in rankings for entry in ranking), lambda entry: entry.cell.engine)
    rows = [
        (
            Field(plain(name)),
            Field(f"{sum(entry.rank == 1 for entry in engines[name]):,} of {len(engines[name]):,}"),
            *(Field(speed(own[name]), f"({len(own[name]):,})" * bool(own[name])) for own in columns),
        )
        for name in sorted(
            engines, key=lambda name: ([-margin(own[name]) if own[name] else 0 for own in columns], name)
        )
    ]
    estimated = any(field.text.startswith(ESTIMATED) for row in rows for field in row[1:])
    return Table(title, _HEADS, rows, remarks=[f"{ESTIMATED} marks a mean with estimated totals."] * estimated)


def _pairs(rankings: Sequence[Sequence[Entry]], is_rival: Callable[[str], bool]) -> dict[str, list[Pair]]:
    pairs = defaultdict(list)
    for ranking in rankings:
        if rival := next((entry for entry in ranking if is_rival(entry.cell.engine)), None):
            for entry in ranking:
                pairs[entry.cell.engine].append((entry, rival))
    return pairs
