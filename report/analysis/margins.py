"""The headline's figures again, for each mode and size, and for the run's other dtypes and threads."""

from collections.abc import Sequence

from gradrace.report import units
from gradrace.report.analysis import headline, rankings
from gradrace.report.analysis.headline import Ranking
from gradrace.report.analysis.rivals import BASELINE, STRONGEST
from gradrace.report.analysis.sections import Field, Section, Table
from gradrace.report.analysis.standings import Pair, Race, contests, grouped
from gradrace.report.text import counted, plain, series

TITLE = "Margins"

_HEADS = ("Mode and size", "Fastest in", "Best other engine", BASELINE, "Best outside library")
_INTRODUCTION = (
    "The table says how many times as fast the winner is as each rival, in total time. A figure is a geometric mean, "
    f"and in brackets is how many graphs it covers. {rankings.ESTIMATED} marks a mean with an estimated total.",
)
_LIBRARIES = f"The best outside library is chosen graph by graph, among the graphs that {series(STRONGEST)} all passed."


def section(races: Sequence[Race]) -> Section | None:
    groups, deciding = contests(races), headline.deciding(races)
    alike = grouped(sorted(groups, key=lambda each: each not in deciding), lambda each: each._replace(mode=""))
    found = []
    for shared, modes in alike.items():
        title = f"{plain(shared.dtype)}, {counted(shared.threads, 'thread')}, {counted(shared.evals, 'eval')}"
        found.append(_table(title, [ranking for mode in modes for ranking in headline.contested(groups[mode])]))
    shown = [table for table in found if table]
    return Section(TITLE, _INTRODUCTION, shown) if shown else None


def _table(title: str, contested: Sequence[Ranking]) -> Table | None:
    """None where it would only repeat the headline."""
    engine = headline.winner(contested)
    if engine is None or len({ranking[0].cell.scenario for ranking in contested}) < 2:
        return None
    parts: dict[str, Sequence[Ranking]] = {}
    for mode, own in grouped(contested, lambda ranking: plain(ranking[0].cell.mode)).items():
        sizes = grouped(sorted(own, key=lambda ranking: ranking[0].cell.size), lambda ranking: ranking[0].cell.size)
        parts |= {f"{mode}, {counted(size, 'op')}": same for size, same in sizes.items()}
    rows = [_row(name, engine, part) for name, part in (parts | {"All": contested}).items()]
    rows = [row for row in rows if row[2].text != units.MISSING]
    kept = [i for i in range(len(_HEADS)) if rows[-1][i].text != units.MISSING]
    return Table(
        f"{plain(engine)} ({title})",
        [_HEADS[i] for i in kept],
        [[row[i] for i in kept] for row in rows],
        summed=True,
        remarks=[_LIBRARIES] * (len(_HEADS) - 1 in kept),
    )


def _row(name: str, engine: str, contested: Sequence[Ranking]) -> list[Field]:
    fought = headline.duels(engine, contested)
    with_baseline = [[e for e in ranking if e.cell.engine in (engine, BASELINE)] for ranking in contested]
    return [
        Field(name),
        Field(f"{sum(own.rank == 1 for own, _ in fought):,} of {len(fought):,}"),
        *map(_mean, (fought, headline.duels(engine, with_baseline), headline.library_duels(engine, contested))),
    ]


def _mean(pairs: Sequence[Pair]) -> Field:
    return Field(rankings.speed(pairs), f"({len(pairs):,})" * bool(pairs))
