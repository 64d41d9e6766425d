"""The cells as data for the page's script, which ranks them at any number of evals and opens each one."""

import math
from typing import Any

from gradrace.report import units
from gradrace.report.analysis import failures, rankings
from gradrace.report.analysis.command import reproduce
from gradrace.report.analysis.crossover import SMALLEST_BATCH
from gradrace.report.analysis.focus import Focus
from gradrace.report.analysis.standings import NOISE, Conditions, is_timed, label, reach
from gradrace.report.text import plain
from gradrace.runs.results import SPARSE, Cell, Results

#: The page holds at most this many of a process's samples, evenly spaced. The results file has them all.
_MOST_SAMPLES = 100
_SOFTWARE = ("gradrace", "commit", "python", "numpy")


def data(results: Results, focus: Focus | None) -> dict[str, Any]:
    contests: dict[object, int] = {}
    cells = [
        _cell(cell, results, contests.setdefault((cell.scenario, cell.size, Conditions.of(cell)), len(contests)))
        for cell in results.cells
    ]
    start = focus.ranking(focus.races[0])[0].cell if focus else None
    software = [f"{name} {plain(value)}" for name in _SOFTWARE if isinstance(value := results.machine.get(name), str)]
    return {
        "noise": NOISE,
        "smallestBatch": SMALLEST_BATCH,
        "timeUnits": units.TIME,
        "byteUnits": units.BYTES,
        "software": ", ".join(software),
        "evals": start.evals if start else next((cell.evals for cell in results.cells), 10_000),
        "start": _axes(start) if start else {},
        "cells": cells,
    }


def _axes(cell: Cell) -> dict[str, Any]:
    names = {name: plain(getattr(cell, name)) for name in ("scenario", "mode", "dtype")}
    return {**names, "size": f"{cell.size:,}", "threads": f"{cell.threads:,}"}


def _cell(cell: Cell, results: Results, contest: int) -> dict[str, Any]:
    timed = is_timed(cell)
    times = {"total": cell.total_s, "compile": cell.compile_s, "eval": cell.eval_s, "reach": reach(cell)}
    return {
        **_axes(cell),
        **(times if timed else {}),
        "engine": label(cell),
        "kind": cell.kind,
        "status": cell.status,
        "contest": contest,
        "evals": cell.evals,
        "estimated": cell.estimated,
        "facts": _facts(cell, timed),
        "samples": [found for process in cell.samples if timed and (found := _samples(process))],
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
        "Graph": cell.n_ops and cell.n_inputs and f"{cell.n_ops:,} ops on {cell.n_inputs:,} inputs",
        "Points in a batch": cell.chunk and f"{cell.chunk:,}",
        "Engine version": cell.engine_version,
        "Engine settings": cell.engine_settings,
        "Graph hash": cell.graph_hash,
    }
    return {name: plain(str(fact)) for name, fact in facts.items() if fact and fact != units.MISSING}


def _range(cell: Cell) -> str:
    low, high = map(units.seconds, (cell.total_low_s, cell.total_high_s))
    return f"{low} to {high}, the middle half of {len(cell.samples):,} processes"


def _samples(process: object) -> dict[str, Any] | None:
    if not isinstance(process, dict):
        return None
    what = "epoch" if "epoch_s" in process else "eval"
    if not isinstance(listed := process.get(f"{what}_s"), list):
        return None
    times = [time for time in listed if type(time) in (int, float) and 0 < time < 1e18]
    if not times:
        return None
    shown = times[:: math.ceil(len(times) / _MOST_SAMPLES)]
    return {"what": what, "count": len(times), "times": [float(f"{time:.3g}") for time in shown]}
