"""A sparse Jacobian: from a graph of its nonzeros, or if that would be too long, from shared seeds."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from gradrace._rust import SparseCall, colours, sparse_like
from gradrace.compiled.backend import Floats
from gradrace.compiled.derivatives import Derivatives, mended, widened
from gradrace.compiled.kinks import settle
from gradrace.compiled.lowering import MOST_NUMBERS
from gradrace.graph.transforms import Transform, nonzeros
from gradrace.tracing.nesting import TRACED
from gradrace.tracing.sparse import traced_sparse

Numbers = NDArray[Any]
#: From a table of seeds to a row of results for each.
Sweep = Callable[[Floats], Floats]


class Sparse:
    """A graph's Jacobian, or that of its `first` derivative: a Hessian, of which the lower triangle is computed."""

    def __init__(self, of: Derivatives, dtype: np.dtype[Any], first: Transform | None) -> None:
        #: The function's own `Derivatives`, if this is its Hessian.
        self._function, self._first = of if first else None, first
        self._double: Sparse | None = None
        self._of = of = of.of(first) if first else of
        # A second derivative's path may have four slopes of quotients, and their product must stay in range.
        starts, columns, graph = nonzeros(of.graph, np.inf if dtype is TRACED else float(np.finfo(dtype).max) ** 0.2)
        shape = len(starts) - 1, of.graph.n_inputs
        rows = np.arange(shape[0], dtype=np.int32).repeat(np.diff(starts))
        #: The whole pattern, and for each stored number its entry in that.
        self._pattern, self._sources = (rows, columns), np.arange(len(columns))
        if first:
            lower, strict = np.flatnonzero(rows >= columns), np.flatnonzero(rows > columns)
            rows, columns = np.append(rows[lower], columns[strict]), np.append(columns[lower], rows[strict])
            order = np.argsort(rows, kind="stable")  # each row has its lower part in order, and then its upper
            self._sources, rows, columns = np.append(lower, strict)[order], rows[order], columns[order]
            if graph is not None:
                outputs: Any = np.array(graph.outputs)[np.append(self._sources, -1)]
                graph = replace(graph, outputs=outputs, output_shape=outputs.shape)
        self._like = csr_array((np.ones(len(rows)), columns, _starts(rows, shape[0])), shape)
        self._like.has_canonical_format = True
        #: The backend of the nonzeros. A trace has none, as it could not turn to seeds at a point that needs them.
        self._entries = None if graph is None or dtype is TRACED else of.build(graph)
        self._seeds: Seeds | None = None
        #: The native shortcut for calls after the first. It returns None for one that needs converting or mending.
        self.direct: SparseCall | None = None

    def __call__(self, x: Floats, data: Floats, weights: Floats | None) -> Any:
        stored = self._stored(x, data, weights)
        if x.dtype is TRACED:
            return traced_sparse(self._like, stored)
        if self._function and self._function.backend.is_native and not np.isfinite(stored).all():
            self._take_limits(self._function, stored, x, data, weights)
        if self._entries and not self.direct and (program := self._entries.values_program()):
            self.direct = SparseCall(program, [len(x), len(data), 0 if weights is None else len(weights)], self._like)
        return sparse_like(self._like, stored)

    def _take_limits(self, of: Derivatives, stored: Floats, x: Floats, data: Floats, weights: Floats | None) -> None:
        if x.dtype == np.float32:
            self._double = self._double or Sparse(of.in_float64(), np.dtype(np.float64), self._first)
            # A constant that rounds to 0 leaves its pattern with fewer entries.
            mended(stored, self._double(*widened((x, data, weights)))[self._like.tocoo().coords])
        else:
            first = partial(of.weighted, data, weights)
            settle(stored, x, first, lambda near: self._stored(near, data, weights), self._inputs_of)

    def _inputs_of(self, positions: Numbers) -> list[Numbers]:
        return [side[self._sources[positions]] for side in self._pattern]

    def _stored(self, x: Floats, row: Floats, weights: Floats | None) -> Floats:
        data = (row,) if weights is None else (row, weights)
        found = self._entries.values(x, *data) if self._entries else None
        if found is None or found[-1]:
            self._seeds = self._seeds or Seeds(*self._pattern, self._sources)
            return self._swept(self._seeds, x, data)
        stored = found[:-1]
        # A product of slopes has no limit at a pole, and a sweep of the engine's own may.
        if self._of.backend.is_native and len(spoilt := np.flatnonzero(~np.isfinite(stored))):
            stored[spoilt] = self._swept(Seeds(*self._pattern, self._sources[spoilt]), x, data)
        return stored

    def _swept(self, seeds: "Seeds", x: Floats, data: tuple[Floats, ...]) -> Floats:
        """A Hessian's columns are its rows, so all its sweeps go backwards, where the limits are surer."""
        row = np.concatenate(data)

        def backwards(table: Floats) -> Floats:
            return self._of.backend.pullbacks(len(table), x, (row,), table)

        forwards = backwards if self._function else partial(self._of.tangents, x, row)
        return seeds(forwards, backwards, self._like.shape, x.dtype)


