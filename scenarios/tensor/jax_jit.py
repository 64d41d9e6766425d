"""The scenarios written as JAX code on whole arrays, compiled by `jit`, with `vmap` for a batch.

The flat inputs are split and the gradient is joined inside the program, and the data are its constants, so a call
moves one array each way. The LSTM is a `scan`, which compiles in the same time at any length, with the inputs'
share of the gates computed before it. So is `garch`'s recurrence. Compiling and calling are the `jax-jit` engine's,
with its settings.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gradrace.engines.jax_jit import Jitted
from gradrace.scenarios.tensor.description import WARM_UP, Array, Model
from gradrace.scenarios.tensor.library import Library
from gradrace.scenarios.tensor.likelihoods import prune_by_depth
from gradrace.scenarios.tensor.losses import bind, chunk

VERSION = jax.__version__

#: A tree of up to this many tips is pruned by a `scan`, which takes half as long to compile as going by depth. Its
#: calls cost about as much at 13 tips, and 4 to 8 times as much at 100.
MOST_TIPS_TO_SCAN = 20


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


def _decayed_sums(terms: Any, decay: Any) -> Any:
    return lax.scan(lambda total, term: (total := term + decay * total, total), jnp.zeros_like(decay), terms)[1]


def _prune(xp: Library, matrices: Any, tree: dict[str, Array]) -> tuple[Any, Any]:
    tips, joins = tree["tips"], tree["joins"]
    if len(tips) > MOST_TIPS_TO_SCAN:
        return prune_by_depth(xp, matrices, tree)

    def step(partials: Any, join: tuple[Any, Any]) -> tuple[Any, Any]:
        pair, (node, *children) = join
        below = [lax.dynamic_index_in_dim(partials, child, allow_negative_indices=False) for child in children]
        left, right = (pair[..., None] * jnp.concatenate(below)[:, None]).sum(2)
        scale = (partial := left * right).sum(0)
        return lax.dynamic_update_index_in_dim(partials, partial / scale, node, 0, allow_negative_indices=False), scale

    start = np.zeros((len(matrices) + 1, *tips.shape[1:]), tips.dtype)
    start[tree["tip_numbers"]] = tips
    partials, scales = lax.scan(step, start, (matrices[joins[:, 1:]], joins))
    return partials[-1], scales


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
    gammaln=lax.lgamma,
    prune=_prune,
    decayed_sums=_decayed_sums,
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
