"""A user's own scenario: a function in a file, or a saved graph, with the points and data to run it on."""

import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import gradrace as gr
from gradrace.errors import InputError
from gradrace.race.own_function import traced
from gradrace.scenarios import MAX_SIZE
from gradrace.tables import read_numbers

MAX_INPUTS = 1_000_000

#: The flags, and the keys of a suite's group, that only such a scenario uses. `load` takes them in this order.
SETTINGS = ("inputs", "points", "data")

_FUNCTION = re.compile(r"(.*\.py)(?::([^:/]*))?", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True)
class Own:
    spec: str
    graph: gr.Graph
    trace_s: float | None
    function: str | None  # the expression for it in the user's file; None for a saved graph
    points: NDArray[np.float64] | None
    data: NDArray[np.float64] | None
    files_read: tuple[str, ...] = ()  # a line for the user on each of those two

    @property
    def name(self) -> str:
        return os.path.basename(self.spec)

    @property
    def size(self) -> int:
        return max(1, self.graph.size)

    @property
    def digest(self) -> str:
        """Of all that a cell's figures depend on."""
        parts = [b"" if table is None else table.tobytes() for table in (self.points, self.data)]
        return hashlib.sha256(b"|".join([self.graph.digest.encode(), *parts])).hexdigest()


def is_own(scenario: str) -> bool:
    """Of a scenario as `resolve` gives it."""
    return os.path.isabs(scenario)


def resolve(spec: str, folder: Path) -> str | None:
    """The spec with its path made absolute, or None if it names no file. Runs none of its code."""
    function = _FUNCTION.fullmatch(spec)
    file = function[1] if function else spec
    path = os.path.abspath(folder / os.path.expanduser(file))
    if not os.path.isfile(path):
        module, colon, name = spec.partition(":")
        if colon and not function and os.path.isfile(folder / f"{module}.py"):
            raise InputError(f"give the file with its ending, as in {module}.py:{name}")
        if function or "/" in spec or spec.lower().endswith(".graph"):
            raise InputError(f"there is no scenario file {file!r}")
        return None
    if function and not (function[2] or "").strip():
        raise InputError(f"name the function to race, as in {file}:loss")
    return f"{path}:{function[2].strip()}" if function else path


def load(spec: str, n_inputs: int | None, points_file: str | None, data_file: str | None) -> Own:
    name, function = os.path.basename(spec), _FUNCTION.fullmatch(spec)
    graph = None if function else gr.load(spec)
    if graph is not None:
        if n_inputs not in (None, graph.n_inputs):
            raise InputError(f"{name} has {graph.n_inputs:,} inputs, not the {n_inputs:,} of --inputs")
        if bool(graph.n_data) != bool(data_file):
            advice = f"{graph.n_data:,} data values: give them with" if graph.n_data else "no data: leave out"
            raise InputError(f"{name} takes {advice} --data")
        n_inputs = graph.n_inputs
    points, about_points = _table(points_file, n_inputs, f"inputs of {name}")
    data, about_data = _table(data_file, None if graph is None else graph.n_data, f"data values of {name}")
    if points is not None and data is not None and len({len(points), len(data), 1}) > 2:
        raise InputError(
            f"{os.path.basename(data_file or '')} has {len(data):,} rows for {len(points):,} points: "
            "--data needs one row for all, or a row for each point"
        )

    trace_s = expression = None
    if graph is None:
        assert function
        if (n_inputs := n_inputs if points is None else points.shape[1]) is None:
            raise InputError(f"say how many inputs {name} takes with --inputs N, or give --points FILE")
        graph, trace_s, expression = traced(function[1], function[2], n_inputs, 0 if data is None else data.shape[1])
    if graph.output_shape or len(graph.outputs) != 1:
        raise InputError(
            f"{name} has {len(graph.outputs):,} outputs (shape {graph.output_shape}), and the race is of one scalar's "
            "gradient: reduce them to one, as with np.sum"
        )
    if not 1 <= graph.n_inputs <= MAX_INPUTS:
        raise InputError(f"{name} has {graph.n_inputs:,} inputs, and the race takes from 1 to {MAX_INPUTS:,}")
    if graph.size > MAX_SIZE:
        raise InputError(f"{name} has {graph.size:,} ops, and the race takes up to {MAX_SIZE:,}")
    return Own(spec, graph, trace_s, expression, points, data, (*about_points, *about_data))


def _table(path: str | None, width: int | None, what: str) -> tuple[NDArray[np.float64] | None, list[str]]:
    if path is None:
        return None, []
    numbers = read_numbers(path, width)
    table = numbers.values
    if width not in (None, table.shape[1]):
        raise InputError(
            f"{os.path.basename(path)} has {table.shape[1]:,} values in a row, for the {width:,} {what} "
            f"(read {numbers.about})"
        )
    if table.shape[1] > MAX_INPUTS:
        raise InputError(f"{os.path.basename(path)} has rows over the limit of {MAX_INPUTS:,} values")
    return table, [f"Read {numbers.about}"]
