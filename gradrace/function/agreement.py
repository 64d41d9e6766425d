"""Whether a graph gives the value that its function gives untraced, as far as rounding lets anyone tell."""

import sys
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from typing import Any

import numpy as np

from gradrace.compiled.arrays import floats, numbers
from gradrace.compiled.backend import Floats
from gradrace.function import sparse_data
from gradrace.function.applying import applied, arguments, untraced
from gradrace.function.arguments import Call, Leaf, Rows
from gradrace.function.auxiliary import Aux, pair
from gradrace.function.interpreted import rerun
from gradrace.function.sharing import twins
from gradrace.function.strides import laid_out, steps_of
from gradrace.graph import Graph
from gradrace.tracing.notes import Notes

#: The graph runs up to this many times with each result moved by up to `_JITTER` roundings. How far its value then
#: strays, times `_SAFETY`, is what rounding can explain. That is everything for a chaotic map.
_RUNS, _JITTER, _SAFETY = 32, 16, 4


class Comparison:
    """A graph and its function at one point of a call. `row` says which, if the call has many.

    With `may_move`, a point such as all zeros, at which different functions agree, is first moved a little.
    """

    def __init__(
        self, graph: Graph, notes: Notes, aux: Aux | None, call: Call, rows: Rows, row: int, may_move: bool = True
    ) -> None:
        self._n_values, graph = len(graph.outputs), aux.whole if aux else graph
        self._graph, self._aux, self._call, self._rerun = graph, aux, call, rerun(graph)
        self._arrays = {leaf: untraced(call, leaf, rows, row) for leaf in call.arrays}
        dtypes = [numbers(_stored(array)).dtype for array in self._arrays.values()]
        self._epsilon = max([notes.epsilon, *(float(np.finfo(dtype).eps) for dtype in dtypes if dtype.kind == "f")])
        self._point = _flat(self._arrays)
        self.traced: Floats = self._rerun(self._point)
        self.untraced: Floats | None = None
        #: How the untraced aux differs in structure, shape or text, if it does.
        self._unlike: str | None = None
        #: The original values of the arguments that were moved.
        self.moved: dict[Leaf, Any] = {}
        if may_move and not notes.hashed and np.isfinite(self.value).all():
            self._move([p for p, dtype in zip(self._arrays, dtypes, strict=True) if dtype.kind == "f"])
        unmoved = {leaf: call.given[leaf] for leaf in call.arrays if leaf not in self.moved and leaf not in rows}
        for leaf, earlier in twins(unmoved).items():
            if self._arrays[leaf].dtype == self._arrays[earlier].dtype:  # an input is a float, whatever it was
                self._arrays[leaf] = self._arrays[earlier]
        self._lists = [leaf for leaf in call.arrays if call.is_a_list(leaf) and leaf not in rows]
        self.has_lists = bool(self._lists)

    @property
    def value(self) -> Floats:
        """The graph's value, without aux."""
        return self.traced[: self._n_values]

    def _move(self, leaves: list[Leaf]) -> None:
        arrays, inputs = dict(self._arrays), set(self._call.inputs)
        x_hides = _hides_much(self._point[: self._graph.n_inputs], is_data=False)
        moved, start = {}, 0
        for leaf in leaves:
            given = arrays[leaf]
            if not self._call.foreign.get(leaf) and leaf not in self._call.patterns and np.size(given):
                is_input = leaf in inputs
                if (is_input and x_hides) or _hides_much(given, is_data=not is_input):
                    moved[leaf], arrays[leaf] = given, _moved(given, start)
                    start += np.size(given)
        if moved and np.isfinite((traced := self._rerun(point := _flat(arrays)))[: self._n_values]).all():
            self.moved, self._arrays, self._point, self.traced = moved, arrays, point, traced

    def _results(self, returned: Any) -> list[Any]:
        if not self._aux:
            return [returned]
        value, aux = pair(returned)
        if isinstance(found := self._aux.untraced(aux), str):
            self._unlike, found = found, []
        return [value, *found]

    def run(self, fn: Callable[..., Any]) -> None:
        """Set `untraced`, unless the function only runs traced. If it fails on lists of numbers, it gets arrays."""
        lists = {leaf: _listed(self._arrays[leaf].copy(), self._call.given[leaf]) for leaf in self._lists}
        for arrays in [self._arrays | lists, deepcopy(self._arrays)] if lists else [self._arrays]:
            with suppress(Exception), np.errstate(all="ignore"):
                results = [*map(np.asarray, self._results(applied(fn, arguments(self._call, arrays))))]
                epsilons = [float(np.finfo(result.dtype).eps) for result in results if result.dtype.kind == "f"]
                self._epsilon = max([self._epsilon, *epsilons])
                self.untraced = _flat(dict(enumerate(results)))
                break
        for param, true in self.moved.items():  # the function may have kept its argument, as in `self.w = w`
            if isinstance(array := arrays[param], np.ndarray) and array.flags.writeable:
                array.flat[:] = true.flat

    def is_rearranged(self, other: Graph) -> bool:
        """Whether another trace differs at most in the order of its terms and the signs of its zeros."""
        if other == self._graph:
            return True
        constants = [np.unique(graph.constants + 0.0).tobytes() for graph in (self._graph, other)]
        if constants[0] != constants[1] or len(other) != len(self._graph) or not np.isfinite(self.traced).all():
            return False
        return self._difference(rerun(other)(self._point)) is None

    @property
    def identical(self) -> bool:
        return self.untraced is not None and np.array_equal(self.traced, self.untraced)

    def difference(self) -> str | None:
        """How the two results differ, in words, or None if they agree."""
        return self._unlike or (None if self.untraced is None else self._difference(self.untraced))

    def _difference(self, untraced: Floats) -> str | None:
        traced = self.traced
        if untraced.size != traced.size:
            return f"{traced.size:,} values traced, and {untraced.size:,} untraced"
        single = self._epsilon > sys.float_info.epsilon
        limits = np.finfo(np.float32 if single else float)
        with np.errstate(all="ignore"):
            gap, slack = np.abs(traced - untraced), 64 * self._epsilon * np.abs(traced) + limits.tiny
            settled = np.where(np.isfinite(traced), gap <= slack, ~np.isfinite(untraced))
            settled |= single & ~np.isfinite(untraced)  # it has a smaller range than the graph
            for seed in range(_RUNS):
                if settled.all():
                    return None
                strayed = self._rerun(self._point, _JITTER * self._epsilon, seed)
                settled |= np.isfinite(strayed) != np.isfinite(traced)
                settled |= gap <= _SAFETY * np.abs(strayed - traced)
        if settled.all():
            return None
        k = int(settled.argmin())
        entry = f"entry {k} of its result is" if self._n_values > 1 else "its value is"
        if self._aux and k >= self._n_values:
            entry = f"{self._aux.name(k)} is"
        return f"{entry} {traced[k]:.15g} traced, and {untraced[k]:.15g} untraced"


