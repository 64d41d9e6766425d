"""The summary's sentences on each engine that the user brought, wherever it finished."""

from collections import Counter
from collections.abc import Iterator, Sequence

from gradrace.report import units
from gradrace.report.analysis import entrants, failures
from gradrace.report.analysis.command import engine_spec
from gradrace.report.analysis.rankings import speed, total
from gradrace.report.analysis.sections import Finding
from gradrace.report.analysis.standings import NOT_RACED, Entry, Race, grouped, passed
from gradrace.report.text import counted, plain, series
from gradrace.runs.results import Cell, Results


def findings(results: Results, races: Sequence[Race]) -> Iterator[Finding]:
    for name in entrants.users(results):
        cells = [cell for cell in results.cells if cell.engine == name]
        text = " ".join([*_places(name, races), *_streams(name, results.cells), *_failures(cells)])
        version = next((f"version {plain(cell.engine_version, 40)}" for cell in cells if cell.engine_version), "")
        spec = engine_spec(name, results)
        details = ", ".join(filter(None, [plain(spec) * (spec not in (name, f"{name}.py")), version]))
        lead = f"Your engine {plain(name)}" + f" ({details})" * bool(details)
        yield Finding(lead, text[:1].lower() + text[1:] or "none of its cells has run.", leading=True)


def _places(name: str, races: Sequence[Race]) -> Iterator[str]:
    """As for the winner, scenarios that are only for comparison do not count, unless the engine ran no others."""
    entered = [
        (race, ranking, entry)
        for race in races
        for ranking in map(race.ranked, race.rankings)
        for entry in ranking
        if entry.cell.engine == name
    ]
    for conditions, same in grouped(entered, lambda one: one[0].conditions).items():
        same = [one for one in same if one[0].in_summary] or same
        if contested := [(ranking, entry) for _, ranking, entry in same if len(ranking) > 1]:
            yield f"In {conditions}, {_place(*contested[0]) if len(contested) == 1 else _range(contested)}."
        else:
            outcome = f"took {total(same[0][2].cell)}" if len(same) == 1 else "passed"
            yield f"In {conditions}, it {outcome}, with no rival."


def _place(ranking: Sequence[Entry], own: Entry) -> str:
    text = f"it {'ties for' if own.tied else 'is in'} place {own.rank} of {len(ranking)}"
    if own is ranking[0]:
        return f"{text}, {speed([(own, ranking[1])])} as fast as {plain(ranking[1].cell.engine)}"
    return f"{text}, and takes {speed([(ranking[0], own)])} as long as {plain(ranking[0].cell.engine)}"


def _range(contested: Sequence[tuple[Sequence[Entry], Entry]]) -> str:
    ranks = sorted(own.rank or 0 for _, own in contested)
    places = f"place {ranks[0]}" if ranks[0] == ranks[-1] else f"places {ranks[0]} to {ranks[-1]}"
    text = f"it is in {places} in {len(ranks):,} rankings"
    if all(own is ranking[0] for ranking, own in contested):
        gap = speed([(own, ranking[1]) for ranking, own in contested])
        return f"{text}, {gap} as fast as its best rival (geometric mean)"
    winners = {plain(ranking[0].cell.engine) for ranking, _ in contested}
    winner = winners.pop() if len(winners) == 1 else "the winner of each"
    gap = speed([(ranking[0], own) for ranking, own in contested])
    return f"{text}, and takes {gap} as long as {winner} (geometric mean)"


def _streams(name: str, cells: Sequence[Cell]) -> Iterator[str]:
    streams = [cell for cell in cells if cell.kind in NOT_RACED and passed(cell) and cell.graphs_per_s]
    for same in grouped(streams, lambda cell: cell.key._replace(engine="")).values():
        same.sort(key=lambda cell: -(cell.graphs_per_s or 0))
        for place, cell in enumerate(same, 1):
            if cell.engine == name:
                text = f"it is in place {place} of {len(same)}" if len(same) > 1 else "it passed, with no rival"
                if place > 1:
                    ratio = units.ratio((same[0].graphs_per_s or 0) / (cell.graphs_per_s or 1))
                    text += f", and takes {ratio} as long as {plain(same[0].engine)}"
                yield f"On the stream {plain(cell.scenario)} at {counted(cell.size, 'op')}, {text}."


def _failures(cells: Sequence[Cell]) -> Iterator[str]:
    if failed := [cell for cell in cells if not passed(cell)]:
        where = "" if len(failed) == len(cells) else f" in {len(failed):,} of {counted(len(cells), 'cell')}"
        causes = []
        for status, same in grouped(failed, lambda cell: cell.status).items():
            (reason, _), *others = Counter(map(failures.reason, same)).most_common()
            causes.append(f"{status} ({plain(reason, 160)}{', among other reasons' * bool(others)})")
        yield f"It has no ranked time{where}: {series(causes)}."
