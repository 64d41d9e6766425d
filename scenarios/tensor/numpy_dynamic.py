"""The scenarios written on whole arrays for `numpy-dynamic`, gradrace's small define-by-run autograd library.

Each call is taped anew. Each array of parameters is a leaf of its own, and the data are plain arrays, which take no
gradient. The design has no `vmap`, so a batch is a loop. Threads are those of numpy's BLAS. scipy's `lfilter` and
`gammaln` are registered as ops, as a user would do.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gradrace.engines import numpy_dynamic as dynamic
from gradrace.scenarios.tensor.description import Array, Model
from gradrace.scenarios.tensor.library import Library
from gradrace.scenarios.tensor.likelihoods import prune_by_depth
from gradrace.scenarios.tensor.losses import bind

VERSION = f"numpy {np.__version__}"


def _cross_entropy(logits: Any, labels: Array) -> Any:
    return (dynamic.logsumexp(logits, 1) - logits[np.arange(len(labels)), labels]).mean()


def _mean_squared_error(a: Any, b: Array) -> Any:
    residuals = a - b
    return residuals @ residuals / len(b)


def _lstm(inputs: Any, w_in: Any, w_state: Any, b: Any, h: Any, c: Any) -> Any:
    width, states = len(h), []
    admit, keep, new, emit = (slice(i * width, (i + 1) * width) for i in range(4))
    for driven in inputs @ w_in + b:
        gates = driven + h @ w_state
        opened = dynamic.sigmoid(gates)  # one call for three gates costs less than the quarter that it wastes
        c = opened[keep] * c + opened[admit] * dynamic.tanh(gates[new])
        h = opened[emit] * dynamic.tanh(c)
        states.append(h)
    return dynamic.stack(states)


def _filtered(terms: Array, decay: Array) -> Any:
    from scipy.signal import lfilter

    return lfilter(np.ones(1, terms.dtype), np.array([1, -decay], terms.dtype), terms)


def _filtered_pullback(g: Array, y: Array, terms: Array, decay: Array) -> tuple[Array, Array]:
    adjoints = _filtered(g[::-1], decay)[::-1]
    return adjoints, adjoints[1:] @ y[:-1]


def _gammaln(a: Array) -> Any:
    from scipy.special import gammaln

    return gammaln(a)


def _gammaln_pullback(g: Array, y: Array, a: Array) -> Any:
    from scipy.special import digamma

    return g * digamma(a)


LIBRARY = Library(
    constant=np.asarray,
    exp=dynamic.exp,
    log=dynamic.log,
    sqrt=dynamic.sqrt,
    sin=dynamic.sin,
    cos=dynamic.cos,
    stop_gradient=lambda a: a.value,
    tanh=dynamic.tanh,
    log_sigmoid=lambda a: -dynamic.softplus(-a),
    logsumexp=dynamic.logsumexp,
    concatenate=dynamic.concatenate,
    rows=lambda table, indices: table[indices],
    affine=lambda x, w, b: x @ w + b,
    cross_entropy=_cross_entropy,
    mean_squared_error=_mean_squared_error,
    gammaln=dynamic.register(_gammaln, _gammaln_pullback, elementwise=True),
    prune=prune_by_depth,
    decayed_sums=dynamic.register(_filtered, _filtered_pullback, variadic=True),
    lstm=_lstm,
)


def compile(model: Model, *, dtype: str, threads: int) -> Callable[[Array], tuple[Any, Array]]:
    loss, parts = bind(model, LIBRARY, dtype), model.parts

    def value_and_grad(x: Array) -> tuple[Any, Array]:
        leaves = [dynamic.Variable(x[span].reshape(shape)) for span, shape in parts]
        result = loss(*leaves)
        result.backward()
        return float(result.value), np.concatenate([leaf.grad for leaf in leaves], None)

    value_and_grad.pure = True  # type: ignore[attr-defined]
    return value_and_grad
