"""The history file: runs in the order in which they started, each cut down to what a trend needs."""

import json
from pathlib import Path
from typing import Any

from gradrace.errors import InputError
from gradrace.files import write_atomically
from gradrace.runs import results
from gradrace.runs.results import Cell, Key, Results

FORMAT = 1
FILE_NAME = "history.json"

_KEPT = (*Key._fields, "status", "graph_hash", "evals", "compile_s", "eval_s", "total_s", "calibration_s")


def load(path: Path) -> list[Results]:
    runs = results.read_document(path, "history", "runs", FORMAT)["runs"]
    if not isinstance(runs, list):
        raise InputError(f'{path} has a bad "runs": it must be a list')
    return [results.parse(run, f"{path}: run {i + 1}") for i, run in enumerate(runs)]


def save(runs: list[Results], path: Path) -> None:
    """Write the file, a run a line. It is replaced at once, so an error leaves the last one whole."""
    documents = ({**vars(run), "cells": [_brief(cell) for cell in run.cells]} for run in runs)
    lines = ",\n".join(json.dumps({key: value for key, value in run.items() if value}) for run in documents)
    write_atomically(path.resolve(), f'{{"format": {FORMAT}, "runs": [\n{lines}\n]}}\n')


def entry(run: Path) -> Results:
    """What a history keeps of the run in a folder or file."""
    record = results.load(run)
    if not record.cells:
        raise InputError(f"{run} has no cells yet, so there is nothing to add")
    return Results(
        machine=record.machine,
        settings={"started": record.settings.get("started"), "commit": record.machine.get("commit")},
        scenarios={name: {"data_hash": s["data_hash"]} for name, s in record.scenarios.items() if "data_hash" in s},
        cells=[Cell(**_brief(cell)) for cell in record.cells],
    )


def add(runs: list[Results], new: Results, commit: str | None = None) -> bool:
    """Put a run among the others, and tell whether it is new. One that was resumed gets its latest cells."""
    known = next((run for run in runs if _same_run(run, new)), None)
    if known:
        known.cells = list({cell.key: cell for cell in [*known.cells, *new.cells]}.values())
        known.scenarios = new.scenarios | known.scenarios
    else:
        runs.append(new)
        runs.sort(key=lambda run: str(run.settings.get("started") or ""))
    if commit:
        (known or new).settings["commit"] = commit
    return not known


def _same_run(one: Results, other: Results) -> bool:
    """Two machines of one kind may start in the same second, but will not also time a cell to the same nanosecond."""
    if one.machine != other.machine or one.settings.get("started") != other.settings.get("started"):
        return False
    cells = {cell.key: cell for cell in one.cells}
    return any(cells.get(cell.key) == cell for cell in other.cells)


def _brief(cell: Cell) -> dict[str, Any]:
    return {name: value for name in _KEPT if (value := getattr(cell, name)) is not None}