def _listed(values: Any, like: Any) -> Any:
    """The values, nested as `like` is. They stay numpy's numbers, which give NaN where Python's raise."""
    return type(like)(map(_listed, values, like)) if type(like) in (list, tuple) else values


def _stored(array: Any) -> Any:
    return sparse_data.split(array)[0] if sparse_data.is_sparse(array) else array


def _flat(arrays: dict[Leaf, Any]) -> Floats:
    parts = (floats(_stored(array), np.dtype(float)).ravel() for array in arrays.values())
    return np.concatenate([np.empty(0), *parts])


def _hides_much(given: Any, *, is_data: bool) -> bool:
    """Many different functions have one value at the usual starts, which have zeros or ones, or with a weight of 0."""
    x = np.ravel(given)
    if is_data or not x.size:
        return x.size > 0 and not x.any()
    return bool((x.size > 1 and (x == x[0]).all()) or (x == 0).any() or (x == 1).any())


def _moved(given: Any, start: int) -> Any:
    """A copy that is a little nearer to 0, or just above it if 0, as most domains allow. No two elements move alike."""
    x = np.ravel(given)
    shares = 1 + (start + np.arange(1, x.size + 1)) * 0.6180339887498949 % 1
    moved = np.where(x == 0, shares / 16, x * (1 - shares / 32)).astype(x.dtype)
    if isinstance(given, np.ndarray):
        return laid_out(moved.reshape(given.shape), steps_of(given))
    return type(given)(moved[0])
