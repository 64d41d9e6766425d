"""A gate's verdicts: as Markdown for a pull request, and with their samples as JSON."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from gradrace import machine
from gradrace.files import write_atomically
from gradrace.gate.evidence import Evidence, Side
from gradrace.gate.verdicts import MEASURES, RISK, Change, Verdict, judge
from gradrace.report import text, units
from gradrace.results import Key

FORMAT = 1
FILES = ("gate.json", "gate.md")

_NOUNS = {"run": "run time", "compile": "compile time", "memory": "peak memory"}


@dataclass(frozen=True)
class Judged:
    threshold: float
    strict: bool
    cells: list[tuple[Evidence, Verdict]]

    @classmethod
    def of(cls, cells: Sequence[Evidence], threshold: float, strict: bool) -> "Judged":
        return cls(threshold, strict, [(cell, judge(cell, threshold, len(cells))) for cell in cells])

    @property
    def passes(self) -> bool:
        return not any(verdict.fails(self.strict) for _, verdict in self.cells)


def markdown(gate: Judged) -> str:
    counts = Counter(verdict.verdict for _, verdict in gate.cells)
    tally = ", ".join(f"{n} {name}" for name, n in counts.most_common())
    lines = [f"## gradrace: the gate {'passes' if gate.passes else 'fails'}", ""]
    lines += [f"{text.counted(len(gate.cells), 'cell')} at a threshold of {100 * gate.threshold:g}%: {tally}.", ""]
    cells = sorted(gate.cells, key=lambda cell: not cell[1].fails(gate.strict))
    if findings := [f"- {_name(cell.key)}: {line}" for cell, verdict in cells for line in _findings(cell, verdict)]:
        lines += [*findings, ""]
    for why in dict.fromkeys(cell.untimed for cell, verdict in cells if cell.untimed and verdict.changes):
        lines += [f"Times are not judged where {_escaped(why)}: only correctness is, and memory by its ratio.", ""]

    lines += ["| Cell | Verdict | Run | Compile | Memory | Processes |", "| --- | --- | --- | --- | --- | ---: |"]
    for cell, verdict in cells:
        word = f"**{verdict.verdict}**" if verdict.fails(gate.strict) else verdict.verdict
        changes = [_figures(verdict.changes.get(measure)) for measure in MEASURES]
        processes = min(len(cell.base.samples), len(cell.head.samples)) if verdict.changes else units.MISSING
        lines.append(f"| {_name(cell.key)} | {word} | {' | '.join(changes)} | {processes} |")
    legend = f"Changes are from base to head. The intervals in brackets hold together with {1 - RISK:.0%} confidence."
    return "\n".join([*lines, "", legend, ""])


def write(gate: Judged, folder: Path) -> None:
    cells = []
    for cell, verdict in gate.cells:
        evidence = asdict(cell)
        cells.append(evidence.pop("key")._asdict() | asdict(verdict) | evidence)
    settings = {"threshold": gate.threshold, "strict": gate.strict, "passes": gate.passes}
    document = {"format": FORMAT, "machine": machine.describe(), **settings, "cells": cells}
    write_atomically(folder / FILES[0], json.dumps(document, allow_nan=False) + "\n")
    write_atomically(folder / FILES[1], markdown(gate))


def _findings(cell: Evidence, verdict: Verdict) -> Iterator[str]:
    if not verdict.changes and verdict.verdict != "correct":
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
