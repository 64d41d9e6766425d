"""The cells as data for the page's script, which ranks them at any number of evals and opens each one."""

import math
from typing import Any

from gradrace.report import units
from gradrace.report.analysis import entrants, failures, grid, headline, rankings
from gradrace.report.analysis.command import reproduce
from gradrace.report.analysis.crossover import SMALLEST_BATCH
from gradrace.report.analysis.outline import Outline
from gradrace.report.analysis.standings import NOISE, is_timed, reach
from gradrace.report.text import plain
from gradrace.runs.results import FAULTS, SPARSE, Cell, Results

#: The page holds at most this many of a cell's samples, evenly spaced. The results file has them all.
_MOST_SAMPLES = 100
_SOFTWARE = ("gradrace", "commit", "python", "numpy")


def data(results: Results, parts: Outline) -> dict[str, Any]:
    races = {id(cell): number for number, race in enumerate(parts.races) for cell in race.cells}
    software = [f"{name} {plain(value)}" for name in _SOFTWARE if isinstance(value := results.machine.get(name), str)]
    return {
        "noise": NOISE,
        "smallestBatch": SMALLEST_BATCH,
        "timeUnits": units.TIME,
        "byteUnits": units.BYTES,
        "faults": FAULTS,
        "modes": list(headline.MODES.items()),
        "groups": list(grid.GROUPS.items()),
        "software": ", ".join(software),
        "whyUntried": parts.why_untried,
        "start": _start(parts),
        "scenarios": [{"name": s.name, "about": s.about, "ranked": s.races[0].in_summary} for s in parts.scenarios],
        "entrants": {key: {"name": e.name, "owner": e.owner, "about": e.about} for key, e in parts.entrants.items()},
        "cells": [_cell(cell, results, races.get(id(cell))) for cell in results.cells],
    }


def _start(parts: Outline) -> dict[str, Any]:
    """The view that the page opens with: the headline's first mode, and the scenario with most engines."""
    if not parts.races:
        return {}
    conditions = next(iter(headline.deciding(parts.races)), parts.races[0].conditions)
    race = max((race for race in parts.races if race.conditions == conditions), key=lambda race: len(race.cells))
    return {**_axes(race.cells[0]), "evals": conditions.evals}


def _axes(cell: Cell) -> dict[str, str]:
    return {name: plain(str(getattr(cell, name))) for name in ("scenario", "mode", "dtype", "threads")}


def _cell(cell: Cell, results: Results, race: int | None) -> dict[str, Any]:
    timed = is_timed(cell)
    times = {"total": cell.total_s, "compile": cell.compile_s, "eval": cell.eval_s, "reach": reach(cell)}
    processes = cell.samples if timed else []
    return {
        **_axes(cell),
        **(times if timed else {}),
        "size": str(cell.size),
        "entrant": entrants.anchor(cell),
        "race": race,
        "tensor": cell.kind == "tensor",
        "status": cell.status,
        "evals": cell.evals,
        "estimated": cell.estimated,
        "facts": _facts(cell, timed),
        "samples": [found for one in processes if (found := _samples(one, _MOST_SAMPLES / len(processes)))],
        "command": reproduce(cell, results),
    }


def _facts(cell: Cell, timed: bool) -> dict[str, str]:
    figures = rankings.figures(cell)
    figures["Total"] += f" for {cell.evals:,} evals"
    facts = {
        "Reason": cell.status != "ok" and failures.reason(cell),
        **{name: figures[name] for name in ("Total", "Compile", "Per eval", "Spread") if timed},
        "Range of totals": timed and reach(cell) != (1, 1) and _range(cell),
        "Error" if cell.kind in SPARSE else "Gradient error": figures["Error"],
        "Value error": units.error(cell.value_error),
        "Tolerance": units.error(cell.tolerance),
        "Peak memory": figures["Memory"],
        "Graph": cell.n_ops
        and cell.n_inputs
        and f"{cell.n_ops:,} ops, counting a long sum as one, on {cell.n_inputs:,} inputs",
        "Points in a batch": cell.chunk and f"{cell.chunk:,}",
        "Engine version": cell.engine_version,
        "Engine settings": cell.engine_settings,
        "Graph hash": cell.graph_hash,
    }
    return {name: plain(str(fact)) for name, fact in facts.items() if fact and fact != units.MISSING}


def _range(cell: Cell) -> str:
    low, high = map(units.seconds, (cell.total_low_s, cell.total_high_s))
    return f"{low} to {high}, the middle half of {len(cell.samples):,} processes"


def _samples(process: object, most: float) -> dict[str, Any] | None:
    if not isinstance(process, dict):
        return None
    what = "epoch" if "epoch_s" in process else "eval"
    if not isinstance(listed := process.get(f"{what}_s"), list):
        return None
    times = [time for time in listed if type(time) in (int, float) and 0 < time < 1e18]
    if not times:
        return None
    shown = times[:: math.ceil(len(times) / most)]
    return {"what": what, "count": len(times), "times": [float(f"{time:.3g}") for time in shown]}
