"""The two sentences that open a report, and a README: what was measured, and who won by how much."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from gradrace.report.analysis.rankings import speed, total
from gradrace.report.analysis.rivals import STRONGEST, is_library
from gradrace.report.analysis.standings import Conditions, Entry, Pair, Race, contests, grouped
from gradrace.report.text import counted, plain, series

Ranking = Sequence[Entry]

#: What each mode means, for a reader who has not met the word.
MODES = {"loop": "one point a call", "batch": "all points in one call"}


class Headline(NamedTuple):
    measured: str
    outcome: str


class Lead(NamedTuple):
    """Who is first in most rankings, ties included, and in how many."""

    engines: list[str]
    wins: int


def deciding(races: Sequence[Race]) -> dict[Conditions, list[list[Entry]]]:
    """The rankings of each mode, in the dtype and on the threads that have most contests."""
    groups = contests(races)
    alike = grouped(groups, lambda conditions: conditions._replace(mode="")).values()
    chosen = max(alike, key=lambda modes: sum(len(contested(groups[mode])) for mode in modes), default=[])
    return {conditions: groups[conditions] for conditions in chosen}


def contested(rankings: Sequence[Ranking]) -> list[Ranking]:
    """Coming first with no rival proves nothing, and does not count."""
    return [ranking for ranking in rankings if len(ranking) > 1]


def lead(rankings: Sequence[Ranking]) -> Lead:
    wins = Counter(entry.cell.engine for ranking in contested(rankings) for entry in ranking if entry.rank == 1)
    most = max(wins.values(), default=0)
    return Lead([engine for engine, count in wins.items() if count == most], most)


def winner(rankings: Sequence[Ranking]) -> str | None:
    engines = lead(rankings).engines
    return engines[0] if len(engines) == 1 else None


def duels(engine: str, rankings: Sequence[Ranking]) -> list[Pair]:
    """The engine's entry and the fastest of the others, wherever it has a rival."""
    return [
        (own, next(entry for entry in ranking if entry is not own))
        for ranking in contested(rankings)
        for own in ranking
        if own.cell.engine == engine
    ]


def library_duels(engine: str, rankings: Sequence[Ranking]) -> list[Pair]:
    """Against the fastest outside library, but only where the strongest all passed: elsewhere the gap flatters us."""
    if is_library(engine):
        return []
    whole = [ranking for ranking in rankings if {entry.cell.engine for entry in ranking} >= set(STRONGEST)]
    kept = [[e for e in ranking if e.cell.engine == engine or is_library(e.cell.engine)] for ranking in whole]
    return duels(engine, kept)


def headline(races: Sequence[Race]) -> Headline | None:
    """None if the run has no scalar graph, as when it has only streams or sparse derivatives."""
    if not races:
        return None
    groups = deciding(races)
    chosen = [race for race in races if race.in_summary and race.conditions in groups] or races
    return Headline(_measured(chosen), _outcome(groups))


def _measured(races: Sequence[Race]) -> str:
    sizes = sorted({cell.size for race in races for cell in race.cells})
    scenarios = list(dict.fromkeys(race.scenario for race in races))
    where = plain(scenarios[0]) if len(scenarios) == 1 else counted(len(scenarios), "scenario")
    graph = f"{sizes[0]:,} to " * (len(sizes) > 1) + counted(sizes[-1], "scalar operation")
    return (
        f"Autograd engines were timed on {where}, compiling a graph of {graph} and then "
        f"computing its gradient {counted(races[0].conditions.evals, 'time')}."
    )


def _outcome(groups: dict[Conditions, list[list[Entry]]]) -> str:
    if not groups:
        return "There is no winner, as this run has only scenarios that are shown for comparison."
    modes = {conditions.mode: rankings for conditions, rankings in groups.items() if contested(rankings)}
    if len({frozenset(lead(rankings).engines) for rankings in modes.values()}) > 1:
        clauses = [f"{MODES.get(mode, plain(mode))}, {_clause(rankings)}" for mode, rankings in modes.items()]
        return f"With {'; with '.join(clauses)}."
    return f"{_clause([ranking for rankings in groups.values() for ranking in rankings])}."


def _clause(rankings: Sequence[Ranking]) -> str:
    if not rankings:
        return "There is no winner, as no gradient was both timed and proved right"
    leaders, wins = lead(rankings)
    if not leaders:
        engines = dict.fromkeys(plain(ranking[0].cell.engine) for ranking in rankings)
        outcome = f"took {total(rankings[0][0].cell)}" if len(rankings) == 1 else "passed"
        return f"{series(list(engines))} {outcome}, with no rival to be ranked against"
    if len(leaders) > 1:
        count = len(contested(rankings))
        score = f", each fastest or within noise of it in {wins:,} of {count:,} comparisons" * (count > 1)
        return f"{series([plain(engine) for engine in leaders])} tie{score}"

    name, fought = plain(leaders[0]), duels(leaders[0], rankings)
    if len(fought) == 1:
        text = f"{name} wins, and is {speed(fought)} as fast as the next engine, {plain(fought[0][1].cell.engine)}"
    else:
        ties = sum(own.rank == 1 and own.tied for own, _ in fought)
        text = f"{name} is fastest in {wins:,} of {len(fought):,} comparisons" + f" ({ties:,} tied)" * bool(ties)
        text += f", on average {speed(fought)} as fast as the best other engine"
    if libraries := library_duels(leaders[0], rankings):
        text += f", and {speed(libraries)} as fast as the best outside library"
        text += f" (over {len(libraries):,} of them)" * (len(libraries) < len(fought))
    return text
