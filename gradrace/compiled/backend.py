"""What stands between a compiled function and an engine."""

import sys
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gradrace._rust import Objective, Program
from gradrace.graph import Graph

Floats = NDArray[np.floating[Any]]
#: Columns of the data, from left to right.
Parts = tuple[Floats, ...]


class Backend(Protocol):
    """The arithmetic of `Compiled`, which has checked the arguments.

    An engine with `compile_backend(graph, *, dtype, threads)` gets the graph as it is, and returns one of these. The
    kernel of any other is wrapped in `lowering.Lowered`.

    The arguments are contiguous arrays of the dtype, and must not be changed. Where there is an `n`, each has either
    that many rows or only the last axis, which then serves all. Outputs are flat, and results are new arrays.
    """

    native_batch: bool
    chunk: int | None
    #: Whether it is `rust-tuned`, whose objectives run no Python, and whose slopes take their limits at a pole.
    is_native: bool

    @property
    def direct(self) -> Callable[..., tuple[float, Floats]] | None:
        """The engine's own callable for `gradient`, if it is `pure`. It takes data only if the graph has any."""

    @property
    def settings(self) -> str | None:
        """What the engine says that it has chosen for this graph so far."""

    def values_program(self) -> Program | None:
        """What computes `values`, if native code can call it."""

    def gradient(self, x: Floats, /, *data: Floats) -> tuple[float, Floats]: ...
    def gradients(self, n: int, x: Floats, data: Parts, /) -> tuple[Floats, Floats]: ...
    def many_values(self, n: int, x: Floats, data: Parts, /) -> Floats: ...
    def total(self, x: Floats, n: int, data: Parts, weights: Floats, /) -> tuple[float, Floats]: ...
    def values(self, x: Floats, /, *data: Floats) -> Floats: ...
    def pullback(self, x: Floats, data: Floats, seeds: Floats, /) -> tuple[Floats, Floats]: ...
    def pullbacks(self, n: int, x: Floats, data: Parts, seeds: Floats, /) -> Floats: ...
    def jacobian(self, x: Floats, data: Floats, /) -> Floats: ...
    def jacobians(self, n: int, x: Floats, data: Parts, /) -> Floats: ...

    def objective(self, data: Parts, many: bool, /) -> Objective:
        """The scalar output as a function of the inputs alone, for one start or for `many`. The data have no rows."""

    def summed(self, n: int, data: Parts, weights: Floats, /) -> Objective:
        """The value of `total` as a function of the inputs alone."""

    def residuals(self, n: int | None, data: Parts, /) -> Objective:
        """All the outputs as a function of the inputs alone. If the data have rows, it has those of each in turn."""


class Native(Backend, Protocol):
    """What more a backend offers if it `is_native`."""

    def columns(self, n: int, x: Floats, data: Parts, seeds: Floats, /) -> Floats:
        """For each seed with a single 1, that column of the Jacobian, by forward mode."""

    def in_float64(self, graph: Graph, /) -> Backend:
        """A backend for another graph, in float64 and otherwise with the same settings."""


class Kernel:
    """Wraps what an engine's `compile` returned. It checks the results, and loops if the engine has no `batch`."""

    def __init__(self, kernel: Any, n_inputs: int, dtype: str) -> None:
        if not callable(kernel):
            raise TypeError(f"the engine's compile must return a callable, not {type(kernel).__name__}")
        self._kernel, self.n_inputs, self._dtype = kernel, n_inputs, np.dtype(dtype)
        self.native_batch: bool = hasattr(kernel, "batch")
        self.chunk: int | None = getattr(kernel, "chunk", None)
        self._batch: Any = getattr(kernel, "batch", None)
        self.direct = kernel if getattr(kernel, "pure", False) is True else None

    @property
    def settings(self) -> str | None:
        """Read anew each time, as a lazy compiler chooses in its first call."""
        told = getattr(self._kernel, "settings", None)
        return told if isinstance(told, str) else None

    def wrap(self, decorator: Callable[[Any], Any]) -> None:
        """Have every call of the engine's code go through the decorator."""
        self._kernel, self._batch = decorator(self._kernel), decorator(self._batch)
        self.direct = None if self.direct is None else self._kernel

    def __call__(self, x: Floats) -> tuple[float, Floats]:
        value, grad = self._kernel(x.copy())
        grad = np.array(grad, self._dtype)
        if grad.shape != x.shape:
            raise ValueError(f"the engine returned a gradient of shape {grad.shape}, not {x.shape}")
        return float(value), grad

    def batch(self, points: Floats) -> tuple[Floats, Floats]:
        n, chunk = len(points), self.chunk or len(points)
        if self.native_batch and 0 < n <= chunk:
            return self._run_chunk(points)
        values, grads = np.empty(n, self._dtype), np.empty(points.shape, self._dtype)
        if self.native_batch and n:
            for i in range(0, n, chunk):
                values[i : i + chunk], grads[i : i + chunk] = self._run_chunk(points[i : i + chunk])
        else:
            for i in range(n):
                values[i], grads[i] = self(points[i])
        return values, grads

    def _run_chunk(self, points: Floats) -> tuple[Floats, Floats]:
        values, grads = self._batch(points if points.flags.writeable else points.copy())
        values, grads = np.array(values, self._dtype), np.asarray(grads, self._dtype)
        if (values.shape, grads.shape) != (points.shape[:1], points.shape):
            raise ValueError(f"the engine's batch returned shapes {values.shape} and {grads.shape} for {points.shape}")
        # The gradients can be large, so they are copied only if the engine could still write to them.
        unshared = np.empty(0)
        if not grads.flags.owndata or sys.getrefcount(grads) > sys.getrefcount(unshared):
            grads = grads.copy()
        return values, grads
