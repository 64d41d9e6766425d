"""A gradrace function that is called inside a trace becomes part of it. `python/tracer/nesting.rs` tells how."""

from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any, TypeVar, cast

import numpy as np

from gradrace._rust import Tape
from gradrace.graph import SIGNATURES, Graph
from gradrace.tracing.array import TracedArray, contents
from gradrace.tracing.notes import ACTIVE, Notes, notes, refused
from gradrace.tracing.tracer import Sort, flattened

_Method = TypeVar("_Method", bound=Callable[..., Any])

#: The dtype of a function whose arguments and results are traced.
TRACED = np.dtype(object)


def nests(method: _Method, refusal: str = "") -> _Method:
    """While a trace runs, the method's owner decides in `_in_a_trace` whether the call is part of it."""

    def refuse(*args: Any, **named: Any) -> Any:
        raise refused(f"f.{method.__name__} cannot take traced values: {refusal}")

    @wraps(method)
    def call(self: Any, /, *args: Any, **named: Any) -> Any:
        if ACTIVE.get() is None:
            return method(self, *args, **named)
        return self._in_a_trace(method, refuse if refusal else method, args, named)

    return cast(_Method, call)


def never_nests(refusal: str) -> Callable[[_Method], _Method]:
    return partial(nests, refusal=refusal)


def with_traced(given: Any) -> np.ndarray | None:
    """The argument as a plain object array if some of its numbers are traced, or else None."""
    array = np.asarray(given)
    return array if array.dtype == TRACED and contents(array).traced is not None else None


def inline(graph: Graph, *parts: Any, n: int = 1) -> TracedArray:
    """Records the graph for each of `n` rows, and returns a row of outputs for each. A 1-D part serves every row."""
    rows = np.hstack([np.broadcast_to(np.asarray(part, TRACED), (n, np.shape(part)[-1])) for part in parts])
    return _tape().inline(TracedArray, SIGNATURES, graph, n, rows.ravel()).reshape(n, len(graph.outputs))


class Within:
    """Traces an inner function on the running trace's tape, at these values of its flat arguments."""

    #: The outer trace's values that the function reads other than through its arguments. They are its first data.
    closure: TracedArray

    def __init__(self, values: Sequence[np.ndarray]) -> None:
        self._values = values

    def __call__(self, fn: Callable[..., Any], parts: Sequence[tuple[int, Sort]]) -> tuple[Graph, Notes]:
        """As `trace_with_notes`."""
        tape, sizes = _tape(), [size for size, _ in parts]
        position = tape.position()
        given = [
            tape.copies(TracedArray, values, (sort.kind, sort.itemsize), k > 0, sort.python)
            for k, (values, (_, sort)) in enumerate(zip(self._values, parts, strict=True))
        ]
        shape, scalars = flattened(fn(*given))
        fields, self.closure = tape.cut_out(TracedArray, position, sizes[0], sum(sizes), scalars)
        return Graph(**fields, output_shape=shape), notes()


def _tape() -> Tape:
    tape = notes().tape
    assert tape is not None
    return tape
