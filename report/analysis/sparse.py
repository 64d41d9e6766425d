"""The section on sparse Jacobians and Hessians, which are ranked apart from gradients."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gradrace.report import units
from gradrace.report.analysis import failures, rankings
from gradrace.report.analysis.rivals import TUNED, is_tuned
from gradrace.report.analysis.sections import Field, Finding, Section, Table
from gradrace.report.analysis.standings import Conditions, Entry, Pair, Race, beats, grouped, margin, race_of
from gradrace.report.text import counted, plain, series
from gradrace.runs.results import SPARSE, Cell, Results

TITLE = "Sparse derivatives"

_INTRODUCTION = (
    "Each library finds the pattern of a Jacobian or a Hessian with its own drivers, and an eval gives the nonzeros at "
    "one point. The Hessian of several outputs is that of a weighted sum of them, as of a Lagrangian. The score is the "
    "total time, as for gradients, but these cells do not count towards the winner.",
    f"A margin is how many times as fast {TUNED} is as a rival, for one eval or in total. A library with several forms "
    "is shown in the one with the best total. The error is that of the matrix's product with a drawn vector.",
)


def section(results: Results) -> Section | None:
    tables, findings = list[Table](), list[Finding]()
    cells = sorted((cell for cell in results.cells if cell.kind in SPARSE), key=lambda cell: SPARSE.index(cell.kind))
    for conditions, alike in grouped(cells, _conditions).items():
        races = [race_of(own, False) for own in grouped(alike, lambda cell: (cell.kind, cell.scenario)).values()]
        sizes = sorted({cell.size for cell in alike})
        tables += [table for size in sizes if (table := _margins(races, size, conditions))]
        tables += [table for race in races for table in _rankings(race, conditions)]
        if text := _outcome([ranking for race in races for size in race.sizes if (ranking := race.ranked(size))]):
            findings.append(Finding(f"{TITLE} ({conditions})", text))
    return Section(TITLE, _INTRODUCTION, tables, findings) if tables else None


def _conditions(cell: Cell) -> str:
    shared = Conditions.of(cell)
    return f"{plain(shared.dtype)}, {counted(shared.threads, 'thread')}, {counted(shared.evals, 'eval')}"


def _name(race: Race) -> str:
    return f"{race.conditions.kind.capitalize()} of {plain(race.scenario)}"


def _rankings(race: Race, conditions: str) -> Iterator[Table]:
    for size, entries in race.rankings.items():
        (table,) = rankings.tables(race, size)
        cells = [entry.cell for entry in entries]
        forms = [f"{plain(cell.engine)}: {plain(cell.engine_settings)}." for cell in cells if cell.engine_settings]
        remarks = [" ".join(forms)] if forms else []
        remarks += rankings.key([replace(race, rankings={size: entries})])
        remarks += failures.mention([cell for cell in race.unranked if cell.size == size])
        yield table._replace(title=f"{_name(race)} at {counted(size, 'op')} ({conditions})", remarks=remarks)


def _duels(ranked: Sequence[Sequence[Entry]]) -> dict[str, list[Pair]]:
    """By rival, the tuned engine and that rival wherever both passed."""
    pairs = [
        (own, rival)
        for ranking in ranked
        for own in ranking
        if is_tuned(own.cell.engine)
        for rival in ranking
        if rival is not own
    ]
    return dict(sorted(grouped(pairs, lambda pair: plain(pair[1].cell.engine)).items()))


def _per_eval(pairs: Sequence[Pair]) -> str:
    evals = [
        (replace(a, total=a.cell.eval_s), replace(b, total=b.cell.eval_s))
        for a, b in pairs
        if a.cell.eval_s and b.cell.eval_s
    ]
    return units.ratio(margin(evals)) if evals else units.MISSING


def _margins(races: Sequence[Race], size: int, conditions: str) -> Table | None:
    if not (every := _duels([race.ranked(size) for race in races])):
        return None

    def row(name: str, duels: dict[str, list[Pair]]) -> list[Field]:
        fields = [Field(name)]
        for pairs in (duels.get(rival, []) for rival in every):
            lost = len(pairs) == 1 and beats(*pairs[0][::-1])
            fields += [Field(_per_eval(pairs)), Field(rankings.speed(pairs), tone="bad" if lost else "")]
        return fields

    rows = [row(_name(race), duels) for race in races if (duels := _duels([race.ranked(size)]))]
    if summed := len(rows) > 1:
        rows.append(row("Geometric mean", every))
    heads = ["Derivative", *(f"{rival} {figure}" for rival in every for figure in ("eval", "total"))]
    return Table(f"Margins of {TUNED} at {counted(size, 'op')} ({conditions})", heads, rows, summed=summed)


def _outcome(ranked: Sequence[Sequence[Entry]]) -> str:
    if not (contested := [ranking for ranking in ranked if len(ranking) > 1]):
        passed = list(dict.fromkeys(plain(ranking[0].cell.engine) for ranking in ranked))
        return f"{series(passed)} passed, with no rival to be ranked against." if passed else ""
    firsts = grouped((entry for one in contested for entry in one if entry.rank == 1), lambda e: plain(e.cell.engine))
    wins = [f"{engine} in {len(own):,}" for engine, own in sorted(firsts.items(), key=lambda item: -len(item[1]))]
    text = f"of {counted(len(contested), 'comparison')}, first place, alone or tied, goes to {series(wins)}."
    margins = [
        f"{rankings.speed(pairs)} as fast as {rival} in total ({_per_eval(pairs)} for one eval)"
        for rival, pairs in _duels(contested).items()
    ]
    return text + f" In the geometric mean, {TUNED} is {series(margins)}." * bool(margins)
