"""`has_aux=`: what a function returns beside its value. It has a graph of its own, so it cannot reach the gradient."""

import math
from copy import deepcopy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gradrace.compiled import Compiled
from gradrace.compiled.arrays import numbers
from gradrace.compiled.backend import Floats
from gradrace.function import trees
from gradrace.function.names import element
from gradrace.graph import Graph
from gradrace.tracing.array import SCALARS, array, cast, contents
from gradrace.tracing.notes import notes
from gradrace.tracing.var import Var


def pair(returned: Any) -> tuple[Any, Any]:
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        many = isinstance(returned, tuple | list | dict)
        found = f"a {type(returned).__name__} of {len(returned)}" if many else "one value or array"
        raise TypeError(f"with has_aux=True the function must return a pair (value, aux), and it returns {found}")
    value, aux = returned
    if trees.is_never_an_array(value):
        raise TypeError(f"with has_aux=True the value comes first in (value, aux), and not a {type(value).__name__}")
    return value, aux


class _Leaf(NamedTuple):
    name: str
    #: None for text and its like.
    shape: tuple[int, ...] | None
    #: "b", "i" or "f" for a traced boolean, integer or float. It is empty for a constant, which is kept in `plain`.
    sort: str = ""
    plain: Any = None

    @property
    def size(self) -> int:
        return 0 if self.shape is None else math.prod(self.shape)


class Aux:
    """The aux of one trace. Tracing calls `joined` on what the function returns, and then `split` on the graph."""

    #: Its outputs are the value's, and then every number of aux. The comparison runs it.
    whole: Graph
    #: Its outputs are the traced numbers of aux, if there are any.
    graph: Graph | None = None
    compiled: Compiled | None = None

    def joined(self, value: Any, aux: Any) -> Any:
        """All that the function returns, as one array."""
        if not (value := np.asarray(value, object)).size:
            return value
        leaves, self._spec = trees.flatten_all(aux)
        if any(isinstance(key, Var) for path in self._spec.paths() for key in path):
            raise TypeError("a traced value cannot be a key in aux")
        self._shape, self.n_values = value.shape, value.size
        self._leaves = [_leaf(f"aux{code}", leaf) for code, leaf in zip(trees.codes(self._spec), leaves, strict=True)]
        held = [
            np.asarray(given, object) if leaf.sort else numbers(given).astype(float).astype(object)
            for given, leaf in zip(leaves, self._leaves, strict=True)
            if leaf.size
        ]
        return np.concatenate([value, *held], axis=None)

    def split(self, whole: Graph) -> Graph:
        """The graph of the value."""
        self.whole = whole
        traced = np.repeat([bool(leaf.sort) for leaf in self._leaves], [leaf.size for leaf in self._leaves])
        if outputs := tuple(k for k, kept in zip(whole.outputs[self.n_values :], traced, strict=True) if kept):
            self.graph = replace(whole, outputs=outputs, output_shape=(len(outputs),))
        return replace(whole, outputs=whole.outputs[: self.n_values], output_shape=self._shape)

    def values(self, point: Floats, data: Any) -> Floats:
        """Its traced numbers at a point, or a row of them for each of many."""
        many = [len(part) for part in (point, *getattr(data, "parts", [data])) if part.ndim == 2][:1]
        if self.graph is None or self.compiled is None:
            return np.empty((*many, 0), point.dtype)
        return (self.compiled.batch_value if many else self.compiled.value)(point, data)

    def tree(self, values: Floats) -> Any:
        """What the function gives, with a first axis on each array and number if the values have rows."""
        rows, start, leaves = values.shape[:-1], 0, []
        for leaf in self._leaves:
            if leaf.shape is None:
                leaves.append(leaf.plain)
            elif not leaf.sort:
                leaves.append(np.repeat(numbers(leaf.plain)[None], rows[0], axis=0) if rows else deepcopy(leaf.plain))
            else:
                part = _as_its_sort(leaf, values[..., start : start + leaf.size].reshape(rows + leaf.shape))
                leaves.append(part if part.ndim else part.item())
                start += leaf.size
        return self._spec.unflatten(leaves)

    def untraced(self, aux: Any) -> list[Any] | str:
        """The arrays of what the function gives untraced, or in words how that differs but for its numbers."""
        leaves, spec = trees.flatten_all(aux)
        if spec != self._spec:
            return "aux has one structure traced, and another untraced"
        for given, leaf in zip(leaves, self._leaves, strict=True):
            if leaf.shape is None or isinstance(given, trees.NON_NUMBERS):
                if type(given) is not type(leaf.plain) or given != leaf.plain:
                    traced = "a number" if leaf.sort else repr(leaf.plain)
                    return f"{leaf.name} is {traced} traced, and {given!r} untraced"
            elif np.shape(given) != leaf.shape:
                return f"{leaf.name} has shape {leaf.shape} traced, and {np.shape(given)} untraced"
        return [given for given, leaf in zip(leaves, self._leaves, strict=True) if leaf.size]

    def name(self, output: int) -> str:
        """The name of the entry of aux that is this output of the `whole` graph."""
        position = output - self.n_values
        for leaf in self._leaves:
            if position < leaf.size:
                break
            position -= leaf.size
        return element(leaf.name, leaf.shape or (), position)


def _leaf(name: str, given: Any) -> _Leaf:
    if isinstance(given, trees.NON_NUMBERS):
        return _Leaf(name, None, plain=given)
    try:
        held = np.asarray(given)
        if held.dtype == object and all(isinstance(item, SCALARS) for item in held.flat):
            notes().sorts_matter = True  # data that come back have the sort that they came with
            return _Leaf(name, held.shape, contents(held).sorts[-1:] or "f")
        return _Leaf(name, numbers(given).shape, plain=deepcopy(given))
    except (TypeError, ValueError):
        raise TypeError(
            f"{name} cannot be returned, as it is of type {type(given).__name__}: aux may hold real numbers, arrays of "
            "them, text and None, in dicts, tuples, lists and dataclasses"
        ) from None


def _as_its_sort(leaf: _Leaf, values: Floats) -> Any:
    if values.dtype == object:
        return array(cast(leaf.sort, values))
    if leaf.sort == "i" and not (np.abs(values) < 2 / np.finfo(values.dtype).eps).all():
        raise ValueError(f"{leaf.name} is an integer that {values.dtype} does not hold exactly")
    return values if leaf.sort == "f" else values.astype(bool if leaf.sort == "b" else int)
