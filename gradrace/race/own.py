"""A user's own scenario: a function in a file, or a saved graph, with the points and data to run it on."""

import hashlib
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import gradrace as gr
from gradrace.errors import InputError
from gradrace.race.own_arguments import Arguments, bound, flat, mapped
from gradrace.race.own_function import Found, Function
from gradrace.scenarios import MAX_SIZE
from gradrace.tables import read_numbers
from gradrace.tables.npz import Archive, is_npz

MAX_INPUTS = 1_000_000

#: The flags, and the keys of a suite's group, that only such a scenario uses. `load` takes them in this order.
SETTINGS = ("inputs", "points", "data")

_FUNCTION = re.compile(r"(.*\.py)(?::([^:/]*))?", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True)
class Own:
    spec: str
    graph: gr.Graph
    points: NDArray[np.float64] | None
    data: NDArray[np.float64] | None
    points_file: str | None
    data_file: str | None
    files_read: tuple[str, ...]  # a line for the user on each of those two files
    # Of a function, and not of a saved graph:
    function: Function | None = None
    trace_s: float | None = None
    #: Its value as plain Python gives it, for the graph's inputs and data.
    untraced: Callable[[NDArray[np.float64], NDArray[np.float64]], float] | None = None
    # Of one that takes a .npz file:
    arguments: Arguments | None = None
    static: tuple[int | str, ...] = ()

    @property
    def name(self) -> str:
        return os.path.basename(self.spec)

    @property
    def size(self) -> int:
        return max(1, self.graph.size)

    @property
    def digest(self) -> str:
        """A hash of all that a cell's figures depend on."""
        parts = [b"" if table is None else table.tobytes() for table in (self.points, self.data)]
        for name, array in sorted(self.arguments.arrays.items() if self.arguments else []):
            parts += [ascii((name, array.dtype.str, array.shape)).encode(), array.tobytes()]
        # The first part keeps stored runs whose times leave out the trace from being resumed or compared with these.
        return hashlib.sha256(b"|".join([b"python", self.graph.digest.encode(), *parts])).hexdigest()


def is_own(scenario: str) -> bool:
    """Whether a resolved scenario is the user's. Those are absolute paths, and built-in ones are names."""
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
    function = _FUNCTION.fullmatch(spec)
    if function and data_file and is_npz(data_file):
        own = _named(spec, Archive(data_file), Found(function[1], function[2]), n_inputs, points_file)
    else:
        own = _flat(spec, n_inputs, points_file, data_file)
    name, graph = own.name, own.graph
    if graph.output_shape or len(graph.outputs) != 1:
        aux = ", or for a pair (value, aux) decorate it with @gr.value_and_grad(has_aux=True)"
        raise InputError(
            f"{name} has outputs of shape {graph.output_shape}, and the race is of one scalar's gradient: "
            "reduce them to one, as with np.sum" + aux * bool(own.function and graph.output_shape == (2,))
        )
    if not 1 <= graph.n_inputs <= MAX_INPUTS:
        raise InputError(f"{name} has {graph.n_inputs:,} inputs, and the race takes from 1 to {MAX_INPUTS:,}")
    if graph.size > MAX_SIZE:
        raise InputError(f"{name} has {graph.size:,} ops, and the race takes up to {MAX_SIZE:,}")
    return own


def _flat(spec: str, n_inputs: int | None, points_file: str | None, data_file: str | None) -> Own:
    """A saved graph, or a function of a vector and a row of data."""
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
    tables = points, data, points_file, data_file, (*about_points, *about_data)
    if graph is not None:
        return Own(spec, graph, *tables)

    assert function
    if (n_inputs := n_inputs if points is None else points.shape[1]) is None:
        raise InputError(
            f"say how many inputs {name} takes with --inputs N, or give --points FILE, or a start in --data FILE.npz"
        )
    found = Found(function[1], function[2])
    traced = found.traced_flat(n_inputs, 0 if data is None else data.shape[1])

    def untraced(x: NDArray[np.float64], row: NDArray[np.float64]) -> float:
        return found.untraced(x, row) if row.size else found.untraced(x)

    return Own(spec, traced.graph, *tables, found.function, traced.seconds, untraced)


def _named(spec: str, archive: Archive, found: Found, n_inputs: int | None, points_file: str | None) -> Own:
    """A function that takes the arrays of a .npz file."""
    name = os.path.basename(spec)
    arguments, about = bound(found.fn, name, archive)
    first, start = arguments.first, None
    if arguments.start is not None:
        start = flat(mapped(arguments.arrays.get, arguments.start))[None]
        if n_inputs not in (None, start.size):
            raise InputError(f"{archive.name}: {first!r} has {start.size:,} values, not the {n_inputs:,} of --inputs")
        n_inputs = start.size
    points, about_points = _table(points_file, n_inputs, f"inputs of {name}")
    points = start if points is None else points
    if points is None and n_inputs is None:
        raise InputError(
            f"{name} needs a start: save one as {first!r} in {archive.name}, or a dict's entries as '{first}.key'; "
            f"or give --inputs N or --points FILE (read {about})"
        )
    traced = found.traced_named(arguments, np.linspace(0.5, 1.5, n_inputs or 0) if points is None else points[0])
    about += f"; static: {', '.join(map(str, traced.static))}" * bool(traced.static)

    def untraced(x: NDArray[np.float64], _: NDArray[np.float64]) -> float:
        args, named = arguments.split()
        return found.untraced(arguments.shaped(x), *args, **named)

    tables = points, traced.data, points_file, archive.path, (*about_points, f"Read {about}")
    return Own(spec, traced.graph, *tables, found.function, traced.seconds, untraced, arguments, traced.static)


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
