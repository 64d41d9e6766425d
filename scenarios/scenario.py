"""What a scenario is: from a size and a seed to a function and the points at which to call it.

The size is the `Graph.size` to aim for. So a scenario divides it by what one example or step adds to its graph, which
is where numbers such as the 9.25 in `garch` come from.
"""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

import gradrace as gr

MAX_SIZE = 1_000_000
MAX_INPUTS = 2000
FAN_IN = 8  # of `sum_tree`

Shapes = Mapping[str, tuple[int, ...]]


@dataclass(frozen=True)
class Workload:
    """A function of one array. Its inputs are drawn uniformly from within `radius` of `centre`."""

    fn: Callable[[Any], Any]
    centre: NDArray[np.float64]
    radius: float
    shapes: Shapes = field(default_factory=dict)  # the named arrays that the inputs make up, in order
    data: Mapping[str, NDArray[Any]] = field(default_factory=dict)  # the named arrays that `fn` holds constant

    def trace(self) -> gr.Graph:
        return gr.trace(self.fn, len(self.centre))


@dataclass(frozen=True)
class Scenario:
    build: Callable[[int, int], Workload]  # takes a size and a seed; the first line of its docstring is shown
    ranked: bool = True  # if not, it is there for comparison only and counts in no summary

    @property
    def about(self) -> str:
        return _first_line(self.build)


@dataclass(frozen=True)
class Stream:
    """Graph after graph in one process, each traced, compiled, run and dropped. All have the same box of inputs."""

    build: Callable[[int, int, int], Workload]  # as a Scenario's, and also takes a graph's index in the stream
    graphs: int
    evals: int  # of each graph

    @property
    def about(self) -> str:
        return _first_line(self.build)


def of_arrays(
    fn: Callable[..., Any], inputs: Mapping[str, ArrayLike], data: Mapping[str, ArrayLike], radius: float
) -> Workload:
    """The workload of a function that takes `inputs` and `data` by name. `inputs` gives the centre."""
    shapes = {name: np.shape(array) for name, array in inputs.items()}
    constants = {name: _rounded(array) for name, array in data.items()}
    centre = _rounded(np.concatenate([np.ravel(array) for array in inputs.values()]))
    return Workload(lambda x: fn(**split(x, shapes), **constants), centre, radius, shapes, constants)


def split(x: Any, shapes: Shapes) -> dict[str, Any]:
    """A flat array as named ones."""
    arrays, start = {}, 0
    for name, shape in shapes.items():
        stop = start + math.prod(shape)
        arrays[name] = x[start:stop].reshape(shape) if shape else x[start]
        start = stop
    return arrays


def generator(seed: int) -> np.random.RandomState:
    """numpy promises to keep this generator's sequences, and not those of `default_rng`."""
    return np.random.RandomState(np.random.PCG64(seed))


def count(wanted: float, least: int = 1, most: int = MAX_SIZE) -> int:
    """The nearest whole number within the limits."""
    return max(least, min(most, round(wanted)))


def dot_size(length: int) -> int:
    """What a dot product adds to a graph's size."""
    return (length + 1) // 2


def sum_tree(terms: list[Any]) -> Any:
    """The sum of all terms, as a tree of short sums.

    A softmax's results add up to 1, which has no gradient. So a caller that passes them all passes one twice.
    """
    while len(terms) > 1:
        terms = [gr.sum(terms[i : i + FAN_IN]) for i in range(0, len(terms), FAN_IN)]
    return terms[0]


def _first_line(build: Callable[..., Workload]) -> str:
    return (inspect.getdoc(build) or "").partition("\n")[0].replace("`", "")


def _rounded(array: ArrayLike) -> NDArray[Any]:
    """To what float32 holds, so that both dtypes get one problem and a libm's last bit does not reach the graph."""
    array = np.asarray(array)
    return array.astype(np.float32).astype(np.float64) if array.dtype.kind == "f" else array
