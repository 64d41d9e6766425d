"""A function that is called on the values of a trace that is running."""

from functools import partial
from typing import Any

import numpy as np

from gradrace.compiled import Compiled, compiled_by
from gradrace.compiled.inlined import Inlined
from gradrace.function import trees
from gradrace.function.applying import traced
from gradrace.function.arguments import Call, Rows
from gradrace.function.auxiliary import Aux
from gradrace.graph import Graph
from gradrace.tracing.nesting import TRACED, Within
from gradrace.tracing.notes import notes
from gradrace.tracing.sparse import TracedSparse
from gradrace.tracing.var import Var


def has_traced(arguments: Any) -> bool:
    leaves = trees.flatten_all(arguments)[0]
    return any(
        isinstance(leaf, Var | TracedSparse) or (isinstance(leaf, np.ndarray) and leaf.dtype == TRACED)
        for leaf in leaves
    )


class InnerTrace:
    """The trace of one such call. The outer trace's guards and comparison cover it, so it has none of its own."""

    foreign = False
    compiled: Compiled

    def __init__(self, call: Call, rows: Rows) -> None:
        first = {leaf: _first_row(array) if leaf in rows else array.ravel() for leaf, array in call.arrays.items()}
        inputs = np.concatenate([np.empty(0, TRACED), *(first.pop(leaf) for leaf in call.inputs)])
        self.aux, self._within = Aux() if call.function.has_aux else None, Within([inputs, *first.values()])
        self.graph = traced(call, call.function.fn, rows, self.aux, self._within).graph
        self.compiled = self._inlined(self.graph)
        if self.aux and self.aux.graph is not None:
            self.aux.compiled = self._inlined(self.aux.graph)

    def _inlined(self, graph: Graph) -> Compiled:
        closure = self._within.closure
        return compiled_by(partial(Inlined, closure=closure), graph, TRACED.name, n_hidden=len(closure))


def tried(call: Call, rows: Rows) -> Graph | None:
    """The function's graph, if it traces with these rows. A failure does not count against the outer trace."""
    refusals = notes().refusals
    before = len(refusals)
    try:
        return InnerTrace(call, rows).graph
    except Exception:
        del refusals[before:]
        return None


def _first_row(array: np.ndarray) -> np.ndarray:
    return array[:1].ravel() if len(array) else np.zeros(array.shape[1:], TRACED).ravel()
