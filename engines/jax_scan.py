"""A tape interpreter written in JAX, which XLA compiles once for all graphs of about the same size.

The tape is data to it, and each graph pays for being lowered to steps of three operands. The interpreter is compiled
once for each dtype, mode and padded size, and kept for the life of the process. `setup` cannot know those, so the first
graph that needs an interpreter is charged for it: a cell of one graph pays in full, and a stream of graphs pays once.

The choices:

- The forward loop picks each step's op with `lax.switch`, and saves the slopes that jax derives for it. The
  backward loop is written out, as `grad` of the forward loop would make a whole tape of adjoints at each step.
- The loops are `fori_loop` with the bounds as data, where `lax.scan` would run the padding too.
- XLA is told to compile each loop as one kernel. By default it does so only for the smallest loops.
- The buffers are donated and come back for the next call, as fresh ones would have to be paged in each time.
- Each op adds to the time to compile, so an interpreter has only those of `EXTRA_OPS` that its graph uses.
- A value is a row of points, one long in loop mode. A batch goes through in blocks.

As in `jax-jit`, fast-math is off, the persistent cache is not used, and `threads` has no effect of its own.
"""

from collections.abc import Callable
from functools import cache, partial
from threading import Lock
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.scheduling_groups import xla_metadata_call

import gradrace as gr
from gradrace.compiled.backend import Floats
from gradrace.engines import _jax, _steps
from gradrace.graph.ops import ARITY, OPCODE

VERSION = jax.__version__
EXTRA_OPS = tuple(op for op in _jax.EXTRA_RULES if ARITY[op])

#: Points in a block of a batch.
BLOCK = 16

#: The mark that XLA itself puts on a small loop. Its threshold can be set only for the whole process.
_one_kernel = xla_metadata_call(xla_cpu_small_call="true", inlineable="false")


def _of_three(op: str) -> Callable[..., Array]:
    return lambda *operands: _jax.RULES[op](*operands[: ARITY[op]])


@jax.custom_jvp
def _less_shift(a: Array, shift: Array) -> Array:
    """The largest term is 0 below the shift, even if it is infinite."""
    return jnp.where(a == shift, 0, a - shift)


_less_shift.defjvps(lambda slope, *_: slope, None)

#: The ops of fixed arity, then those into which `_steps` breaks the others. `shift` is a maximum without a gradient.
_RULES: dict[str, Callable[..., Array]] = {
    **{op: _of_three(op) for op in _jax.RULES if ARITY[op]},
    "add3": lambda a, b, c: a + b + c,
    "multiply_add": lambda a, b, c: a * b + c,
    "shift": lambda a, b, c: lax.stop_gradient(jnp.maximum(jnp.maximum(a, b), c)),
    "exp_of_difference": lambda a, b, c: jnp.exp(a - b),
    "exp_below_top": lambda a, b, c: jnp.exp(_less_shift(a, b)),
    "log_plus": lambda a, b, c: jnp.log(a) + b,
}


def _value_and_slopes(rule: Callable[..., Array], *operands: Array) -> list[Array]:
    value, pullback = jax.vjp(rule, *operands)
    return [value, *pullback(jnp.ones_like(value))]


def _loop(start: Array, stop: Array, body: Callable[[Array, Any], Any], state: Any) -> Any:
    return _one_kernel(lambda state: lax.fori_loop(start, stop, body, state))(state)


