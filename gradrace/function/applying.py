"""Running the function on a call's arguments, with traced values or with copies in place of their arrays."""

import math
from collections.abc import Callable
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gradrace.compiled.arrays import numbers
from gradrace.function.arguments import PYTHON, Call, Leaf, Rows, param_of
from gradrace.function.auxiliary import Aux, pair
from gradrace.function.names import Param
from gradrace.function.sharing import Snapshot
from gradrace.function.strides import laid_out, overlap
from gradrace.graph import Graph
from gradrace.tracing.foreign import dressed, is_pandas
from gradrace.tracing.nesting import Within
from gradrace.tracing.notes import Notes
from gradrace.tracing.sparse import traced_sparse
from gradrace.tracing.tracer import Sort, trace_with_notes


class Traced(NamedTuple):
    graph: Graph
    notes: Notes
    #: The arrays that the function changed in place, and the trees whose containers it changed.
    changed: list[Leaf]


def traced(
    call: Call, fn: Callable[..., Any], rows: Rows, aux: Aux | None = None, within: Within | None = None
) -> Traced:
    """The graph of the value. If the function has aux, then `aux` gets it."""
    sizes, n = [math.prod(call.shape(leaf, rows)) for leaf in call.arrays], len(call.inputs)
    sorts = [call.sorts.get(leaf, Sort()) for leaf in call.arrays]
    returned: Any = None
    changed: list[Leaf] = []

    def of_flat(x: Any, *data: Any) -> Any:
        nonlocal returned, changed
        returned = None  # the tracer may run this twice
        inputs = [x[end - size : end] for size, end in zip(sizes[:n], np.cumsum(sizes[:n]), strict=True)]
        if 0 not in call.arrays:  # the tape gives all inputs one sort, and a leaf may be a number of Python's
            inputs = [part.tolist() if sort.python else part for part, sort in zip(inputs, sorts, strict=False)]
        parts = zip(call.arrays, [*inputs, *data], strict=True)
        arrays = {leaf: _as_given(call, leaf, rows, part) for leaf, part in parts}
        given = arguments(call, arrays)
        before = Snapshot(arrays, {param: given[param] for param, _ in call.trees.values()})
        returned = applied(fn, given)
        changed = before.changed()
        if not call.function.has_aux:
            return returned
        value, extra = pair(returned)
        return aux.joined(value, extra) if aux else value

    first = sum(sizes[:n]), call.sorts.get(0, Sort())
    try:
        graph, notes = (within or trace_with_notes)(of_flat, [first, *zip(sizes[n:], sorts[n:], strict=True)])
    except (TypeError, ValueError) as error:
        if not call.function.has_aux and isinstance(returned, tuple) and len(returned) == 2:
            raise type(error)(f"{error}. If it returns (value, aux), give gr.value_and_grad has_aux=True") from None
        raise
    return Traced(aux.split(graph) if aux else graph, notes, changed)


def _as_given(call: Call, leaf: Leaf, rows: Rows, flat: Any) -> Any:
    if leaf in call.patterns:
        return traced_sparse(call.given[leaf], flat)
    if not (shape := call.shape(leaf, rows)):
        return flat[0]
    array, steps = flat.reshape(shape), call.steps(leaf, rows)
    # Traced elements cannot share memory, and pandas picks its own strides. The comparison notices if either matters.
    if not overlap(shape, steps) and not is_pandas(call.given[leaf]):
        array = laid_out(array, steps)
    return dressed(array, [] if leaf in rows else [call.given[leaf]])


def untraced(call: Call, leaf: Leaf, rows: Rows = (), row: int = 0) -> Any:
    """A copy of an array, or of its row, for the function to run on. The inputs are float64."""
    value = call.given[leaf]
    if leaf in call.patterns:
        return value.copy()
    if leaf not in rows and (type(value) in PYTHON or call.foreign.get(leaf)):
        return deepcopy(value) if param_of(leaf) != 0 or isinstance(value, list | tuple) else value * 1.0
    array: NDArray[Any] = numbers(value)[(row, ...) if leaf in rows else ...]
    array = laid_out(array.astype(array.dtype if leaf in call.sorts else float, "C"), call.steps(leaf, rows))
    return array if array.ndim or (leaf in call.foreign and leaf not in rows) else array[()]


def arguments(call: Call, arrays: dict[Leaf, Any]) -> dict[Param, Any]:
    """The arguments, with these in place of their arrays."""
    given = call.given | arrays
    found: dict[Param, Any] = {param: given[param] for param in given if isinstance(param, int)}
    found |= {name: given[name] for name in call.keywords}
    for tree, (param, spec) in call.trees.items():
        found[param] = spec.unflatten([given[leaf] for leaf in tree.leaves])
    return found


def applied(fn: Callable[..., Any], given: dict[Param, Any]) -> Any:
    by_name = {param: value for param, value in given.items() if isinstance(param, str)}
    return fn(*[given[param] for param in given if param not in by_name], **by_name)
