"""Many small graphs as one, so that an engine with a slow compiler compiles once."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradrace.graph import Graph
from gradrace.graph.ops import OPS
from gradrace.graph.transforms import decompose
from gradrace.tracing import functions
from gradrace.tracing.array import apply
from gradrace.tracing.tracer import trace

_REPLAY = {op: partial(apply, op) for op in OPS}
#: A user's engine may have been written for opcodes 0 to 27 alone, and may then do anything with a later core op.
_FIRST_OPS = set(OPS[:28])


def later_ops(graph: Graph, dtype: str) -> set[str]:
    """The core ops that the graph needs and an engine may never have heard of. Such graphs get a pack of their own."""
    return {OPS[code] for code in np.unique(decompose(graph, dtype).opcodes)} - _FIRST_OPS


class Pack:
    """One graph that computes whichever of its parts a point selects.

    Each part has a switch and inputs of its own, so what the others compute, even NaN, cannot reach it.
    """

    def __init__(self, parts: Sequence[Graph]) -> None:
        self._starts = list(accumulate((part.n_inputs for part in parts), initial=len(parts)))

        def selected(x: Any) -> Any:
            outputs = [part.interpret(_REPLAY, x[self.inputs(k)]) for k, part in enumerate(parts)]
            return functions.sum([functions.where(x[k], output, 0.0) for k, output in enumerate(outputs)])

        self.graph = trace(selected, self._starts[-1])

    def inputs(self, k: int) -> slice:
        """Where part `k` has its inputs in a point, and its gradient in the result."""
        return slice(self._starts[k], self._starts[k + 1])

    def point(self, k: int, x: Sequence[float]) -> NDArray[np.float64]:
        """The point that selects part `k` and gives it `x`."""
        point = np.ones(self.graph.n_inputs)
        point[: self._starts[0]] = 0.0
        point[k] = 1.0
        point[self.inputs(k)] = x
        return point
