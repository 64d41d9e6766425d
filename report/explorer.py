"""The cells as data for the page's script, which ranks them at any number of evals and opens each one."""

import math
from typing import Any

from gradrace.report import tables, units
from gradrace.report.command import reproduce
from gradrace.report.crossover import SMALLEST_BATCH
from gradrace.report.focus import Focus
from gradrace.report.standings import NOISE, Conditions, is_timed, label
from gradrace.report.text import plain
from gradrace.runs.results import Cell, Results

#: The page holds at most this many of a process's samples, evenly spaced. The results file has them all.
_MOST_SAMPLES = 100

_FACTS = (
    *("Reason", "Total", "Compile", "Per eval", "Spread", "Gradient error", "Value error", "Tolerance"),
    *("Peak memory", "Graph", "Points in a batch", "Engine version", "Graph hash"),
)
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
        "facts": _FACTS,
        "software": ", ".join(software),
        "evals": start.evals if start else next((cell.evals for cell in results.cells), 10_000),
        "start": _place(start) if start else {},
        "cells": cells,
    }


def _place(cell: Cell) -> dict[str, Any]:
    names = {name: plain(getattr(cell, name)) for name in ("scenario", "mode", "dtype")}
    return {**names, "size": f"{cell.size:,}", "threads": f"{cell.threads:,}"}


def _cell(cell: Cell, results: Results, contest: int) -> dict[str, Any]:
    timed = is_timed(cell)
    times = {"total": cell.total_s, "compile": cell.compile_s, "eval": cell.eval_s, "spread": cell.spread}
    return {
        **_place(cell),
        **(times if timed else {}),
        "engine": label(cell),
        "kind": cell.kind,
        "status": cell.status,
        "contest": contest,
        "evals": cell.evals,
        "estimated": cell.estimated,
        "error": cell.error,
        "memory": cell.peak_rss_bytes,
        "facts": _facts(cell, timed),
        "samples": [found for process in cell.samples if timed and (found := _samples(process))],
        "command": reproduce(cell, results),
    }


def _facts(cell: Cell, timed: bool) -> list[str]:
    """One for each of `_FACTS`, empty where there is nothing to say."""
    total = f"{tables.total(cell)} for {cell.evals:,} evals"
    times = [total, units.seconds(cell.compile_s), units.seconds(cell.eval_s), units.percent(cell.spread)]
    facts = [
        "" if cell.status == "ok" else tables.reason(cell),
        *(time * timed for time in times),
        *map(units.error, (cell.error, cell.value_error, cell.tolerance)),
        units.memory(cell.peak_rss_bytes),
        f"{cell.n_ops:,} ops on {cell.n_inputs:,} inputs" if cell.n_ops and cell.n_inputs else "",
        f"{cell.chunk:,}" if cell.chunk else "",
        *(plain(text) if text else "" for text in (cell.engine_version, cell.graph_hash)),
    ]
    return ["" if fact == units.MISSING else fact for fact in facts]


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
