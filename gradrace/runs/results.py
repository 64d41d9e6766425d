"""The results file: what a run measured. The runner writes it, and the report reads nothing else."""

import json
import math
import re
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec

from gradrace.errors import InputError
from gradrace.files import write_atomically

FORMAT = 1
FILE_NAME = "results.json"
MAX_BYTES = 1 << 30

STATUSES = (
    *("ok", "wrong", "unverified", "timeout", "oom", "crashed"),
    *("unsupported", "unavailable", "skipped", "aborted"),
)
TIMED = ("ok", "unverified")  # a cell's times count
FAULTS = ("wrong", "crashed")  # a cell fails its run
SPARSE = ("jacobian", "hessian")
KINDS = ("graph", "tensor", "stream", "training", *SPARSE)
MODES = ("loop", "batch")

Count = Annotated[int, msgspec.Meta(ge=0, lt=10**18)]
Positive = Annotated[int, msgspec.Meta(ge=1, lt=10**18)]
#: One that was written as a whole number stays one, so that a file is saved again as it was.
Figure = Count | Annotated[float, msgspec.Meta(ge=0)]

_Record = TypeVar("_Record")


class Key(NamedTuple):
    """What tells one cell of a run from the others."""

    kind: str
    scenario: str
    size: int
    engine: str
    mode: str
    dtype: str
    threads: int


@dataclass(kw_only=True)
class Cell:
    """One engine on one graph in one mode. docs/results.md describes each field. None is "not measured"."""

    kind: str = "graph"
    scenario: str
    size: Positive
    engine: str
    mode: str
    dtype: str
    threads: Positive
    status: str
    reason: str | None = None
    phase: str | None = None  # where a cell that did not finish stopped: import, setup, compile or run
    compile_s: Figure | None = None
    eval_s: Figure | None = None
    total_s: Figure | None = None
    evals: Positive = 10_000
    estimated: bool = False
    spread: Figure | None = None  # the interquartile range of the samples over their median
    error: Figure | None = None
    value_error: Figure | None = None
    tolerance: Figure | None = None
    peak_rss_bytes: Count | None = None
    chunk: Count | None = None
    timeout_s: Figure | None = None
    seed: Count | None = None
    graph_hash: str | None = None
    n_ops: Count | None = None
    n_inputs: Count | None = None
    trace_s: Figure | None = None
    engine_version: str | None = None
    calibration_s: Figure | None = None  # the calibration loop's time: the mean of just before the cell and just after
    # Of kind `stream` only:
    graphs: Count | None = None
    evals_per_graph: Count | None = None
    graphs_per_s: Figure | None = None
    rss_early_bytes: Count | None = None  # after the hundredth graph
    rss_late_bytes: Count | None = None  # after the last
    # Of kind `training` only:
    epochs: Count | None = None
    epoch_s: Figure | None = None
    auc: Figure | None = None
    # Of several kinds. New fields go here, so that the columns of `gradrace export` keep their places.
    engine_settings: str | None = None  # what the engine chose for this graph
    # The quartiles of the processes' totals, if there are several, widened to hold `total_s`:
    total_low_s: Figure | None = None
    total_high_s: Figure | None = None
    #: For each process: import_s, setup_s, and what its kind measures.
    samples: list[Any] = field(default_factory=list)

    @property
    def key(self) -> Key:
        return Key(*(getattr(self, name) for name in Key._fields))


@dataclass(kw_only=True)
class Results:
    machine: dict[str, Any] = field(default_factory=dict)
    #: The run's flags, with `started` (a UTC time) and `planned` (how many cells a complete run has).
    settings: dict[str, Any] = field(default_factory=dict)
    #: By name: `about` (one line), and `ranked` (false where it is only there for comparison).
    scenarios: dict[str, dict[str, Any]] = field(default_factory=dict)
    #: By name: `spec` (what --engines takes for it, less any folder), `source_hash` (of its files), and for one that
    #: is not built in, whether it is `from` a file or a package.
    engines: dict[str, dict[str, str]] = field(default_factory=dict)
    cells: list[Cell] = field(default_factory=list)
    #: For each engine: `engine`, `dtype`, `mode`, `status`, `reason`, and `cases`, from a name to a departure or None.
    conformance: list[dict[str, Any]] = field(default_factory=list)


def save(results: Results, folder: Path) -> None:
    """Write the file, a cell a line. It is replaced at once, so an interruption leaves the last one whole."""
    document = {"format": FORMAT, **_fields(results), "cells": [_fields(cell) for cell in results.cells]}

    def text(value: Any) -> str:
        if isinstance(value, list) and value:
            return "[\n" + ",\n".join(map(text, value)) + "\n]"
        return json.dumps(value, allow_nan=False)

    write_atomically(folder / FILE_NAME, "{" + ",\n".join(f'"{k}": {text(v)}' for k, v in document.items()) + "}\n")


def _fields(record: Results | Cell) -> dict[str, Any]:
    """`asdict` would copy every sample, and a run is saved after each cell."""
    return {one.name: getattr(record, one.name) for one in fields(record)}


def load(run: Path) -> Results:
    """Read a results file, or the one in a folder. Whatever is wrong with it is an InputError."""
    path = run / FILE_NAME if run.is_dir() else run
    return parse(read_document(path, "results", "cells", FORMAT), str(path))


def read_document(path: Path, kind: str, needed: str, newest: int) -> dict[str, Any]:
    """A JSON object that has the key `needed`, and a format number of at most `newest`."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_BYTES >> 30} GB")
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    try:
        # From bytes, json finds the encoding and any BOM itself.
        document = json.loads(content, parse_float=_finite, parse_constant=_finite)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is truncated or is not JSON: {error}") from None

    version = document.get("format") if isinstance(document, dict) else None
    if type(version) is not int or version < 1 or (version <= newest and needed not in document):
        raise InputError(f'{path} is not a gradrace {kind} file: it needs a "format" number and "{needed}"')
    if version > newest:
        raise InputError(f"{path} has format {version}, and this gradrace reads up to {newest}: upgrade it")
    return document


def parse(record: Any, where: str) -> Results:
    """A run from its JSON object. `where` starts the message of an InputError."""
    if isinstance(record, dict) and isinstance(cells := record.get("cells"), list):
        record = record | {"cells": [_cell(cell, f"{where}: cell {i + 1}") for i, cell in enumerate(cells)]}
    return _converted(record, Results, where)


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:40]} is not a finite number")
    return number


def _cell(record: Any, where: str) -> Cell:
    cell = _converted(record, Cell, where)
    for name, value, known in (("kind", cell.kind, KINDS), ("status", cell.status, STATUSES)):
        if value not in known:
            raise InputError(f"{where} has the unknown {name} {value[:40]!r}")
    if cell.status == "ok" and (cell.compile_s is None or not cell.eval_s or not cell.total_s):
        raise InputError(f"{where} is ok, yet has no times")
    return cell


def _converted(record: Any, cls: type[_Record], where: str) -> _Record:
    """A dataclass from a JSON object. Keys that it does not know are a later release's, and are left out."""
    if not isinstance(record, dict):
        raise InputError(f"{where} is not a JSON object")
    try:
        return msgspec.convert({key: record[key] for key in cls.__annotations__ if key in record}, cls)
    except msgspec.ValidationError as error:
        key = re.findall(r"(?:field `|at `\$\.)(\w+)", str(error))[-1]
        fault = f'has a bad "{key}": {json.dumps(record[key])[:40]}' if key in record else f'lacks "{key}"'
        raise InputError(f"{where} {fault}") from None
