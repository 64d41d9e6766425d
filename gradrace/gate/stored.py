"""The evidence in two finished runs. Their processes did not take turns, so it tells far less than a live gate."""

import contextlib
import statistics
from typing import Annotated

import msgspec

from gradrace.errors import InputError
from gradrace.gate.evidence import Evidence, Sample, Side
from gradrace.runs import score
from gradrace.runs.results import Cell, Positive, Results

FEWEST_PROCESSES = 5
#: What may differ between two runs on one machine. A virtual machine's memory changes a little from boot to boot.
_NOT_THE_MACHINE = {"python", "numpy", "gradrace", "commit", "memory_bytes"}

Seconds = Annotated[float, msgspec.Meta(ge=0, lt=1e18)]


class _Process(msgspec.Struct):
    """What is read of an entry in a cell's `samples`, of any kind. An entry that does not fit is not judged."""

    compile_s: Seconds
    first_s: Seconds | None = None
    evals: Positive | None = None
    points: list[Positive] = []
    eval_s: list[Seconds] = []
    epoch_s: list[Seconds] = []
    graphs_per_s: Annotated[float, msgspec.Meta(gt=1e-18, lt=1e18)] | None = None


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
        elif before.get(key, cell).evals != cell.evals:  # both a total and the size of a batch depend on them
            one.untimed = "the runs have different numbers of evals (see --evals)"
        elif min(sum(bool(s.eval_s) for s in side.samples) for side in (one.base, one.head)) < FEWEST_PROCESSES:
            one.untimed = f"a run has fewer than {FEWEST_PROCESSES} processes a cell (see --repeats)"
        found.append(one)
    return found


def _workload(run: Results, cell: Cell) -> str:
    return repr((cell.graph_hash, run.scenarios.get(cell.scenario, {}).get("data_hash")))


def _side(cell: Cell | None) -> Side:
    if cell is None:
        return Side("missing")
    samples = []
    for entry in cell.samples:
        with contextlib.suppress(msgspec.ValidationError, UnicodeError):
            process = msgspec.convert(entry, _Process)
            if (found := _score(cell, process)) and found.eval_s > 0:
                total_s = found.total(cell.evals)
                samples.append(Sample([found.compile_s], [found.eval_s], cell.peak_rss_bytes, total_s, process.evals))
    return Side(cell.status, cell.reason, samples or [Sample([], [], cell.peak_rss_bytes)])


def _score(cell: Cell, process: _Process) -> score.Score | None:
    """It comes from the samples and not from the cell's figures, which in a file of release 0.1.0 are medians."""
    if not (times := process.epoch_s if cell.epochs else process.eval_s):
        return None
    if cell.epochs:
        return score.Score(process.compile_s, statistics.fmean(times) * cell.epochs / cell.evals)
    if cell.evals_per_graph:  # a stream's compile is all but the calls, for all its graphs
        if not (rate := process.graphs_per_s):
            return None
        eval_s = statistics.fmean(times)
        return score.Score(max(0.0, cell.evals * (1 / (rate * cell.evals_per_graph) - eval_s)), eval_s)
    made, points = process.evals or 0, process.points
    if len(points) != len(times):  # such a file lacks them: its first sample is one call, and the rest are about equal
        first = cell.chunk or 1
        points = [first] + [max(first, (made - first) // max(1, len(times) - 1))] * (len(times) - 1)
    evals = sum(points) if process.first_s is None else max(made, sum(points))
    return score.of_process(msgspec.structs.asdict(process) | {"points": points, "evals": evals})
