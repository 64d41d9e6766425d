"""What closes the report: the machine, the settings, the engines' versions and the method."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from gradrace.report import units
from gradrace.report.analysis.entrants import OWNERS, Entrant
from gradrace.report.analysis.headline import deciding
from gradrace.report.analysis.rivals import TUNED
from gradrace.report.analysis.sections import Field, Section, Table
from gradrace.report.analysis.standings import NOISE, Race, fact, grouped, label
from gradrace.report.text import counted, plain, series
from gradrace.runs.results import Results

_MOST_SETTINGS = 6  # that are listed for one engine

_SCORE = (
    "An eval is one value with its gradient, at one point. An engine's score is its total time: compiling the graph, "
    "plus the stated number of evals. Compiling starts with cold caches, and includes whatever the first eval takes "
    "over a steady one, and any stall that comes only once. Imports and one-off set-up are not counted. Nor is "
    "tracing, except in a race of your own function, where it is part of compiling.",
    "A graph's size, in ops, counts an op of k operands as k/4, rounded up, so that one long sum or dot product is "
    "not one op. A cell's details give the plain count too.",
    "Loop mode makes one Python call for each point, as an optimiser does. Batch mode has all the points up front. "
    "A comparison, or ranking, is of the engines on one graph in one mode, dtype and number of threads. "
    "Every average of ratios is a geometric mean.",
    "A cell is one engine in one ranking. It runs in a process of its own, under limits on time and memory. "
    "The time per eval is the mean over all calls, pauses included, or their median in a results file whose samples "
    "have no points. The spread is the samples' interquartile range over their median. "
    "Memory is the peak resident size, libraries included. A total is estimated if it is scaled up from fewer evals.",
    f"A cell's time varies by about {NOISE:.0%} from one process to the next, so engines within that of the "
    "fastest among them share its rank. A cell whose time is brief, or rests on a short compile, runs in up to five "
    "processes, each compiling cold; the gap must then lie between the middle halves of their totals.",
    "Values and gradients are checked against a reference computed to 30 digits. "
    "The error is the gradient's, relative to the reference in the max norm. Only cells that pass are "
    "ranked. Where the reference gradient underflows the dtype, the cell is unverified.",
)
_TENSORS = (
    "Tensor code is the scenario's model rewritten by hand on whole arrays. It is timed and checked as an "
    "engine is, and its ratio is to the best engine's total, but it is not ranked: it never sees the graph."
)
_EXTRAPOLATION = (
    "Where compiling timed out, larger sizes are skipped and their totals extrapolated. Compiling and "
    "running each follow a power law, between linear and cubic, through the engine's largest measured sizes. "
    "The law for compiling is raised if need be to reach the time limit at the size that timed out. With "
    "nothing measured, the figure is a lower bound that assumes linear growth from that limit."
)


def bias(results: Results, entrants: Iterable[Entrant]) -> str:
    """What a reader should discount, as far as it touches this run."""
    ours = [entrant.name for entrant in entrants if entrant.owner == "ours"]
    which = f"{TUNED} and the other engines" if TUNED in ours and len(ours) > 1 else "the engines"
    sentences = [f"We wrote {which} marked {OWNERS['ours'][0]}, and the built-in adapters of libraries."] * bool(ours)
    if any(fact(results, cell.scenario, "own") is not True for cell in results.cells):
        sentences.append(
            "We chose most of the scenarios. They are scalar graphs, which tensor libraries are not built for, "
            "so race your own function before you choose."
        )
    return " ".join(sentences)


def origin(results: Results, races: Sequence[Race]) -> str:
    """What the headline has no room for."""
    text = f"This run has {counted(len(results.cells), 'cell')}, timed on {machine(results)}."
    if len(modes := list(deciding(races))) > 1:
        text += (
            f" The opening sentences count each graph in {series([plain(each.mode) for each in modes])} mode, in "
            f"{plain(modes[0].dtype)} on {counted(modes[0].threads, 'thread')}, and ~ marks an estimate."
        )
    return text


def machine(results: Results) -> str:
    """The processor, for a sentence."""
    cpu = results.machine.get("cpu")
    return plain(cpu, 120) if isinstance(cpu, str) and cpu.strip() else "an unrecorded processor"


def sections(results: Results) -> list[Section]:
    recorded = {"Machine": _pairs(results.machine), "Settings": _pairs(results.settings)}
    facts = recorded | {"Engine versions": _versions(results)}
    tables = [
        Table(title, ("Name", "Value"), [list(map(Field, pair)) for pair in pairs], "prose")
        for title, pairs in facts.items()
        if pairs
    ]
    method = [*_SCORE, *[_TENSORS] * any(cell.kind == "tensor" for cell in results.cells)]
    method += [_EXTRAPOLATION] * any(cell.status == "skipped" for cell in results.cells)
    return [Section("Setup", (), tables)] * bool(tables) + [Section("Method", method, ())]


def _pairs(record: dict[str, Any]) -> list[tuple[str, str]]:
    return [_pair(name, value) for name, value in record.items() if value is not None]


def _pair(name: str, value: Any) -> tuple[str, str]:
    if name.endswith("_bytes") and type(value) in (int, float) and 0 <= value < 1e18:
        return plain(name.removesuffix("_bytes")), units.memory(value)
    if isinstance(value, list) and value and all(type(item) in (str, int) for item in value):
        value = ", ".join(map(str, value))
    try:
        return plain(name), plain(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
    except RecursionError:
        return plain(name), "too deeply nested to show"


def _versions(results: Results) -> list[tuple[str, str]]:
    pairs = []
    for engine, cells in sorted(grouped(results.cells, label).items()):
        versions = dict.fromkeys(plain(cell.engine_version) for cell in cells if cell.engine_version)
        text = "; ".join(versions) or "not recorded"
        if used := list(dict.fromkeys(plain(cell.engine_settings) for cell in cells if cell.engine_settings)):
            if len(used) > _MOST_SETTINGS + 1:
                used[_MOST_SETTINGS:] = [f"and {len(used) - _MOST_SETTINGS} others"]
            text += f" (settings: {'; '.join(used)})"
        pairs.append((engine, text))
    return pairs
