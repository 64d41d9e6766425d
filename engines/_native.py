"""The Python side of a plain native interpreter: workspaces, results, and a batch's rows shared among threads."""

from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradrace import Graph
from gradrace.graph.ops import further_ops

Array = NDArray[Any]


def validated(graph: Graph, extra_ops: Collection[str] = ()) -> Graph:
    """A copy that has just passed the Graph's checks, as native code indexes unchecked."""
    if not isinstance(graph, Graph):
        raise ValueError(f"bad graph: expected a Graph, not {type(graph).__name__}")
    if graph.n_data or graph.output_shape:
        raise ValueError("bad graph: it must have one output and no data")
    graph = Graph(**graph.__getstate__())
    if lacking := further_ops(graph.opcodes, but=extra_ops):
        raise ValueError(f"bad graph: {lacking[0]} must be decomposed first")
    return graph


class Kernel:
    """Calls `run(work, n_points, x, ys, grads)`, which releases the GIL and takes flat, contiguous arrays.

    `work` starts with the graph's values, and the constants are in place. No two calls share one at a time.
    """

    pure = True
    settings: str | None = None

    def __init__(self, run: Callable[..., None], graph: Graph, work_size: int, dtype: str, threads: int) -> None:
        self._run, self._threads = run, threads
        self._n_inputs, self._dtype = graph.n_inputs, np.dtype(dtype)
        self._constants, self._work_size = graph.constants, work_size
        self._idle = [self._workspace()]

    def _workspace(self) -> Array:
        work = np.zeros(self._work_size, self._dtype)
        with np.errstate(over="ignore"):
            work[self._n_inputs : self._n_inputs + len(self._constants)] = self._constants
        return work

    def _rows(self, x: Array, ys: Array, grads: Array) -> None:
        if x.dtype != self._dtype or x.size != grads.size:
            raise ValueError(f"expected {len(ys)} points of {self._n_inputs} inputs in {self._dtype}")
        try:
            work = self._idle.pop()
        except IndexError:
            work = self._workspace()
        self._run(work, len(ys), x, ys, grads)
        self._idle.append(work)

    def __call__(self, x: Array) -> tuple[float, Array]:
        ys, grad = np.empty(1, self._dtype), np.empty(self._n_inputs, self._dtype)
        self._rows(x, ys, grad)
        return ys.item(), grad

    def batch(self, X: Array) -> tuple[Array, Array]:
        ys, grads = np.empty(len(X), self._dtype), np.empty((len(X), self._n_inputs), self._dtype)
        if self._threads == 1:
            self._rows(X.ravel(), ys, grads.ravel())
        else:
            shares = [[part.ravel() for part in np.array_split(a, self._threads)] for a in (X, ys, grads)]
            with ThreadPoolExecutor(self._threads) as pool:
                list(pool.map(self._rows, *shares))
        return ys, grads
