"""Rewrites a README's headline from a rendered run: python -m gradrace.report.readme results/reference README.md"""

import argparse
import os
import re
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from urllib.parse import quote

from gradrace.files import write_atomically
from gradrace.report import units
from gradrace.report.analysis import about, focus, margins, rankings, standings
from gradrace.report.analysis.rivals import BASELINE, STRONGEST, TUNED
from gradrace.report.analysis.sections import Field, Table
from gradrace.report.analysis.standings import Entry, Race
from gradrace.report.render.markdown import grid
from gradrace.report.render.saving import PLOTS
from gradrace.report.text import capitalised, counted, markdown, plain, series
from gradrace.runs.results import InputError, Results, load

START, END = "<!-- headline -->", "<!-- /headline -->"

_BETWEEN = re.compile(rf"^{START}\n(.*?)^{END}$", re.DOTALL | re.MULTILINE)


def headline(results: Results, run: str) -> str:
    """The plot, the table and a few sentences. `run` is the path from the README's folder to the run's."""
    races = standings.races(results)
    chosen = _headline_graph(races)
    conditions = chosen.races[0].conditions
    caption = (
        f"Time to compile {chosen.graph} and take {counted(conditions.evals, 'gradient')}, "
        f"in {conditions.dtype} on one thread of {about.machine(results)}. Loop mode makes a call for each point, "
        "and batch mode has them all up front."
    )
    plot = f"![Total time of each engine]({quote(run)}/{PLOTS}/headline.svg)"
    marks = [f"Totals within {standings.NOISE:.0%} of each other are tied."]
    marks += [f"{rankings.ESTIMATED} marks an estimate, scaled up from fewer evals."]
    link = f"[The full report]({quote(run)}/report.md) has every figure."
    closing = f"{markdown(' '.join(_sentences(races, chosen.size)))} {link}".strip()
    return "\n\n".join([plot, _table(chosen), markdown(" ".join([caption, *marks])), closing]) + "\n"


def updated(readme: Path, run: Path) -> str:
    """The README's text, with its headline made afresh."""
    text = readme.read_text("utf-8")
    if len(found := list(_BETWEEN.finditer(text))) != 1:
        raise InputError(f"{readme} needs one line {START}, and after it one line {END}")
    folder = run if run.is_dir() else run.parent
    fresh = headline(load(run), Path(os.path.relpath(folder, readme.parent)).as_posix())
    return text[: found[0].start(1)] + fresh + text[found[0].end(1) :]


def _headline_graph(races: Sequence[Race]) -> focus.Focus:
    chosen = focus.choose(races)
    if chosen is None or not chosen.is_headline:
        scenario, size, dtype, _ = focus.HEADLINE
        raise InputError(f"the run has no ranking of {scenario} at {size:,} ops in {dtype} on one thread")
    return chosen


def _table(chosen: focus.Focus) -> str:
    modes = [{entry.cell.engine: entry for entry in chosen.ranking(race)} for race in chosen.races]
    failed = [
        {cell.engine: cell.status for cell in race.unranked if cell.size == chosen.size and cell.kind == "graph"}
        for race in chosen.races
    ]
    heads = [head for race in chosen.races for head in (capitalised(plain(race.conditions.mode)), "Ratio")]
    rows = []
    for engine in dict.fromkeys(chain(*modes, *failed)):
        fields = [_fields(mode.get(engine), why.get(engine)) for mode, why in zip(modes, failed, strict=True)]
        rows.append([Field(plain(engine)), *chain(*fields)])
    return grid(Table("", ["Engine", *heads], rows))


def _fields(entry: Entry | None, status: str | None) -> list[Field]:
    if entry is None:
        return [Field(status or units.MISSING), Field(units.MISSING)]
    return [Field(rankings.total(entry.cell), tone="good" if entry.rank == 1 else ""), Field(units.ratio(entry.ratio))]


def _sentences(races: Sequence[Race], size: int) -> list[str]:
    def speeds(rival: str, matches: Sequence[margins.Match]) -> list[str]:
        found = {match.mode: pairs for match in matches if (pairs := margins.pairs(races, size, match))}
        means = [(rankings.speed(list(pairs.values())), mode) for mode, pairs in found.items()]
        words = [f"{mean}{f' as fast as {rival}' * (i == 0)} in {mode} mode" for i, (mean, mode) in enumerate(means)]
        scenarios = counted(len({scenario for pairs in found.values() for scenario in pairs}), "ranked scenario")
        return [f"{series(words)} (geometric mean over {scenarios})."] * bool(found)

    against, raced = speeds(BASELINE, margins.AGAINST_C), margins.libraries(races, size)
    lacking = [name for name in STRONGEST if not raced.get(name)]
    if not lacking:
        against += speeds("the best library raced", margins.AGAINST_LIBRARIES)
    openings = (f"At {counted(size, 'op')}, {TUNED} is", "It is")
    sentences = [f"{opening} {rest}" for opening, rest in zip(openings, against, strict=False)]
    no_margin = f"No margin over libraries is given, as that needs {series(lacking)} in every ranking."
    sentences.append(no_margin if lacking else margins.naming(raced))
    duels = [duel for race in races if race.in_summary and (duel := race.duel(size))]
    # That tensor code lost says only that ours did, so only its wins are told.
    if won := dict.fromkeys(plain(duel[0].cell.scenario) for duel in duels if standings.beats(*duel)):
        sentences.append(
            f"Tensor code written by hand beats every engine on {series(list(won))}, in at least one mode."
        )
    return sentences


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m gradrace.report.readme", description="Rewrite a README's headline."
    )
    parser.add_argument("run", metavar="DIR", type=Path, help="a run's folder, rendered by `gradrace report`")
    parser.add_argument("readme", metavar="README", type=Path, help=f"a file with the lines {START} and {END}")
    args = parser.parse_args(arguments)
    try:
        write_atomically(args.readme.resolve(), updated(args.readme, args.run))
    except (InputError, OSError, UnicodeError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
