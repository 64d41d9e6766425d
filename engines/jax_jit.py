"""JAX under `jit`, where XLA compiles a graph's value and gradient into one program for the CPU.

A batch is `jit` of `vmap`. Each shape of input is compiled on its first call, so neither mode pays for the
other, and a new batch length costs a new compile. It is compiled ahead of time, with `lower` and `compile`,
so that the persistent cache need be off only then, and so that `jax_disable_jit` cannot make it eager. XLA's
options are its defaults, which leave fast-math off, but for the one in `_jax.options`. 64-bit mode lasts only for
a call. Dispatch is synchronous, unless the program has already used jax. XLA sizes its thread pool once, by PJRT_NPROC
or the cores that the process may use, so `threads` has no effect of its own.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import gradrace as gr
from gradrace.compiled.backend import Floats
from gradrace.engines import _jax
from gradrace.engines._chunks import chunk

VERSION = jax.__version__
EXTRA_OPS = tuple(_jax.EXTRA_RULES)


class Jitted:
    """The kernel of a jax function from one point to its value and gradient."""

    def __init__(self, at_point: Callable[[Array], tuple[Array, Array]], dtype: str, chunk: int) -> None:
        self.at_point, self.x64, self.chunk = at_point, dtype == "float64", chunk
        self.programs: dict[tuple[int, ...], Any] = {}
        self.settings = _jax.settings(jit=True)

    def compiled(self, example: Floats) -> Any:
        function = self.at_point if example.ndim == 1 else jax.vmap(self.at_point)
        on_cpu = jax.sharding.make_single_device_sharding(_jax.cpu())
        lowered = jax.jit(function, in_shardings=on_cpu, out_shardings=on_cpu).lower(example)
        with _jax.uncached():
            return lowered.compile(_jax.options())

    def __call__(self, x: Floats) -> tuple[Floats, Floats]:
        with jax.enable_x64(self.x64):
            if x.shape not in self.programs:
                self.programs[x.shape] = self.compiled(x)
            value, grad = self.programs[x.shape](x)
        return np.asarray(value), np.asarray(grad)

    batch = __call__


def setup() -> None:
    """Start the backend and its compiler."""
    compile(gr.trace(lambda x: x[0] * x[1], 2), dtype="float64", threads=1)(np.ones(2))


def compile(graph: gr.Graph, *, dtype: str, threads: int) -> Jitted:
    value_and_grad = _jax.value_and_grad(graph, dtype)

    def at_point(x: Array) -> tuple[Array, Array]:
        value, grad = value_and_grad(jnp.unstack(x))
        return value, jnp.array(grad, x.dtype)

    return Jitted(at_point, dtype, chunk(graph, dtype))
