"""What a driver is given, and what it gives back."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gradrace.graph import Graph
from gradrace.scenarios import JACOBIANS
from gradrace.scenarios.scenario import Shapes


@dataclass(frozen=True, eq=False)
class Model:
    """A scenario twice over: as its graph, and as the named arrays from which a library's users would write it."""

    scenario: str
    graph: Graph
    shapes: Shapes  # the arrays that the flat inputs make up, in order
    data: Mapping[str, NDArray[Any]]
    start: NDArray[np.float64]  # a point like those to come, for a library that records at one
    hessian: bool  # or else the Jacobian is wanted
    weights: NDArray[np.float64] | None = None  # for a Hessian of several outputs: that of their weighted sum


class Entries(NamedTuple):
    """The nonzeros of a matrix, in any order."""

    rows: NDArray[Any]
    columns: NDArray[Any]
    values: NDArray[Any]

    def mirrored(self) -> "Entries":
        """The whole of a symmetric matrix, from one triangle."""
        off = self.rows != self.columns
        others = (self.columns, self.rows, self.values)
        return Entries(*(np.concatenate([own, other[off]]) for own, other in zip(self, others, strict=True)))


class Form(NamedTuple):
    """One way in which a library computes the derivative."""

    #: From a point to whatever the library gives its users, which need last only until the next call. It is timed.
    call: Callable[[NDArray[Any]], Any]
    entries: Callable[[Any], Entries]  # of the whole matrix, from that result
    settings: str | None = None  # the words that tell a driver's forms apart


def warm_up(forms: Callable[..., Iterable[Form]]) -> None:
    """Run a driver on a tiny model, so that its library's start is not billed to a real one."""
    workload = JACOBIANS["collocation"].build(1, 0)
    graph = workload.trace()
    posed = ("collocation", graph, workload.shapes, workload.data, workload.centre)
    for model in (Model(*posed, hessian=False), Model(*posed, hessian=True, weights=np.ones(len(graph.outputs)))):
        for form in forms(model, dtype="float64", threads=1):
            form.call(workload.centre)
