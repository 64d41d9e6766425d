"""A gate's verdicts: as Markdown for a pull request, and with their samples as JSON."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

from gradrace.gate.evidence import Evidence, Side
from gradrace.gate.judging import MEASURES, RISK, UNDECIDED, UNJUDGED, Change, Verdict, judge
from gradrace.report import text, units
from gradrace.runs import machine
from gradrace.runs.results import Key

FORMAT = 1
HEADING = "## gradrace: the gate "
LEGEND = f"Changes are from base to head. The intervals in brackets hold together with {1 - RISK:.0%} confidence."

_NOUNS = {"run": "run time", "compile": "compile time", "total": "total time", "memory": "peak memory"}


@dataclass(frozen=True)
class Judged:
    threshold: float
    strict: bool
    cells: list[tuple[Evidence, Verdict]]
    #: Whether right gradients suffice for an engine that base lacks, as they must for the change that adds it.
    new_passes: bool = False

    @classmethod
    def of(cls, cells: Sequence[Evidence], threshold: float, strict: bool, new_passes: bool = False) -> "Judged":
        return cls(threshold, strict, [(cell, judge(cell, threshold, len(cells))) for cell in cells], new_passes)

    @property
    def compared_none(self) -> bool:
        return all(verdict.verdict in UNJUDGED for _, verdict in self.cells)

    @property
    def judged_none(self) -> bool:
        right = any(verdict.verdict == "new" and cell.head.status == "ok" for cell, verdict in self.cells)
        return self.compared_none and not (self.new_passes and right)

    @property
    def passes(self) -> bool:
        """Whether it exits with 0, which it may do with cells undecided."""
        return not self.judged_none and not any(verdict.fails(self.strict) for _, verdict in self.cells)


def markdown(gate: Judged) -> str:
    counts = Counter(verdict.verdict for _, verdict in gate.cells)
    tally = ", ".join(f"{n} {name}" for name, n in counts.most_common())
    lines = [HEADING + _outcome(gate), ""]
    lines += [f"{text.counted(len(gate.cells), 'cell')} at a threshold of {100 * gate.threshold:g}%: {tally}.", ""]
    cells = sorted(gate.cells, key=lambda cell: not cell[1].fails(gate.strict))
    if findings := [f"- {_name(cell.key)}: {line}" for cell, verdict in cells for line in _findings(cell, verdict)]:
        lines += [*findings, ""]
    untimed = [cell.untimed for cell, verdict in cells if verdict.changes or verdict.verdict == "correct"]
    for why in dict.fromkeys(filter(None, untimed)):
        lines += [f"Times are not judged where {_escaped(why)}: only correctness is, and memory by its ratio.", ""]

    if short := [cell for cell, verdict in cells if "total" in verdict.changes and _fewest_evals(cell) < cell.evals]:
        names = "; ".join(f"{_name(cell.key)} ({_fewest_evals(cell):,} of {cell.evals:,})" for cell in short)
        lines += [f"A total is an estimate, and misses any later stall, where time ran out for its evals: {names}.", ""]

    lines += ["| Cell | Verdict | Run | Compile | Total | Memory | Processes |", "|" + " --- |" * 6 + " ---: |"]
    for cell, verdict in cells:
        word = f"**{verdict.verdict}**" if verdict.fails(gate.strict) else verdict.verdict
        changes = [_figures(verdict.changes.get(measure)) for measure in MEASURES]
        processes = min(len(cell.base.samples), len(cell.head.samples)) if verdict.changes else units.MISSING
        lines.append(f"| {_name(cell.key)} | {word} | {' | '.join(changes)} | {processes} |")
    return "\n".join([*lines, "", LEGEND, ""])


def document(gate: Judged) -> str:
    cells = []
    for cell, verdict in gate.cells:
        evidence = asdict(cell)
        cells.append(evidence.pop("key")._asdict() | asdict(verdict) | evidence)
    settings = {"threshold": gate.threshold, "strict": gate.strict, "passes": gate.passes}
    whole = {"format": FORMAT, "machine": machine.describe(), **settings, "cells": cells}
    return json.dumps(whole, allow_nan=False) + "\n"


def _outcome(gate: Judged) -> str:
    if not gate.passes:
        return "fails, as it judged no cell" if gate.judged_none else "fails"
    if undecided := sum(verdict.verdict in UNDECIDED for _, verdict in gate.cells):
        return f"is undecided on {undecided} of {text.counted(len(gate.cells), 'cell')}"
    return "passes on gradients alone, as the engine is new" if gate.compared_none else "passes"


def _fewest_evals(cell: Evidence) -> int:
    return min((s.evals for side in (cell.base, cell.head) for s in side.samples if s.evals), default=cell.evals)


def _findings(cell: Evidence, verdict: Verdict) -> Iterator[str]:
    if verdict.verdict == "correct":
        yield "undecided, as its times were not judged"
    elif verdict.verdict == "inconclusive":
        unclear = [_NOUNS[measure] for measure, change in verdict.changes.items() if change.verdict == "inconclusive"]
        yield f"undecided in {', '.join(unclear)} (raise {'--budget' if cell.paired else '--repeats'})"
    elif not verdict.changes:
        yield f"base is {_status(cell.base)}, and head is {_status(cell.head)}"
    for measure, change in verdict.changes.items():
        if change.verdict in ("slower", "faster"):
            unit = units.memory if measure == "memory" else units.seconds
            way = "rose" if change.ratio > 1 else "fell"
            yield f"{_NOUNS[measure]} {way} from {unit(change.base)} to {unit(change.base * change.ratio)}"


def _status(side: Side) -> str:
    return side.status + (f" ({_escaped(side.reason)})" if side.reason else "")


def _name(key: Key) -> str:
    parts = [f"{key.engine} on {key.scenario}", f"{key.size:,} ops", key.mode]
    parts += [key.dtype] * (key.dtype != "float64") + [f"{key.threads} threads"] * (key.threads > 1)
    return _escaped(", ".join(parts + [key.kind] * (key.kind != "graph")))


def _figures(change: Change | None) -> str:
    if change is None:
        return units.MISSING
    ends = [units.change(end - 1) for end in change.interval or ()]
    return units.change(change.ratio - 1) + (f" ({ends[0]} to {ends[1]})" if ends else "")


def _escaped(words: str) -> str:
    return text.markdown(text.plain(words))
