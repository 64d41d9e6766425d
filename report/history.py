"""The plot of each engine's time over commits, in calibration loops.

A line joins only what is comparable: runs on one machine, averaged over the cells that all of them got right.
"""

import io
import math
import statistics
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from gradrace.report import units
from gradrace.report.seal import sealed
from gradrace.report.text import counted, plain
from gradrace.runs.results import FAULTS, Cell, Results

TITLE = "Total time as a ratio to the calibration loop, by commit; lower is faster"
DPI = 110

_FAILURES = (*FAULTS, "timeout", "oom", "skipped")
_MARKERS = "os^Dv<>ph*"
_ALARM = "#c62828"
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#8c564b", "#7b52ab", "#999933", "#444444")
_STYLE: Any = {"font.size": 9, "text.parse_math": False, "svg.hashsalt": "gradrace", "svg.fonttype": "path"}
_COLUMNS, _TICKS = 3, 12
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
    #: By the run's place in the history, the log of each cell's total over its calibration loop.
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
                measured[cell.engine, _conditions(cell), _machine(run)][_work(run, cell)] = log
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
    yield f"The newest of {counted(len(runs), 'run')} is {_label(runs[last])}. Total time, in calibration loops:"
    for line in drawn:
        if last in line.logs:
            *earlier, (_, now) = line.ratios.items()
            trend = "no earlier run has this machine and most of these cells"
            if earlier:
                k, before = earlier[-1]
                trend = f"{units.change(now / before - 1)} since {_label(runs[k])}"
            over = counted(len(line.shared), "cell")
            yield f"  {plain(line.engine, 40)}, {line.conditions}: {units.number(now)} over {over}; {trend}"
    for engine, counts in failures(runs).items():
        if last in counts:
            yield f"  {plain(engine, 40)}: {counted(counts[last], 'cell')} failed"


def render(runs: Sequence[Results], drawn: Sequence[Line], file_type: str) -> bytes:
    """A panel for each engine, on its own scale: engines run different cells, so this is no ranking."""
    failed = failures(runs)
    engines = sorted({line.engine for line in drawn} | failed.keys())
    conditions, machines = sorted({line.conditions for line in drawn}), [*dict.fromkeys(map(_machine, runs))]
    colours = {name: _COLOURS[i % len(_COLOURS)] for i, name in enumerate(conditions)}
    markers = {name: _MARKERS[i % len(_MARKERS)] for i, name in enumerate(machines)}
    key = [Line2D([], [], color=colour, label=name) for name, colour in colours.items()]
    key += [Line2D([], [], color="#444444", ls="", marker=shape, label=name) for name, shape in markers.items()]
    if failed:
        key.append(Line2D([], [], color=_ALARM, ls="", marker="x", label="cells failed, and are not in the mean"))
    columns = max(1, min(_COLUMNS, len(engines)))
    rows = max(1, math.ceil(len(engines) / columns))

    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = _titled(max(9.0, 4.0 * columns), 2.7 * rows + 0.9 + 0.1 * len(key))
        for i, engine in enumerate(engines):
            axes = figure.add_subplot(rows, columns, i + 1)
            own = [line for line in drawn if line.engine == engine]
            for line in own:
                ratios, colour, shape = line.ratios, colours[line.conditions], markers[line.machine]
                axes.plot([*ratios], [*ratios.values()], color=colour, marker=shape, markersize=4.5, linewidth=1.3)
            for k in failed.get(engine, ()):
                axes.plot(k, 0.95, "x", color=_ALARM, transform=axes.get_xaxis_transform())
            axes.set_title(plain(engine, 40), loc="left", fontweight="bold")
            _scale(axes, [ratio for line in own for ratio in line.ratios.values()])
            ticks = range(len(runs) - 1, -1, -math.ceil(len(runs) / _TICKS))
            axes.set_xticks(ticks, [_label(runs[k]) for k in ticks], rotation=45, ha="right", rotation_mode="anchor")
            axes.set_xlim(-0.5, len(runs) - 0.5)
        if not engines:
            figure.text(0.5, 0.5, "No cell has run", ha="center")
        figure.legend(handles=key, loc="outside lower center", ncols=2, frameon=False)
        return _saved(figure, file_type)


def title_alone(width: float, height: float) -> bytes:
    """A PNG of that many inches."""
    with matplotlib.rc_context(_STYLE):
        figure = _titled(width, height)
        figure.add_subplot().set_axis_off()  # the layout places a title only over axes
        return _saved(figure, "png")


def _titled(width: float, height: float) -> Figure:
    figure = Figure((width, height), layout="constrained")
    figure.suptitle(f"{TITLE}\nA line joins runs on one machine, as the geometric mean of the cells that they share")
    return figure


def _saved(figure: Figure, file_type: str) -> bytes:
    metadata: Any = {"svg": {"Date": None}, "pdf": {"CreationDate": None, "Title": TITLE}, "png": {"Title": TITLE}}
    figure.savefig(buffer := io.BytesIO(), format=file_type, dpi=DPI, metadata=metadata[file_type])
    return sealed(buffer.getvalue().decode()).encode() if file_type == "svg" else buffer.getvalue()


def _scale(axes: Axes, ratios: Sequence[float]) -> None:
    """A log axis, with room enough that a change of a few percent does not look like a cliff."""
    axes.spines[["top", "right"]].set_visible(False)
    if not ratios:
        axes.set_yticks([])
        return
    span = max(ratios) / min(ratios)
    margin = max(1.25, span**0.12)
    axes.set_yscale("log")
    axes.set_ylim(min(ratios) / margin, max(ratios) * margin)
    axes.yaxis.set_major_locator(MaxNLocator(5) if span < 5 else LogLocator(subs=(1, 2, 5) if span < 100 else (1,)))
    axes.yaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: units.ratio(value)))
    axes.grid(axis="y", color="#e4e4e4")


def _work(run: Results, cell: Cell) -> Work:
    about = run.scenarios.get(cell.scenario)
    data_hash = about.get("data_hash") if isinstance(about, dict) else None
    return Work(cell.scenario, cell.size, cell.evals, cell.graph_hash, str(data_hash))


def _conditions(cell: Cell) -> str:
    parts = [cell.kind] * (cell.kind != "graph") + [plain(cell.mode, 20), plain(cell.dtype, 20)]
    return ", ".join(parts + [f"{cell.threads} threads"] * (cell.threads > 1))


def _machine(run: Results) -> str:
    cores = run.machine.get("cores")
    name = plain(str(run.machine.get("cpu") or "unknown CPU"), 90)
    return f"{name}, {counted(cores, 'core')}" if isinstance(cores, int) else name


def _label(run: Results) -> str:
    """A short commit, starred if the checkout had changes; without one, the date."""
    commit = str(run.settings.get("commit") or "")
    clean = commit.removesuffix("-dirty")
    if len(clean) >= 40 and clean.isalnum():
        return plain(clean[:7]) + "*" * (clean != commit)
    return plain(commit or str(run.settings.get("started") or "undated")[:10], 20)
