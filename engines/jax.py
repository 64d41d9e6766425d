"""JAX without `jit`, which traces the graph anew on every call and runs its ops one by one.

A point is `value_and_grad`, and a batch is `vmap` of that. numpy splits the inputs and joins the gradient, since jax
would pay a dispatch for each. XLA builds a kernel for each kind of op and shape when it first meets one; those belong
to no graph, and stay for the life of the process. 64-bit mode and the choice of the CPU last only for a call.
Dispatch is synchronous, unless the program has already used jax. XLA sizes its thread pool once, by PJRT_NPROC or the
cores that the process may use, so `threads` has no effect of its own.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import gradrace as gr
from gradrace.compiled.backend import Floats
from gradrace.engines import _jax
from gradrace.engines._chunks import chunk

VERSION = jax.__version__
EXTRA_OPS = tuple(_jax.EXTRA_RULES)


class Eager:
    def __init__(self, graph: gr.Graph, dtype: str) -> None:
        self.value_and_grad = _jax.value_and_grad(graph, dtype)
        self.x64 = dtype == "float64"
        self.chunk, self.settings = chunk(graph, dtype), _jax.settings(jit=False)

    def run(self, function: Callable[..., Any], x: Floats) -> tuple[Floats, Floats]:
        with jax.enable_x64(self.x64), jax.default_device(_jax.cpu()), _jax.uncached():
            value, grad = function(list(np.ascontiguousarray(x.T)))
        return np.asarray(value), np.array(grad, x.dtype).T.reshape(x.shape)

    def __call__(self, x: Floats) -> tuple[Floats, Floats]:
        return self.run(self.value_and_grad, x)

    def batch(self, X: Floats) -> tuple[Floats, Floats]:
        return self.run(jax.vmap(self.value_and_grad, axis_size=len(X)), X)


def setup() -> None:
    """Start the backend and its compiler."""
    Eager(gr.trace(lambda x: x[0] * x[1], 2), "float64")(np.ones(2))


def compile(graph: gr.Graph, *, dtype: str, threads: int) -> Eager:
    return Eager(graph, dtype)
