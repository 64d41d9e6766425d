"""The few sentences that open the report: who won, who failed, and whether the run finished."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gradrace.report import units
from gradrace.report.analysis.rankings import speed, total
from gradrace.report.analysis.sections import Finding
from gradrace.report.analysis.standings import Entry, Pair, Race, beats, contests, grouped, label, margin
from gradrace.report.text import capitalised, counted, plain, series
from gradrace.runs.results import Results

#: How many of the winner's defeats are named, worst first.
_NAMED = 3


class Lead(NamedTuple):
    """Who is first in most contested rankings, ties included, and in how many."""

    engines: list[str]
    wins: int


def lead(contested: Sequence[Sequence[Entry]]) -> Lead:
    wins = Counter(entry.cell.engine for ranking in contested for entry in ranking if entry.rank == 1)
    most = max(wins.values())
    return Lead([engine for engine, count in wins.items() if count == most], most)


def progress(results: Results) -> Iterator[Finding]:
    planned, done = results.settings.get("planned"), sum(cell.status != "aborted" for cell in results.cells)
    if type(planned) in (int, float) and planned is not None and done < planned < 1e18:
        yield Finding("Incomplete run", f"it has {done:,} of {counted(int(planned), 'planned cell')}.", True)
    elif not results.cells:
        yield Finding("Empty run", "it has no cells.", True)


def winners(races: Sequence[Race]) -> Iterator[Finding]:
    groups = contests(races)
    if races and not groups:
        yield Finding("No winner", "everything in this run is there only for comparison.", leading=True)
    modes = grouped(groups, lambda conditions: conditions.mode)
    for conditions, rankings in groups.items():
        yield Finding(capitalised(str(conditions)), _outcome(rankings), leading=conditions == modes[conditions.mode][0])


def _outcome(rankings: list[list[Entry]]) -> str:
    """Coming first with no rival proves nothing, and does not count."""
    if not rankings:
        return "no winner, as no cell could be ranked."
    contested = [ranking for ranking in rankings if len(ranking) > 1]
    if not contested:
        engines = dict.fromkeys(plain(ranking[0].cell.engine) for ranking in rankings)
        outcome = f"took {total(rankings[0][0].cell)}" if len(rankings) == 1 else "passed"
        return f"{series(list(engines))} {outcome}, with no rival to be ranked against."

    leaders, most = lead(contested)
    if len(leaders) > 1:
        names = series([plain(engine) for engine in leaders])
        return f"{names} tie, each first or within noise of it in {_score(most, len(contested))}."

    duels = [duel for ranking in contested if (duel := _duel(leaders[0], ranking))]
    caveats = ["geometric mean"] * (len(duels) > 1)
    caveats += ["using estimated totals"] * any(entry.cell.estimated for duel in duels for entry in duel)
    text = f"{plain(leaders[0])} wins, {units.ratio(margin(duels))} as fast as its best rival"
    text += f" ({', '.join(caveats)})." if caveats else "."
    ties = sum(own.rank == 1 and own.tied for own, _ in duels)
    text += f" It is first in {_score(most, len(duels))}" + f", tied in {ties:,}" * bool(ties) + "."
    text += _defeats(duels)
    if absent := len(contested) - len(duels):
        text += f" It has no ranked time in {counted(absent, 'other')}."
    return text


def _score(wins: int, contests: int) -> str:
    return f"{wins:,} of {contests:,} contested rankings" if contests > 1 else "the only contested ranking"


def _duel(engine: str, ranking: list[Entry]) -> Pair | None:
    """The engine's entry, and the fastest of the others."""
    own = next((entry for entry in ranking if entry.cell.engine == engine), None)
    return (own, next(entry for entry in ranking if entry is not own)) if own else None


def _defeats(duels: list[Pair]) -> str:
    lost = sorted((duel for duel in duels if duel[0].rank != 1), key=lambda duel: margin([duel]))
    defeats = []
    for (rival, scenario), same in grouped(lost, lambda duel: (duel[1].cell.engine, duel[1].cell.scenario)).items():
        own, other = same[0]
        where = counted(own.cell.size, "op") if len(same) == 1 else f"{len(same):,} sizes"
        gap = "up to " * (len(same) > 1) + speed([(other, own)])
        defeats.append(f"to {plain(rival)} on {plain(scenario)} at {where} (by {gap})")
    named = defeats[:_NAMED] + ["elsewhere too"] * (len(defeats) > _NAMED)
    return f" It loses {series(named)}." if lost else ""


def tensors(races: Sequence[Race]) -> Iterator[Finding]:
    """For each mode, where a model rewritten as tensors beats every engine on its scalar graph."""
    duels = [duel for race in races for size in race.references if (duel := race.duel(size))]
    for mode, fought in grouped(duels, lambda duel: duel[0].cell.mode).items():
        won = [duel for duel in fought if beats(*duel)]
        tried = counted(len(fought), "comparison")
        text = f"the fastest engine is never beaten by tensor code, in {tried}."
        if won:
            wins = []
            for scenario, same in grouped(won, lambda duel: duel[0].cell.scenario).items():
                gap = speed([max(same, key=lambda duel: margin([duel]))])
                wins.append(f"{plain(scenario)} ({'up to ' * (len(same) > 1)}{gap})")
            text = f"tensors win {len(won):,} of {tried} with the fastest engine. They are faster on {series(wins)}."
        yield Finding(f"Tensor code, {plain(mode)} mode", text, leading=True)


def faults(results: Results) -> Iterator[Finding]:
    for status, title in (("wrong", "Wrong answers"), ("crashed", "Crashed")):
        counts = Counter(label(cell) for cell in results.cells if cell.status == status)
        if counts:
            engines = [f"{engine} in {counted(count, 'cell')}" for engine, count in counts.items()]
            yield Finding(title, f"{series(engines)}.", True)
