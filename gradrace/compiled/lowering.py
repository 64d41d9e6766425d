"""Everything that a compiled function offers, from an engine that gives one gradient of one scalar."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gradrace._rust import Objective
from gradrace.compiled.arrays import unit
from gradrace.compiled.backend import Floats, Kernel, Parts
from gradrace.graph import Graph
from gradrace.graph.ops import OPCODE

#: The most numbers in a batch that is made here.
MOST_NUMBERS = 2**21


def plain(graph: Graph) -> Graph:
    """The graph with no data and a scalar output.

    Its inputs are the graph's, then the data. If the graph returns an array, a seed for each output follows, and
    the output is their dot product. So the gradient starts with v'J, and ends with the outputs.
    """
    n_given, n_seeds = graph.n_inputs + graph.n_data, len(graph.outputs)
    if not graph.output_shape:
        return replace(graph, n_inputs=n_given, n_data=0) if graph.n_data else graph
    numbers = np.append(graph.operands, graph.outputs)
    numbers = np.append(numbers + n_seeds * (numbers >= n_given), n_given + np.arange(n_seeds))
    return Graph(
        n_inputs=n_given + n_seeds,
        constants=graph.constants,
        opcodes=np.append(graph.opcodes, [OPCODE["dot"]]),
        offsets=np.append(graph.offsets, [len(numbers)]),
        operands=numbers,
        outputs=(graph.n_values + n_seeds,),
    )


class Lowered:
    """A `Backend` on a kernel of the `plain` graph."""

    is_native = False

    def __init__(self, kernel: Kernel, n_inputs: int, n_seeds: int = 0) -> None:
        self.kernel, self.n_inputs, self.n_seeds = kernel, n_inputs, n_seeds
        self.native_batch, self.chunk = kernel.native_batch, kernel.chunk
        self.direct = kernel.direct if kernel.n_inputs == n_inputs else None
        self.step = max(1, MOST_NUMBERS // max(1, kernel.n_inputs))

    @property
    def settings(self) -> str | None:
        return self.kernel.settings

    def values_program(self) -> None: ...

    def gradient(self, x: Floats, *data: Floats) -> tuple[float, Floats]:
        if len(x) == self.kernel.n_inputs:
            return self.kernel(x)
        value, grad = self.kernel(np.concatenate([x, *data]))
        return value, grad[: self.n_inputs].copy()

    def gradients(self, n: int, x: Floats, data: Parts) -> tuple[Floats, Floats]:
        if x.shape == (n, self.kernel.n_inputs):
            return self.kernel.batch(x)
        return self._batch(n, (x, *data), range(self.n_inputs))

    def many_values(self, n: int, x: Floats, data: Parts) -> Floats:
        end = self.kernel.n_inputs
        values, outputs = self._batch(n, (x, *data, np.zeros(self.n_seeds, x.dtype)), range(end - self.n_seeds, end))
        return outputs if self.n_seeds else values[:, None]

    def _batch(self, n: int, parts: Parts, wanted: range) -> tuple[Floats, Floats]:
        """The kernel's values, and some of its slopes."""
        values, grads = np.empty(n, parts[0].dtype), np.empty((n, len(wanted)), parts[0].dtype)
        for rows in self._slices(n):
            columns = [np.broadcast_to(part, (n, part.shape[-1]))[rows] for part in parts]
            values[rows], slopes = self.kernel.batch(np.ascontiguousarray(np.hstack(columns)))
            grads[rows] = slopes[:, wanted.start : wanted.stop]
        return values, grads

    def total(self, x: Floats, n: int, data: Parts, weights: Floats) -> tuple[float, Floats]:
        value, grad, weights = 0.0, np.zeros(self.n_inputs), np.broadcast_to(weights, (n, 1))[:, 0]
        counted = np.flatnonzero(weights)
        for rows in (counted[span] for span in self._slices(len(counted))):
            values, grads = self.gradients(len(rows), x, tuple(part[rows] if part.ndim == 2 else part for part in data))
            with np.errstate(all="ignore"):
                value, grad = value + float(weights[rows].astype(float) @ values), grad + weights[rows] @ grads
        return value, grad.astype(x.dtype)

    def values(self, x: Floats, *data: Floats) -> Floats:
        return self.pullback(x, np.concatenate(data), np.zeros(self.n_seeds or 1, x.dtype))[0]

    def pullback(self, x: Floats, data: Floats, seeds: Floats) -> tuple[Floats, Floats]:
        if self.n_seeds:
            grad = self.kernel(np.concatenate([x, data, seeds]))[1]
            return grad[-self.n_seeds :].copy(), grad[: self.n_inputs].copy()
        value, grad = self.gradient(x, data)
        return np.array([value], x.dtype), grad * seeds[0] if seeds[0] else np.zeros_like(grad)

    def pullbacks(self, n: int, x: Floats, data: Parts, seeds: Floats) -> Floats:
        if self.n_seeds:
            return self.gradients(n, x, (*data, seeds))[1]
        return np.where(seeds != 0, self.gradients(n, x, data)[1], 0) * seeds

    def jacobian(self, x: Floats, data: Floats) -> Floats:
        if not self.n_seeds:
            return self.gradient(x, data)[1][None]
        jacobian = np.empty((self.n_seeds, self.n_inputs), x.dtype)
        for rows in self._slices(self.n_seeds):
            seeds = np.eye(rows.stop - rows.start, self.n_seeds, rows.start, x.dtype)
            jacobian[rows] = self.pullbacks(len(seeds), x, (data,), seeds)
        return jacobian

    def jacobians(self, n: int, x: Floats, data: Parts) -> Floats:
        jacobians = np.empty((n, m := self.n_seeds or 1, self.n_inputs), x.dtype)
        for k in range(m):
            jacobians[:, k] = self.pullbacks(n, x, data, unit(m, k, x.dtype))
        return jacobians

    def objective(self, data: Parts, many: bool) -> Objective:
        row = np.concatenate(data)
        return self._called(lambda x: self.gradient(x, row), 1, row.dtype)

    def summed(self, n: int, data: Parts, weights: Floats) -> Objective:
        return self._called(lambda x: self.total(x, n, data, weights), 1, weights.dtype)

    def residuals(self, n: int | None, data: Parts) -> Objective:
        m, dtype = self.n_seeds or 1, data[0].dtype
        if n is None:
            row = np.concatenate(data)
            return self._called(lambda x: (self.values(x, row), self.jacobian(x, row).T), m, dtype)

        def of_rows(x: Floats) -> tuple[Floats, Floats]:
            return self.many_values(n, x, data), self.jacobians(n, x, data).transpose(2, 0, 1)

        return self._called(of_rows, n * m, dtype)

    def _called(self, function: Callable[[Floats], tuple[Any, Floats]], n_values: int, dtype: Any) -> Objective:
        """The native optimisers call back, one point at a time."""

        def flat(x: Floats) -> list[Floats]:
            with np.errstate(over="ignore"):
                point = x.astype(dtype, copy=False)
            return [np.asarray(part, float).ravel() for part in function(point)]

        return Objective.of_callback(flat, self.n_inputs, n_values)

    def _slices(self, n: int) -> Iterator[slice]:
        return (slice(start, min(n, start + self.step)) for start in range(0, n, self.step))
