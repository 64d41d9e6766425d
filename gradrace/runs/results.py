"""The results file: what a run measured. The runner writes it, and the report reads nothing else."""

import json
import math
from dataclasses import MISSING, asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple, get_args, get_origin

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
KINDS = ("graph", "tensor", "stream", "training")
MODES = ("loop", "batch")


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
    size: int
    engine: str
    mode: str
    dtype: str
    threads: int
    status: str
    reason: str | None = None
    phase: str | None = None  # where a cell that did not finish stopped: import, setup, compile or run
    compile_s: float | None = None
    eval_s: float | None = None
    total_s: float | None = None
    evals: int = 10_000
    estimated: bool = False
    spread: float | None = None  # the interquartile range of the samples over their median
    error: float | None = None
    value_error: float | None = None
    tolerance: float | None = None
    peak_rss_bytes: int | None = None
    chunk: int | None = None
    timeout_s: float | None = None
    seed: int | None = None
    graph_hash: str | None = None
    n_ops: int | None = None
    n_inputs: int | None = None
    trace_s: float | None = None
    engine_version: str | None = None
    calibration_s: float | None = None  # the calibration loop's time: the mean of just before the cell and just after
    # Of kind `stream` only:
    graphs: int | None = None
    evals_per_graph: int | None = None
    graphs_per_s: float | None = None
    rss_early_bytes: int | None = None  # after the hundredth graph
    rss_late_bytes: int | None = None  # after the last
    # Of kind `training` only:
    epochs: int | None = None
    epoch_s: float | None = None
    auc: float | None = None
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
    scenarios: dict[str, Any] = field(default_factory=dict)
    #: By name: `spec` (what --engines takes for it, less any folder), and `source_hash` (of its files).
    engines: dict[str, Any] = field(default_factory=dict)
    cells: list[Cell] = field(default_factory=list)
    #: For each engine: `engine`, `dtype`, `mode`, `status`, `reason`, and `cases`, from a name to a departure or None.
    conformance: list[Any] = field(default_factory=list)


def save(results: Results, folder: Path) -> None:
    """Write the file, a cell a line. It is replaced at once, so an interruption leaves the last one whole."""
    document = {"format": FORMAT, **asdict(results)}

    def text(value: Any) -> str:
        if isinstance(value, list) and value:
            return "[\n" + ",\n".join(map(text, value)) + "\n]"
        return json.dumps(value, allow_nan=False)

    write_atomically(folder / FILE_NAME, "{" + ",\n".join(f'"{k}": {text(v)}' for k, v in document.items()) + "}\n")


def load(place: Path) -> Results:
    """Read a results file, or the one in a folder. Whatever is wrong with it is an InputError."""
    path = place / FILE_NAME if place.is_dir() else place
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
    results: Results = _checked(Results, record, where)
    results.cells = [_cell(cell, f"{where}: cell {i + 1}") for i, cell in enumerate(results.cells)]
    return results


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:40]} is not a finite number")
    return number


def _cell(record: Any, where: str) -> Cell:
    cell: Cell = _checked(Cell, record, where)
    for name, value, known in (("kind", cell.kind, KINDS), ("status", cell.status, STATUSES)):
        if value not in known:
            raise InputError(f"{where} has the unknown {name} {value[:40]!r}")
    if min(cell.size, cell.threads, cell.evals) < 1:
        raise InputError(f"{where} has a size, thread count or number of evals of 0")
    if cell.status == "ok" and (cell.compile_s is None or not cell.eval_s or not cell.total_s):
        raise InputError(f"{where} is ok, yet has no times")
    return cell


def _checked(cls: Any, record: Any, where: str) -> Any:
    """Build a dataclass from a JSON object, checking each field against its annotation."""
    if not isinstance(record, dict):
        raise InputError(f"{where} is not a JSON object")
    for spec in fields(cls):
        if spec.name not in record:
            if spec.default is MISSING and spec.default_factory is MISSING:
                raise InputError(f'{where} lacks "{spec.name}"')
        elif not _fits(record[spec.name], spec.type):
            raise InputError(f'{where} has a bad "{spec.name}": {json.dumps(record[spec.name])[:40]}')
    return cls(**{spec.name: record[spec.name] for spec in fields(cls) if spec.name in record})


def _fits(value: Any, annotation: Any) -> bool:
    origin = get_origin(annotation)
    allowed = (origin,) if origin in (list, dict) else get_args(annotation) or (annotation,)
    if type(value) in (int, float):  # every number in the file is a count, a size or a duration
        return (float in allowed or type(value) in allowed) and 0 <= value < (1e18 if int in allowed else math.inf)
    return type(value) in allowed
