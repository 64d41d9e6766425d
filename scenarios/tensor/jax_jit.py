"""The models under JAX's `jit`, with `vmap` for a batch.

The flat inputs are split and the gradient is joined inside the program, and the data are its constants, so a call
moves one array each way. The LSTM is a `scan`, which compiles in the same time at any length, with the inputs'
share of the gates computed before it. Compiling and calling are the `jax-jit` engine's, with its settings.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gradrace.engines.jax_jit import Jitted
from gradrace.scenarios.tensor.description import WARM_UP, Array, Model
from gradrace.scenarios.tensor.library import Library
from gradrace.scenarios.tensor.losses import bind, chunk

VERSION = jax.__version__


def _cross_entropy(logits: Any, labels: Array) -> Any:
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()


def _lstm(inputs: Any, w_in: Any, w_state: Any, b: Any, h: Any, c: Any) -> Any:
    def step(state: tuple[Any, Any], driven: Any) -> tuple[tuple[Any, Any], Any]:
        h, c = state
        admit, keep, new, emit = jnp.split(driven + h @ w_state, 4)
        c = jax.nn.sigmoid(keep) * c + jax.nn.sigmoid(admit) * jnp.tanh(new)
        h = jax.nn.sigmoid(emit) * jnp.tanh(c)
        return (h, c), h

    return lax.scan(step, (h, c), inputs @ w_in + b)[1]


LIBRARY = Library(
    constant=np.asarray,
    exp=jnp.exp,
    log=jnp.log,
    sqrt=jnp.sqrt,
    sin=jnp.sin,
    cos=jnp.cos,
    stop_gradient=lax.stop_gradient,
    tanh=jnp.tanh,
    log_sigmoid=jax.nn.log_sigmoid,
    logsumexp=jax.nn.logsumexp,
    concatenate=jnp.concatenate,
    rows=lambda table, indices: table.at[indices].get(mode="promise_in_bounds"),
    affine=lambda x, w, b: x @ w + b,
    cross_entropy=_cross_entropy,
    mean_squared_error=lambda a, b: jnp.square(a - b).mean(),
    lstm=_lstm,
)


def setup() -> None:
    """Start the backend and its compiler."""
    compile(WARM_UP, dtype="float64", threads=1)(np.ones(WARM_UP.n_inputs))


def compile(model: Model, *, dtype: str, threads: int) -> Jitted:
    parts, loss = model.parts, bind(model, LIBRARY, dtype)

    def at_point(x: Any) -> tuple[Any, Any]:
        arrays = [x[span].reshape(shape) for span, shape in parts]
        value, grads = jax.value_and_grad(lambda arrays: loss(*arrays))(arrays)
        return value, jnp.concatenate([grad.ravel() for grad in grads])

    return Jitted(at_point, dtype, chunk(model, dtype))
