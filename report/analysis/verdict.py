"""The verdict on a user's own function or graph: what was proved, the Python to use, and how torch and jax did."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from gradrace.report import units
from gradrace.report.analysis import failures
from gradrace.report.analysis.rankings import speed, total
from gradrace.report.analysis.rivals import is_tuned
from gradrace.report.analysis.sections import Finding, merged
from gradrace.report.analysis.standings import Entry, Race, beats, fact, grouped, passed
from gradrace.report.text import counted, plain, series
from gradrace.runs.results import Cell, Results

#: The libraries that users ask about, each with its engines. The last is the one to suggest.
_FRAMEWORKS = {"torch": ("torch-compile", "torch"), "jax": ("jax", "jax-scan", "jax-jit")}
_ENGINES = [engine for engines in _FRAMEWORKS.values() for engine in engines]


def findings(results: Results, races: Sequence[Race]) -> Iterator[Finding]:
    for scenario, own in grouped(races, lambda race: race.scenario).items():
        if fact(results, scenario, "own") is True:
            name, cells = plain(scenario), [cell for cell in results.cells if cell.scenario == scenario]
            untraced = fact(results, scenario, "untraced")
            untraced = untraced if isinstance(untraced, dict) else {}
            yield _proof(name, cells)
            if ".py:" in scenario.lower():
                yield _comparison(name, untraced, cells)
            yield _frameworks(name, own, cells)
            if untraced.get("status") != "differs":
                yield from (
                    advice for race in own for size in race.sizes for advice in _advice(race, race.ranked(size))
                )


def _proof(name: str, cells: Sequence[Cell]) -> Finding:
    lead, right = f"The gradient of {name}", [cell for cell in cells if passed(cell)]
    others = merged([(plain(cell.engine), cell.status) for cell in cells if cell.status in ("wrong", "unverified")], 0)
    unproved = "; ".join(f"{status} on {engines}" for engines, status in others)
    if not right:
        why = f"It is {unproved}" if unproved else "No cell ran to the end"
        return Finding(lead, f"not proved. {why}: see {failures.TITLE}.", warning=True)
    counts = sorted({_sampled(cell, "proved_at", int) or 0 for cell in right})
    where = f" at {'at least ' * (len(counts) > 1)}{counted(counts[0], 'point')}" * (counts[0] > 0)
    errors = [
        f"{units.error(max(cell.error or 0.0 for cell in same))} in {plain(dtype)}"
        for dtype, same in grouped(right, lambda cell: cell.dtype).items()
    ]
    text = (
        f"proved{where}, in {len(right):,} of {counted(len(cells), 'cell')}, against a reference that runs the same "
        f"graph to 30 digits. The largest relative error is {series(errors)}."
    )
    return Finding(lead, text + f" It is {unproved}." * bool(unproved), leading=True)


def _comparison(name: str, untraced: dict[str, Any], cells: Sequence[Cell]) -> Finding:
    lead, status, reason = f"The trace of {name}", untraced.get("status"), plain(str(untraced.get("reason")))
    if status == "differs":
        text = f"it is not your function, whose value at a check point is {reason}. So no engine is advised."
        return Finding(lead, f"{text} Look for a random draw, a test of a type, or state that changes.", warning=True)
    if status == "raised":
        return Finding(lead, f"not compared with your function, which fails untraced ({reason}).", warning=True)
    if status not in ("same", "close") or type(points := untraced.get("points")) is not int:
        return Finding(lead, "this run did not compare it with your function.", leading=True)
    error = units.error(untraced["error"] if type(untraced.get("error")) is float else None)
    how = f"to a relative error of {error}" if untraced.get("error") else "exactly"
    how = how if status == "same" else f"only as far as rounding in float32 or float64 allows (to {error})"
    text = f"your function, run untraced at {counted(points, 'check point')}, gives the graph's value {how}."
    if any(cell.graph_hash not in (None, untraced.get("graph_hash")) for cell in cells):
        text += (
            " But it traces to another graph in each process, as it does if its file draws random numbers. Each cell "
            "was checked on its own graph, and only the race's first trace was compared with the function."
        )
    return Finding(lead, text, leading=True)


def _frameworks(name: str, races: Sequence[Race], cells: Sequence[Cell]) -> Finding:
    sentences = [
        sentence for race in races for size in race.sizes if (sentence := _against_frameworks(race, race.ranked(size)))
    ]
    if sentences:
        sentences.append(
            "These engines run the same graph of scalar ops as the others, and are timed in the same way. "
            "Your model written by hand as their tensor code may be far faster, and was not timed."
        )
    theirs = [cell for cell in cells if cell.engine in _ENGINES]
    failed = merged([(cell.engine, plain(cell.mode), cell.status) for cell in theirs if not passed(cell)], 1)
    sentences += [f"No time for {engine} in {modes} mode ({status})." for engine, modes, status in failed]
    raced = {cell.engine for cell in theirs}
    if absent := {library: engines[-1] for library, engines in _FRAMEWORKS.items() if raced.isdisjoint(engines)}:
        sentences.append(f"{series(list(absent))} did not run. To try, add {series([*absent.values()])} to --engines.")
    text = " ".join(sentences)
    return Finding(f"Against torch and jax, on {name}", text[:1].lower() + text[1:], leading=True)


def _against_frameworks(race: Race, ranking: Sequence[Entry]) -> str:
    """The fastest other engine against the fastest of each library."""
    ours = next((entry for entry in ranking if entry.cell.engine not in _ENGINES), None)
    parts = []
    for engines in _FRAMEWORKS.values():
        if theirs := next((entry for entry in ranking if entry.cell.engine in engines), None):
            part = f"{theirs.cell.engine} takes {total(theirs.cell)}"
            if ours and beats(ours, theirs):
                part += f", {speed([(ours, theirs)])} as long as {plain(ours.cell.engine)}"
            elif ours and beats(theirs, ours):
                part += f", and is {speed([(theirs, ours)])} as fast as {plain(ours.cell.engine)}"
            elif ours:
                part += f", within noise of {plain(ours.cell.engine)}"
            parts.append(part)
    return f"In {race.conditions}, {'; '.join(parts)}." if parts else ""


def _advice(race: Race, ranking: Sequence[Entry]) -> Iterator[Finding]:
    # Among equals the choice must not rest on their times, or the next run would give other advice.
    first = sorted((e for e in ranking if e.rank == 1), key=lambda e: (not is_tuned(e.cell.engine), e.cell.engine))
    if not first or not (python := _sampled(first[0].cell, "python", str)):
        return
    best, cell, name = first[0], first[0].cell, plain(first[0].cell.engine)
    tie = f"a tie between {series([plain(entry.cell.engine) for entry in first])}, so any will do, such as "
    once = "trace" if ".py:" in race.scenario.lower() else "load"
    text = (
        f"{tie * best.tied}{name}. The last two lines below were timed, and take {total(cell)}: "
        f"{units.seconds(cell.compile_s)} to {once} and compile, and {units.seconds(cell.eval_s)} a gradient."
    )
    if rival := next((entry for entry in ranking if entry.rank != 1), None):
        gap = f"{speed([(best, rival)])} as long"
        text += f" With the next best, {plain(rival.cell.engine)}, they take {total(rival.cell)}, {gap}."
    setting_up = sum(_sampled(cell, name, float) or 0.0 for name in ("import_s", "setup_s"))
    if 0 < setting_up < math.inf:
        text += f" Loading the engine, once in a process, took {units.seconds(setting_up)} more in this run."
    code = [_printable(line) for line in python.split("\n")]
    yield Finding(f"Best for {plain(race.scenario)} in {race.conditions}", text, leading=True, code=code)


def _sampled(cell: Cell, name: str, kind: type) -> Any:
    """What the cell's first process recorded under this name, if it is of this type."""
    value = cell.samples[0].get(name) if cell.samples and isinstance(cell.samples[0], dict) else None
    return value if type(value) is kind else None


def _printable(line: str) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)
