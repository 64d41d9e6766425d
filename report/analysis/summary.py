"""The findings that follow the headline: where the winner loses, who failed, and whether the run finished."""

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence

from gradrace.report.analysis import crossover
from gradrace.report.analysis.headline import Ranking, contested, deciding, duels, winner
from gradrace.report.analysis.rankings import speed
from gradrace.report.analysis.sections import Finding
from gradrace.report.analysis.standings import Race, beats, grouped, label, margin
from gradrace.report.text import counted, plain, series
from gradrace.runs.results import Results

#: How many of the winner's defeats are named, worst first.
_NAMED = 3
#: Without this, a reader would take its wins for those of a tensor library's autograd.
_BY_HAND = {"numpy-hand": " (numpy with a gradient derived by hand, and no autograd)"}


def progress(results: Results) -> Iterator[Finding]:
    planned, done = results.settings.get("planned"), sum(cell.status != "aborted" for cell in results.cells)
    if type(planned) in (int, float) and planned is not None and done < planned < 1e18:
        yield Finding("Incomplete run", f"it has {done:,} of {counted(int(planned), 'planned cell')}.", True)
    elif not results.cells:
        yield Finding("Empty run", "it has no cells.", True)


def losses(races: Sequence[Race]) -> Iterator[Finding]:
    """What the headline's average hides."""
    rankings = [ranking for own in deciding(races).values() for ranking in own]
    engine = winner(rankings)
    if engine:
        yield from _defeats(engine, rankings)
    yield from tensors(races)
    if engine:
        yield from _few_evals(engine, rankings)


def _defeats(engine: str, rankings: Sequence[Ranking]) -> Iterator[Finding]:
    lost = sorted((duel for duel in duels(engine, rankings) if duel[0].rank != 1), key=lambda duel: margin([duel]))
    defeats = []
    for (rival, scenario), same in grouped(lost, lambda duel: (duel[1].cell.engine, duel[1].cell.scenario)).items():
        own, other = same[0]
        gap = "up to " * (len(same) > 1) + speed([(other, own)])
        where = f"{counted(own.cell.size, 'op')} in {plain(own.cell.mode)} mode"
        defeats.append(f"to {plain(rival)} on {plain(scenario)} (by {gap}, at {where})")
    if defeats:
        named = defeats[:_NAMED] + ["elsewhere too"] * (len(defeats) > _NAMED)
        yield Finding(f"Where {plain(engine)} loses", f"{series(named)}.", leading=True)


def tensors(races: Sequence[Race]) -> Iterator[Finding]:
    """Where a model rewritten as tensors beats every engine on its scalar graph."""
    if not (fought := [duel for race in races for size in race.references if (duel := race.duel(size))]):
        return
    won, tried = [duel for duel in fought if beats(*duel)], counted(len(fought), "comparison")
    text = f"the same model, rewritten by hand on whole arrays, beats every engine in {len(won):,} of {tried}"
    sizes = grouped(fought, lambda duel: duel[0].cell.size)
    if len(sizes) > 1 and (at_largest := sum(beats(*duel) for duel in sizes[max(sizes)])):
        text += f", and at {counted(max(sizes), 'op')} in {at_largest:,} of {len(sizes[max(sizes)]):,}"
    widest = grouped(sorted(won, key=lambda duel: -margin([duel])), lambda duel: duel[0].cell.scenario)
    wins = [f"{plain(name)} ({'up to ' * (len(same) > 1)}{speed(same[:1])})" for name, same in widest.items()]
    winners = Counter(duel[0].cell.engine for duel in won).most_common()
    shares = [plain(name) + _BY_HAND.get(name, "") + f" in {count:,}" for name, count in winners]
    text += f". It wins on {series(wins)}. The faster code is {series(shares)}" * bool(won)
    yield Finding("Tensor code", f"{text}.", leading=True)


def _few_evals(engine: str, rankings: Sequence[Ranking]) -> Iterator[Finding]:
    """A single graph has the fuller story of `crossover` in its place."""
    loops = [ranking for ranking in contested(rankings) if ranking[0].cell.mode == "loop"]
    starts = [
        lead.start
        for ranking in loops
        if all(entry.cell.eval_s for entry in ranking)
        for lead in crossover.leads([entry.cell for entry in ranking])
        if lead.cell.engine == engine
    ]
    if len(starts) > 1 and (typical := statistics.median(starts)) > 1:
        text = (
            f"engines that compile sooner win. With one point a call, {plain(engine)} overtakes all the others tried "
            f"on a graph after about {crossover.evals(typical)}, in the median of {len(starts):,} graphs."
        )
        yield Finding("With few gradients", text, leading=True)


def faults(results: Results) -> Iterator[Finding]:
    for status, title in (("wrong", "Wrong answers"), ("crashed", "Crashed")):
        counts = Counter(label(cell) for cell in results.cells if cell.status == status)
        if counts:
            engines = [f"engine {engine} in {counted(count, 'cell')}" for engine, count in counts.items()]
            yield Finding(title, f"{series(engines)}.", True)
