"""Each engine's time over commits, in calibration loops.

A line joins only what is comparable: runs on one machine, averaged over the cells that all of them got right.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gradrace.report import units
from gradrace.report.analysis.standings import fact
from gradrace.report.text import counted, plain
from gradrace.runs.results import FAULTS, Cell, Results

#: Two runs of unchanged code differ by up to this share: a machine drifts in ways that the calibration loop misses.
NOISE = 0.25

_FAILURES = (*FAULTS, "timeout", "oom", "skipped")
_LOG_LIMIT = math.log(1e30)  # a ratio beyond it is no real measurement, and would overflow the axis


class Work(NamedTuple):
    """What two cells of one engine under the same conditions must share to have done the same work."""

    scenario: str
    size: int
    evals: int
    graph_hash: str | None
    data_hash: str


@dataclass
class Line:
    engine: str
    conditions: str
    machine: str
    #: The work that every run on the line has. It is at least half of each one's.
    shared: set[Work]
    #: By the run's index in the history, the log of each cell's total over its calibration loop.
    logs: dict[int, dict[Work, float]] = field(default_factory=dict)

    def takes(self, logs: dict[Work, float]) -> bool:
        return 2 * len(self.shared & logs.keys()) >= max(map(len, [logs, *self.logs.values()]))

    @property
    def ratios(self) -> dict[int, float]:
        """For each run, the geometric mean over the shared work."""
        return {k: math.exp(statistics.fmean(logs[work] for work in self.shared)) for k, logs in self.logs.items()}


def lines(runs: Sequence[Results]) -> list[Line]:
    found: dict[tuple[str, str, str], list[Line]] = defaultdict(list)
    for k, run in enumerate(runs):
        measured: dict[tuple[str, str, str], dict[Work, float]] = defaultdict(dict)
        for cell in run.cells:
            if cell.status == "ok" and cell.total_s and cell.calibration_s:
                log = max(-_LOG_LIMIT, min(_LOG_LIMIT, math.log(cell.total_s) - math.log(cell.calibration_s)))
                measured[cell.engine, _conditions(cell), machine(run)][_work(run, cell)] = log
        for key, logs in measured.items():
            line = max((one for one in found[key] if one.takes(logs)), key=lambda one: max(one.logs), default=None)
            if line is None:
                found[key].append(line := Line(*key, shared=set(logs)))
            line.shared &= logs.keys()
            line.logs[k] = logs
    return [line for key in sorted(found) for line in found[key]]


def failures(runs: Sequence[Results]) -> dict[str, dict[int, int]]:
    """For each engine and run, how many cells are wrong, have crashed, or ran before and no longer finish."""
    passed, found = set(), defaultdict[str, dict[int, int]](dict)
    for k, run in enumerate(runs):
        for cell in run.cells:
            if cell.status == "ok":
                passed.add(cell.key)
            elif cell.status in (_FAILURES if cell.key in passed else FAULTS):
                found[cell.engine][k] = found[cell.engine].get(k, 0) + 1
    return dict(found)


def latest(runs: Sequence[Results], drawn: Sequence[Line]) -> Iterator[str]:
    """The newest run in words, an engine and its conditions at a time."""
    last = len(runs) - 1
    yield f"The newest of {counted(len(runs), 'run')} is {label(runs[last])}. Total time, in calibration loops:"
    for line in drawn:
        if last in line.logs:
            *earlier, (_, now) = line.ratios.items()
            trend = "no earlier run has this machine and most of these cells"
            if earlier:
                k, before = earlier[-1]
                trend = f"{units.change(now / before - 1)} since {label(runs[k])}"
                trend += ", which is within noise" * (max(now, before) <= min(now, before) * (1 + NOISE))
            over = counted(len(line.shared), "cell")
            yield f"  {plain(line.engine, 40)}, {line.conditions}: {units.number(now)} over {over}; {trend}"
    for engine, counts in failures(runs).items():
        if last in counts:
            yield f"  {plain(engine, 40)}: {counted(counts[last], 'cell')} failed"


def _work(run: Results, cell: Cell) -> Work:
    return Work(cell.scenario, cell.size, cell.evals, cell.graph_hash, str(fact(run, cell.scenario, "data_hash")))


def _conditions(cell: Cell) -> str:
    parts = [cell.kind] * (cell.kind != "graph") + [plain(cell.mode, 20), plain(cell.dtype, 20)]
    return ", ".join(parts + [f"{cell.threads} threads"] * (cell.threads > 1))


def machine(run: Results) -> str:
    cores = run.machine.get("cores")
    name = plain(str(run.machine.get("cpu") or "unknown CPU"), 90)
    return f"{name}, {counted(cores, 'core')}" if isinstance(cores, int) else name


def label(run: Results) -> str:
    """A short commit, starred if the checkout had changes; without one, the date."""
    commit = str(run.settings.get("commit") or "")
    clean = commit.removesuffix("-dirty")
    if len(clean) >= 40 and clean.isalnum():
        return plain(clean[:7]) + "*" * (clean != commit)
    return plain(commit or str(run.settings.get("started") or "undated")[:10], 20)