class Seeds:
    """Some entries of a pattern, each from a sweep forwards or backwards.

    An entry goes the way that needs fewer seeds to part it from its neighbours. So those of a dense row go backwards,
    and those of a dense column forwards.
    """

    def __init__(self, rows: Numbers, columns: Numbers, entries: Numbers) -> None:
        self._entries, self._size = entries, len(rows)
        wanted = np.zeros(len(rows), bool)
        wanted[entries] = True
        in_row, in_column = np.bincount(rows)[rows], np.bincount(columns)[columns]

        def plan(forward: Any) -> tuple[_Sweeps, _Sweeps]:
            return _Sweeps(columns, rows, wanted & forward), _Sweeps(rows, columns, wanted & ~forward)

        def cost(sweeps: tuple[_Sweeps, _Sweeps]) -> int:
            return sweeps[0].count + sweeps[1].count

        self._sweeps = plan(in_row < in_column)
        # If one way alone can do as well, it saves a compile.
        for forward, least in (np.True_, in_row), (np.False_, in_column):
            if all(sweeps.count for sweeps in self._sweeps) and least[wanted].max() <= cost(self._sweeps):
                self._sweeps = min(plan(forward), self._sweeps, key=cost)

    def __call__(self, forwards: Sweep, backwards: Sweep, shape: tuple[int, int], dtype: np.dtype[Any]) -> Floats:
        found, step = np.empty(self._size, dtype), max(8, MOST_NUMBERS // max(shape) // 8 * 8)
        self._sweeps[0].fill(found, shape[1], step, forwards)
        self._sweeps[1].fill(found, shape[0], step, backwards)
        return found[self._entries]


class _Sweeps:
    """The sweeps in one direction. A *line* is a column going forwards, and a row going backwards.

    Lines that do not disturb each other's wanted entries share a colour, and a seed has a 1 for each line of a colour.
    `lines` has the line of each entry of the pattern, and `indices` its index along that line.
    """

    def __init__(self, lines: Numbers, indices: Numbers, wanted: Numbers) -> None:
        self.count = 0
        if wanted.any():
            order = np.argsort(lines, kind="stable")
            starts = _starts(lines, 0).astype(np.uint32)
            self._colours = colours(starts, indices[order].astype(np.uint32), wanted[order])
            self.count, entries = int(self._colours.max()) + 1, np.flatnonzero(wanted)
            self._entries = entries[np.argsort(self._colours[lines[entries]], kind="stable")]
            self._seeds, self._indices = self._colours[lines[self._entries]], indices[self._entries]

    def fill(self, found: Floats, width: int, step: int, sweep: Sweep) -> None:
        for first in range(0, self.count, step):
            seeds = np.zeros((min(step, self.count - first), width), found.dtype)
            lines = np.flatnonzero((self._colours >= first) & (self._colours < first + step))
            seeds[self._colours[lines] - first, lines] = 1
            own = slice(*np.searchsorted(self._seeds, [first, first + step]))
            found[self._entries[own]] = sweep(seeds)[self._seeds[own] - first, self._indices[own]]


def _starts(lines: Numbers, n_lines: int) -> Numbers:
    """Where each line's entries start, once they are in order, and where the last ends."""
    return np.append(0, np.bincount(lines, minlength=n_lines).cumsum()).astype(np.int32)
