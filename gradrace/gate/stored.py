"""The evidence in two finished runs. Their processes did not take turns, so it tells far less than a live gate."""

import statistics
from typing import Any

from gradrace.errors import InputError
from gradrace.gate.evidence import Evidence, Sample, Side
from gradrace.runs import score
from gradrace.runs.results import Cell, Results

FEWEST_PROCESSES = 5
#: What may differ between two runs on one machine. A virtual machine's memory changes a little from boot to boot.
_NOT_THE_MACHINE = {"python", "numpy", "gradrace", "commit", "memory_bytes"}


def evidence(base: Results, head: Results) -> list[Evidence]:
    before, now = ({cell.key: cell for cell in run.cells} for run in (base, head))
    if not before.keys() & now.keys():
        raise InputError("the two runs have no cell in common: run both with the same flags")
    names = sorted((base.machine.keys() | head.machine.keys()) - _NOT_THE_MACHINE)
    differences = [name for name in names if base.machine.get(name) != head.machine.get(name)]

    found = []
    for key, cell in (before | now).items():
        one = Evidence(key, cell.evals, _side(before.get(key)), _side(now.get(key)), paired=False)
        if differences:
            one.untimed = f"the runs are from different machines (their {', '.join(differences)} differ)"
        elif len({_workload(run, cells.get(key, cell)) for run, cells in ((base, before), (head, now))}) > 1:
            one.untimed = "the runs have different graphs (by hash), points or data"
        elif min(sum(bool(s.eval_s) for s in side.samples) for side in (one.base, one.head)) < FEWEST_PROCESSES:
            one.untimed = f"a run has fewer than {FEWEST_PROCESSES} processes a cell (see --repeats)"
        found.append(one)
    return found


def _workload(run: Results, cell: Cell) -> str:
    entry = run.scenarios.get(cell.scenario)
    return repr((cell.graph_hash, entry.get("data_hash") if isinstance(entry, dict) else None))


def _side(cell: Cell | None) -> Side:
    if cell is None:
        return Side("missing")
    samples = []
    for process in cell.samples:
        if isinstance(process, dict) and (found := _score(cell, process)) and found.eval_s > 0:
            made = process["evals"] if _is_count(process.get("evals")) else None
            samples.append(
                Sample([found.compile_s], [found.eval_s], cell.peak_rss_bytes, found.total(cell.evals), made)
            )
    return Side(cell.status, cell.reason, samples or [Sample([], [], cell.peak_rss_bytes)])


def _score(cell: Cell, process: dict[str, Any]) -> score.Score | None:
    """From the process's samples, so that runs whose figures were medians are judged by their real time too."""
    compile_s, times = process.get("compile_s"), _times(process.get("epoch_s" if cell.epochs else "eval_s"))
    if not (_times([compile_s]) and times):
        return None
    if cell.epochs:
        return score.Score(process["compile_s"], statistics.fmean(times) * cell.epochs / cell.evals)
    if cell.evals_per_graph:  # a stream's compile is all but the calls, for all its graphs
        rate = process.get("graphs_per_s", 0)
        if not (_times([rate]) and rate > 1e-18):
            return None
        eval_s = statistics.fmean(times)
        return score.Score(max(0.0, cell.evals * (1 / (rate * cell.evals_per_graph) - eval_s)), eval_s)
    made = process["evals"] if _is_count(process.get("evals")) else 0
    points = process.get("points")
    if not (isinstance(points, list) and len(points) == len(times) and all(map(_is_count, points))):
        # The first sample is one call or batch, and the others are of about equal size.
        first = cell.chunk or 1
        points = [first] + [max(first, (made - first) // max(1, len(times) - 1))] * (len(times) - 1)
    whole = made > sum(points) and _times([process.get("first_s")])
    return score.of_process(process | {"points": points, "evals": made if whole else sum(points)})


def _is_count(stored: Any) -> bool:
    return type(stored) is int and 0 < stored < 1e18


def _times(stored: Any) -> list[float]:
    """Loading a results file does not look into its samples."""
    good = isinstance(stored, list) and all(type(time) in (int, float) and 0 <= time < 1e18 for time in stored)
    return stored if good else []
