"""Whether a graph gives the value that its function gives untraced, as far as rounding lets anyone tell."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from gradrace._rust import Rerun
from gradrace.backend import Floats
from gradrace.compiled import floats, numbers
from gradrace.function.arguments import Call, Rows
from gradrace.graph import Graph
from gradrace.tracing.notes import Notes

#: The graph runs up to this many times with each result moved by up to `_JITTER` roundings. How far its value then
#: strays, times `_SAFETY`, is what rounding can explain. That is everything for a chaotic map.
_RUNS, _JITTER, _SAFETY = 32, 16, 4


class Comparison:
    """A graph and its function at one point of a call. `row` says which, if the call has many."""

    def __init__(self, graph: Graph, notes: Notes, call: Call, rows: Rows, row: int) -> None:
        self._call, self._rerun = call, Rerun(graph)
        self._arrays = {place: call.untraced(place, rows, row) for place in call.arrays}
        narrow = [numbers(self._arrays[place]).dtype for place in call.foreign]
        self._epsilon = max([notes.epsilon, *(float(np.finfo(dtype).eps) for dtype in narrow if dtype.kind == "f")])
        x, *data = (floats(array, np.dtype(float)).ravel() for array in self._arrays.values())
        self._point = np.concatenate([x, *data])
        self.traced: Floats = self._rerun(self._point)
        self.untraced: Floats | None = None
        #: Whether the point is near the call's, and not that itself.
        self.moved = False
        if not (notes.hashed or call.foreign.get(0)) and _hides_much(x) and np.isfinite(self.traced).all():
            self._move(x)

    def _move(self, x: Floats) -> None:
        shares = 1 + np.arange(1, x.size + 1) * 0.6180339887498949 % 1
        point = np.concatenate([np.where(x == 0, shares / 16, x * (1 - shares / 32)), self._point[x.size :]])
        if np.isfinite(traced := self._rerun(point)).all():
            old, new = self._arrays[0], point[: x.size]
            self._arrays[0] = new.reshape(old.shape).copy() if isinstance(old, np.ndarray) else type(old)(new[0])
            self._point, self.traced, self.moved = point, traced, True

    def run(self, fn: Callable[..., Any]) -> None:
        """`untraced` stays None for a function that only runs traced."""
        try:
            with np.errstate(all="ignore"):
                result = np.asarray(self._call.apply(fn, self._arrays))
                if result.dtype.kind == "f":
                    self._epsilon = max(self._epsilon, float(np.finfo(result.dtype).eps))
                self.untraced = floats(result, np.dtype(float)).ravel()
        except Exception:
            return

    @property
    def identical(self) -> bool:
        return self.untraced is not None and np.array_equal(self.traced, self.untraced)

    def difference(self) -> str | None:
        """In words, if there is one."""
        traced, untraced = self.traced, self.untraced
        if untraced is None:
            return None
        if untraced.size != traced.size:
            return f"{traced.size:,} values traced, and {untraced.size:,} untraced"
        single = self._epsilon > sys.float_info.epsilon
        limits = np.finfo(np.float32 if single else float)
        with np.errstate(all="ignore"):
            gap, slack = np.abs(traced - untraced), 64 * self._epsilon * np.abs(traced) + limits.tiny
            settled = (gap <= np.nan_to_num(slack, posinf=0)) | ~(np.isfinite(traced) | np.isfinite(untraced))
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
        entry = f"entry {k} of its result is" if traced.size > 1 else "its value is"
        return f"{entry} {traced[k]:.15g} traced, and {untraced[k]:.15g} untraced"


def _hides_much(x: Floats) -> bool:
    """At the usual starts, all zeros or all ones, many different functions have one value."""
    alike = x.size > 1 and (x == x[0]).all()
    return bool(alike or 2 * np.count_nonzero((x == 0) | (x == 1)) > x.size)