def _interpret(kinds: tuple[str, ...], tape: list[Array], adjoints: Array, data: list[Array], x: Array) -> Any:
    """The two buffers, then the values and gradients for the rows of `x`. `tape` is the values and three slopes."""
    steps, targets, (first, end, output) = data
    branches = [partial(_value_and_slopes, _RULES[kind]) for kind in kinds]
    row = partial(lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)
    put = partial(lax.dynamic_update_index_in_dim, axis=0, allow_negative_indices=False)

    def forward(i: Array, tape: list[Array]) -> list[Array]:
        op, *operands = row(steps, i)
        results = lax.switch(op, branches, *[row(tape[0], k) for k in operands])
        return [put(part, result, i) for part, result in zip(tape, results, strict=True)]

    def backward(countdown: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        # The step's own adjoint comes from the step before. If it were read here, XLA would copy all the adjoints.
        i, (adjoints, g) = end - 1 - countdown, state
        for k, slopes in zip(row(targets, i), tape[1:], strict=True):
            adjoints = put(adjoints, row(adjoints, k) + jnp.where(g == 0, 0, g * row(slopes, i)), k)
        return adjoints, row(adjoints, i - 1)

    n, n_inputs = x.shape
    tape = _loop(first, end, forward, [lax.dynamic_update_slice(tape[0], x.T, (0, 0)), *tape[1:]])
    adjoints = put(jnp.zeros_like(adjoints), jnp.ones(n, x.dtype), output)
    adjoints, _ = _loop(jnp.zeros_like(end), end - first, backward, (adjoints, row(adjoints, end - 1)))
    return tape, adjoints, row(tape[0], output), adjoints[:n_inputs].T


@cache
def _interpreter(kinds: tuple[str, ...], length: int, n_inputs: int, n: int, dtype: str) -> Any:
    buffer, x = (jax.ShapeDtypeStruct(shape, dtype) for shape in [(length, n), (n, n_inputs)])
    data = [jax.ShapeDtypeStruct(shape, "int32") for shape in [(length, 4), (length, 3), (3,)]]
    on_cpu = jax.sharding.make_single_device_sharding(_jax.cpu())
    settings = {"in_shardings": on_cpu, "out_shardings": on_cpu, "donate_argnums": (0, 1), "keep_unused": True}
    lowered = jax.jit(partial(_interpret, kinds), **settings).lower([buffer] * 4, buffer, data, x)
    with _jax.uncached():
        return lowered.compile(_jax.options())


class Interpreted:
    def __init__(self, graph: gr.Graph, dtype: str) -> None:
        self.n_inputs, self.dtype, self.settings = graph.n_inputs, dtype, _jax.settings(jit=True)
        self.kinds = tuple(kind for kind in _RULES if kind not in EXTRA_OPS or OPCODE[kind] in graph.opcodes)
        self.program = program = _steps.lower(graph, self.kinds)
        bounds = np.array([program.first, program.end, program.output], np.int32)
        self.data = jax.device_put([program.steps, program.targets, bounds], _jax.cpu())
        self.buffers: dict[int, list[Any]] = {}  # by the points in a block
        self.lock = Lock()  # a call takes the buffers

    def new_buffers(self, n: int) -> list[Any]:
        length = len(self.program.steps)
        *tape, adjoints = np.zeros((5, length, n), self.dtype)
        with np.errstate(over="ignore"):
            tape[0][: self.program.first] = self.program.leaves[:, None]
        return jax.device_put([tape, adjoints], _jax.cpu(), may_alias=False)

    def run(self, X: Floats, n: int) -> tuple[Floats, Floats]:
        """Up to `n` points, on the interpreter for `n`."""
        padded = np.ones((n, self.program.n_inputs), self.dtype)
        padded[: len(X), : self.n_inputs] = X
        with self.lock, jax.enable_x64(self.dtype == "float64"):
            interpreter = _interpreter(self.kinds, len(self.program.steps), self.program.n_inputs, n, self.dtype)
            buffers = self.buffers.pop(n, None) or self.new_buffers(n)
            *self.buffers[n], values, grads = interpreter(*buffers, self.data, padded)
        return np.asarray(values)[: len(X)], np.asarray(grads)[: len(X), : self.n_inputs]

    def __call__(self, x: Floats) -> tuple[Any, Floats]:
        values, grads = self.run(x[None], 1)
        return values[0], grads[0]

    def batch(self, X: Floats) -> tuple[Floats, Floats]:
        values, grads = zip(*[self.run(X[i : i + BLOCK], BLOCK) for i in range(0, len(X), BLOCK)], strict=True)
        return np.concatenate(values), np.concatenate(grads)


def setup() -> None:
    """Start the backend and its compiler, without compiling an interpreter."""
    with jax.default_device(_jax.cpu()), _jax.uncached():
        jax.jit(lambda a: a + 1).lower(0).compile(_jax.options())


def compile(graph: gr.Graph, *, dtype: str, threads: int) -> Interpreted:
    return Interpreted(graph, dtype)
