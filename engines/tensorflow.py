"""TensorFlow under `tf.function`, which traces both passes once and then runs them op by op.

A value is a tensor of no dimensions, or in a batch one with an entry for each point. The choices:

- Calls go straight to a concrete function of a static shape, which skips the matching of signatures. Each shape
  is traced on its first call, so neither mode pays for the other.
- `tf.gradients` adds the backward pass to the same graph, with no tape. AutoGraph is off, as there is no control
  flow. The inputs are unstacked from one tensor, as indexing would make a full-size gradient for each.
- `jit_compile` is off. XLA makes a single point faster, but its compile time grows faster than the graph, and
  beyond about a hundred ops 10,000 calls do not win it back. `jax-jit` shows XLA.
- Grappler and the executor are the defaults. Without Grappler the first call is shorter, but its switch is for the
  whole process. The single-threaded executor measures no faster.

TensorFlow sizes its thread pools once, by its environment variables or the cores that the process may use, so
`threads` has no effect of its own.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

import gradrace as gr
from gradrace.compiled.backend import Floats
from gradrace.engines._chunks import chunk
from gradrace.engines._names import ELEMENTARY, as_in_c, namesakes

VERSION = tf.__version__


def _stack(terms: Any, axis: int = 0) -> Any:
    """Grappler turns a stack of one vector into a tile, and if that came from `tf.unstack`, takes the wrong one.

    An op that does nothing, and that Grappler keeps, makes the first term differ from the others.
    """
    first, *others = terms
    return tf.stack([tf.ensure_shape(first, first.shape) if first.shape.rank else first, *others], axis)


def _dot(*args: Any) -> Any:
    left, right = args[: len(args) // 2], args[len(args) // 2 :]
    if len(args) <= 4:
        return tf.add_n(list(map(tf.multiply, left, right)))
    return tf.reduce_sum(_stack(left) * _stack(right), 0)


def _softmax(*terms: Any) -> Any:
    return tf.unstack(tf.nn.softmax(_stack(terms, -1)), axis=-1)


_EXTRA_RULES: dict[str, Callable[..., Any]] = {
    **as_in_c(tf.math, f"{ELEMENTARY} digamma erfinv ndtri"),
    "remainder": tf.math.floormod,
    "gammaln": tf.math.lgamma,
    "amax": lambda *terms: tf.reduce_max(_stack(terms), 0),
    "amin": lambda *terms: tf.reduce_min(_stack(terms), 0),
}
EXTRA_OPS = tuple(_EXTRA_RULES)

_RULES: dict[str, Callable[..., Any]] = {
    **namesakes(tf.math),
    **_EXTRA_RULES,
    "stop_gradient": tf.stop_gradient,
    "sub": tf.subtract,
    "mul": tf.multiply,
    "div": tf.divide,
    "neg": tf.negative,
    "lt": lambda a, b: tf.cast(a < b, a.dtype),
    "le": lambda a, b: tf.cast(a <= b, a.dtype),
    "where": lambda condition, a, b: tf.where(condition != 0, a, b),
    "sum": lambda *terms: tf.add_n(terms),
    "dot": _dot,
    "logsumexp": lambda *terms: tf.reduce_logsumexp(_stack(terms), 0),
    "softmax": _softmax,
}


class Traced:
    def __init__(self, graph: gr.Graph, dtype: str) -> None:
        self.graph, self.dtype = graph, dtype
        self.chunk = chunk(graph, dtype)
        self.functions: dict[tuple[int, ...], Any] = {}
        with np.errstate(over="ignore"):
            self.constants = graph.constants.astype(dtype)

    def both_passes(self, x: Any) -> tuple[Any, Any]:
        inputs = tf.unstack(tf.transpose(x)) if self.graph.n_inputs else []
        constants = [tf.constant(number, shape=x.shape[:-1]) for number in self.constants]
        value = self.graph.interpret(_RULES, inputs, constants)
        if not inputs:
            return value, x
        return value, tf.transpose(_stack(tf.gradients(value, inputs, unconnected_gradients="zero")))

    def __call__(self, x: Floats) -> tuple[Floats, Floats]:
        if x.shape not in self.functions:
            function = tf.function(self.both_passes, autograph=False, jit_compile=False)
            self.functions[x.shape] = function.get_concrete_function(tf.TensorSpec(x.shape, self.dtype))
        with tf.device("/CPU:0"):
            value, grad = self.functions[x.shape](tf.constant(x))
        return value.numpy(), grad.numpy()

    batch = __call__


def setup() -> None:
    """Start the runtime, and let tracing import what it needs."""
    Traced(gr.trace(lambda x: gr.softmax(x)[0], 2), "float64")(np.ones(2))


def compile(graph: gr.Graph, *, dtype: str, threads: int) -> Traced:
    return Traced(graph, dtype)
