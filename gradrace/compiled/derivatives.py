"""What needs a graph of a derivative: tangents and second derivatives. Any engine runs those as it runs any graph."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gradrace._rust import Program
from gradrace.compiled.arrays import unit
from gradrace.compiled.backend import Backend, Floats, Parts
from gradrace.compiled.kinks import settle
from gradrace.graph import Graph
from gradrace.graph.transforms import Transform, along, along_gradient, gradient, jvp, vjp

#: A dense result of fewer bytes is not worth a look at the machine's memory.
_SMALL = 2**26
#: A tangent that underflows is lost unseen, while one that overflows shows. So seeds are scaled up, by their item size:
#: as far as those of a tall Jacobian, and then less for what overflows.
_LIFTS = {8: (2.0**971, 2.0**768), 4: (2.0**104, 2.0**64)}
#: How many rows of a Hessian are mirrored at once.
_BAND = 256


class Derivatives:
    """A graph with its backend. Those of its derivatives are built when first called for, and threads may each do so.

    Arguments are as for a `Backend`.
    """

    def __init__(self, graph: Graph, build: Callable[[Graph], Backend]) -> None:
        self.graph, self.build, self.backend = graph, build, build(graph)
        self._derived: dict[Transform, Derivatives] = {}

    def of(self, transform: Transform) -> "Derivatives":
        if transform not in self._derived:
            self._derived[transform] = Derivatives(transform(self.graph), self.build)
        return self._derived[transform]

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
            found = np.where(np.isfinite(found), found, sweep(v * low) / low)
        if not np.isfinite(found).all():
            # Only the slopes that the engine takes itself get their limits at a pole, and its whole range. A value
            # that is NaN may be a limit across the line, and has no slope along it: that runs again, unlifted.
            has_value = ~np.isnan(self.backend.values(x, data))
            if (overflown := ~has_value & ~np.isfinite(found)).any():
                found = np.where(overflown, sweep(v), found)
            for tangent, direction in zip(np.atleast_2d(found), np.atleast_2d(v), strict=True):
                if (spoilt := has_value & ~np.isfinite(tangent)).any():
                    line = self.of(along).backend.jacobian(np.zeros(1, x.dtype), np.concatenate([x, data, direction]))
                    tangent[spoilt] = line[spoilt, 0]
        return found

    def hvp(self, x: Floats, data: Floats, v: Floats) -> Floats:
        return self._product(x, lambda of, at, *more: of.backend.gradient(at, data, *more), v)

    @property
    def hvp_program(self) -> Program | None:
        """What runs `hvp` at most points, if native code can call it. It gives the tangent too."""
        return direct if isinstance(direct := self.of(jvp).backend.direct, Program) else None

    def summed_hvp(self, x: Floats, terms: tuple[int, Parts, Floats], v: Floats) -> Floats:
        n, data, weights = terms
        return self._product(x, lambda of, at, *more: of.backend.total(at, n, (*data, *more), weights), v)

    def _product(self, x: Floats, first: Callable[..., tuple[Any, Floats]], v: Floats) -> Floats:
        """The engine's own backward pass, over the graph of the tangent. `first` gives some graph's gradient."""
        found = first(self.of(jvp), x, v)[1]
        if self.backend.is_native and (spoilt := ~np.isfinite(found)).any():
            # A tangent may be infinite where no adjoint is, as beside data that are.
            found[spoilt] = first(self.of(along_gradient), x, v)[1][spoilt]
            settle(found, x, partial(first, self), lambda near: first(self.of(jvp), near, v)[1], lambda k: [k])
        return found

    def hessians(self, x: Floats, data: Floats) -> Floats:
        """That of each output."""
        if (m := len(self.graph.outputs)) == 1:
            return self._hessian(x, data, None)
        return np.stack([self._hessian(x, data, unit(m, k, x.dtype)) for k in range(m)])

    def _hessian(self, x: Floats, data: Floats, weights: Floats | None) -> Floats:
        of, row = (self.of(gradient), data) if weights is None else (self.of(vjp), np.concatenate([data, weights]))
        found = of.backend.jacobian(x, row)
        if self.backend.is_native:
            first, inputs_of = partial(self.weighted, data, weights), partial(np.unravel_index, shape=found.shape)
            settle(found.reshape(-1), x, first, lambda near: of.backend.jacobian(near, row).ravel(), inputs_of)
        return mirrored(found)

    def weighted(self, data: Floats, weights: Floats | None, x: Floats) -> tuple[Any, Floats]:
        """The outputs, and the gradient of their weighted sum, or of the only one."""
        return self.backend.pullback(x, data, np.ones(1, x.dtype) if weights is None else weights)

    def summed_hessian(self, x: Floats, terms: tuple[int, Parts, Floats]) -> Floats:
        return mirrored(np.array([self.summed_hvp(x, terms, unit(len(x), k, x.dtype)) for k in range(len(x))]))


def mirrored(matrix: Floats) -> Floats:
    """With its lower triangle above too, since rounding lets the two differ."""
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
