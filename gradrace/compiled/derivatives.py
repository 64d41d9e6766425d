"""What needs a graph of a derivative: tangents and second derivatives. Any engine runs those as it runs any graph."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from gradrace._rust import Program
from gradrace.compiled.arrays import unit
from gradrace.compiled.backend import Backend, Floats, Native, Parts
from gradrace.compiled.kinks import settle
from gradrace.graph import Graph
from gradrace.graph.transforms import Transform, along, along_gradient, gradient, jvp, vjp

#: A dense result of fewer bytes is not worth a look at the machine's memory.
_SMALL = 2**26
#: A tangent that underflows is lost unseen, while one that overflows shows. So seeds are *lifted*: scaled by the first
#: factor for their item size, and by the second where that overflows. The first must equal the crate's `high_lift`.
_LIFTS = {8: (2.0**971, 2.0**768), 4: (2.0**104, 2.0**64)}
#: How many rows of a Hessian are mirrored at once.
_BAND = 256


class Derivatives:
    """A graph with its backend. A derivative's graph and backend are built on first use, perhaps by several threads.

    Arguments are as for a `Backend`.
    """

    def __init__(self, graph: Graph, build: Callable[[Graph], Backend]) -> None:
        self.graph, self.build, self.backend = graph, build, build(graph)
        self._derived: dict[Transform, Derivatives] = {}
        self._double: Derivatives | None = None

    def of(self, transform: Transform) -> "Derivatives":
        if transform not in self._derived:
            self._derived[transform] = Derivatives(transform(self.graph), self.build)
        return self._derived[transform]

    def in_float64(self) -> "Derivatives":
        """The same graph in float64, for second derivatives that are NaN in float32, which is too coarse for limits."""
        if self._double is None:
            with np.errstate(over="ignore"):
                graph = replace(self.graph, constants=self.graph.constants.astype(np.float32))
            self._double = Derivatives(graph, cast(Native, self.backend).in_float64)
        return self._double

    def tangents(self, x: Floats, data: Floats, v: Floats) -> Floats:
        """Jv, or a row of it for each row of `v`."""
        forward = self.of(jvp).backend

        def sweep(seeds: Floats) -> Floats:
            return forward.values(x, data, seeds) if v.ndim == 1 else forward.many_values(len(v), x, (data, seeds))

        if not self.backend.is_native:
            return sweep(v)
        high, low = _LIFTS[x.itemsize]
        with np.errstate(all="ignore"):
            found = sweep(v * high) / high
            if np.isfinite(found).all():
                return found
            mended(found, sweep(v * low) / low)
        if not np.isfinite(found).all():
            # Only the slopes that the engine takes itself get their limits at a pole, and its whole range. A value
            # that is NaN may be a limit across the line, and has no slope along it: that runs again, unlifted.
            has_value = ~np.isnan(self.backend.values(x, data))
            if (overflown := ~has_value & ~np.isfinite(found)).any():
                found = np.where(overflown, sweep(v), found)
            for tangent, direction in zip(np.atleast_2d(found), np.atleast_2d(v), strict=True):
                if (spoilt := has_value & ~np.isfinite(tangent)).any():
                    line, (zero, one) = cast(Native, self.of(along).backend), np.array([[0], [1]], x.dtype)
                    tangent[spoilt] = line.columns(1, zero, (x, data, direction), one)[0, spoilt]
        return found

    def hvp(self, x: Floats, data: Floats, v: Floats) -> Floats:
        return self._product(_gradient, x, data, v)

    @property
    def hvp_program(self) -> Program | None:
        """What runs `hvp` at most points, if native code can call it. It gives the tangent too."""
        return direct if isinstance(direct := self.of(jvp).backend.direct, Program) else None

    def summed_hvp(self, x: Floats, terms: tuple[int, Parts, Floats], v: Floats) -> Floats:
        return self._product(_total, x, terms, v)

    def _product(self, first: Callable[..., tuple[Any, Floats]], x: Floats, given: Any, v: Floats) -> Floats:
        """The engine's own backward pass, over the graph of the tangent. `first` gives some graph's gradient."""
        of_tangent = partial(first, self.of(jvp).backend, (given, v))
        found = of_tangent(x)[1]
        if not self.backend.is_native or np.isfinite(found).all():
            return found
        if x.dtype == np.float32:
            return mended(found, self.in_float64()._product(first, *widened((x, given, v))))
        # A tangent may be infinite where no adjoint is, as beside data that are.
        mended(found, first(self.of(along_gradient).backend, (given, v), x)[1])
        settle(found, x, partial(first, self.backend, (given,)), lambda near: of_tangent(near)[1], lambda k: [k])
        return found

    def hessians(self, x: Floats, data: Floats) -> Floats:
        """The Hessian of each output."""
        if (m := len(self.graph.outputs)) == 1:
            return self._hessian(x, data, None)
        return np.stack([self._hessian(x, data, unit(m, k, x.dtype)) for k in range(m)])

    def _hessian(self, x: Floats, data: Floats, weights: Floats | None) -> Floats:
        of, row = (self.of(gradient), data) if weights is None else (self.of(vjp), np.concatenate([data, weights]))
        found = of.backend.jacobian(x, row)
        if self.backend.is_native and not np.isfinite(found).all():
            if x.dtype == np.float32:
                return mirrored(mended(found, self.in_float64()._hessian(*widened((x, data, weights)))))
            first, inputs_of = partial(self.weighted, data, weights), partial(np.unravel_index, shape=found.shape)
            settle(found.reshape(-1), x, first, lambda near: of.backend.jacobian(near, row).ravel(), inputs_of)
        return mirrored(found)

    def weighted(self, data: Floats, weights: Floats | None, x: Floats) -> tuple[Any, Floats]:
        """The outputs, and the gradient of their weighted sum, or of the only one."""
        return self.backend.pullback(x, data, np.ones(1, x.dtype) if weights is None else weights)

    def summed_hessian(self, x: Floats, terms: tuple[int, Parts, Floats]) -> Floats:
        return mirrored(np.array([self.summed_hvp(x, terms, unit(len(x), k, x.dtype)) for k in range(len(x))]))


def _gradient(backend: Backend, data: Parts, x: Floats) -> tuple[float, Floats]:
    return backend.gradient(x, *data)


def _total(backend: Backend, given: tuple[Any, ...], x: Floats) -> tuple[float, Floats]:
    (n, data, weights), *more = given
    return backend.total(x, n, (*data, *more), weights)


def widened(given: Any) -> Any:
    """The same nested tuples, with each array converted to float64."""
    if isinstance(given, tuple):
        return tuple(map(widened, given))
    return given.astype(np.float64) if isinstance(given, np.ndarray) else given


def mended(found: Floats, again: Floats) -> Floats:
    """Overwrite each entry of `found` that is not finite with that of `again`, and return `found`."""
    with np.errstate(over="ignore"):
        np.copyto(found, again, where=~np.isfinite(found))
    return found


def mirrored(matrix: Floats) -> Floats:
    """Copy the lower triangle over the upper one, in place, since rounding lets the two differ."""
    numbers, plain = np.arange(len(matrix)), np.asarray(matrix)
    for rows in (slice(start, start + _BAND) for start in range(0, len(matrix), _BAND)):
        np.copyto(plain[rows], plain[:, rows].T, where=numbers > numbers[rows, None])
    return matrix


def check_room(method: str, shape: tuple[int, ...], dtype: np.dtype[Any], instead: str) -> None:
    """Refuse a dense result that the machine could not hold, with as much again to compute it."""
    size = math.prod(shape) * dtype.itemsize
    if size > _SMALL:
        from gradrace.runs.machine import memory_bytes  # which takes long to import

        if 2 * size > (memory := memory_bytes()):
            raise ValueError(
                f"the result of f.{method} would have shape {shape} and take {size / 1e9:,.1f} GB, which is over half "
                f"of the {memory / 1e9:,.1f} GB of memory here: use {instead}"
            )
