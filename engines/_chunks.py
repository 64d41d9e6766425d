"""How many points a tensor library should take in one batch, which is a kernel's `chunk`."""

import numpy as np

from gradrace import Graph

BUDGET = 1 << 30  # bytes


def chunk(graph: Graph, dtype: str) -> int:
    """The most points that fit the budget, and at least one.

    A point holds each value, and about one number an operand: a stacked copy, a saved slope or an adjoint.
    An input is also held in the caller's layout, as is its gradient.
    """
    numbers = graph.n_values + len(graph.operands) + 3 * graph.n_inputs
    return max(1, BUDGET // (numbers * np.dtype(dtype).itemsize))
