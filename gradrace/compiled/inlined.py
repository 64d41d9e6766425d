"""A backend that computes nothing. It records a graph, or its derivative, in the trace that is running."""

from typing import Any, NoReturn

import numpy as np

from gradrace.compiled.arrays import unit
from gradrace.compiled.backend import Parts
from gradrace.graph import Graph
from gradrace.graph.transforms import Transform, gradient, jvp, vjp
from gradrace.tracing.array import TracedArray, across, prefixed
from gradrace.tracing.nesting import inline

_NOTHING = np.empty(0)


class Inlined:
    """Its arguments are arrays of objects, and its results are traced. The graph's first data are the `closure`."""

    native_batch, settings, direct, is_native = True, None, None, False
    chunk: int | None = None

    def __init__(self, graph: Graph, closure: Any = _NOTHING) -> None:
        self._graph, self._closure = graph, closure

    def values_program(self) -> None: ...

    def values(self, x: Any, *data: Any) -> Any:
        return self.many_values(1, x, data)[0]

    def many_values(self, n: int, x: Any, data: Parts) -> Any:
        return inline(self._graph, x, self._closure, *data, n=n)

    def gradient(self, x: Any, *data: Any) -> tuple[Any, Any]:
        values, grads = self.gradients(1, x, data)
        return values.item(0), grads[0]

    def gradients(self, n: int, x: Any, data: Parts) -> tuple[Any, Any]:
        return self.many_values(n, x, data)[:, 0], self._adjoints(gradient, n, x, data)

    def pullback(self, x: Any, data: Any, seeds: Any) -> tuple[Any, Any]:
        return self.values(x, data), self.pullbacks(1, x, (data,), seeds)[0]

    def pullbacks(self, n: int, x: Any, data: Parts, seeds: Any) -> Any:
        return self._adjoints(vjp, n, x, (*data, seeds))

    def _adjoints(self, transform: Transform, n: int, x: Any, data: Parts) -> Any:
        if not self._graph.n_inputs:
            return np.empty((n, 0), object).view(TracedArray)
        return inline(transform(self._graph), x, self._closure, *data, n=n)

    def total(self, x: Any, n: int, data: Parts, weights: Any) -> tuple[Any, Any]:
        values, grads = self.gradients(n, x, data)
        terms = np.vstack([np.asarray(values), np.asarray(grads).T])
        sums = across("safe_dot", prefixed(0.0, np.broadcast_to(weights, (n, 1)).T), prefixed(0.0, terms))
        return sums.item(0), sums[1:]

    def jacobian(self, x: Any, data: Any) -> Any:
        return self.jacobians(1, x, (data,))[0]

    def jacobians(self, n: int, x: Any, data: Parts) -> Any:
        """By forward or by reverse mode, whichever needs fewer seeds."""
        m, width = len(self._graph.outputs), self._graph.n_inputs
        dense = np.empty((n, m, width), object)
        graph, lines = (jvp(self._graph), dense.mT) if width < m else (vjp(self._graph), dense)
        for k in range(n_seeds := lines.shape[1]):
            lines[:, k] = inline(graph, x, self._closure, *data, unit(n_seeds, k, float), n=n)
        return dense.view(TracedArray)

    def objective(self, *args: Any) -> NoReturn:
        raise NotImplementedError("the methods that need one refuse traced values")

    summed = residuals = objective
