"""Each model as tensor code, stated once over `xp`, which holds a library's own functions.

Each is its scenario's expression, arranged as suits tensors. What that expression computes from the data alone is
computed once, and counts as compile time. The algebra that goes further is left to `numpy-hand`.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gradrace.scenarios import mixture
from gradrace.scenarios.tensor import gradbench, likelihoods
from gradrace.scenarios.tensor.description import Array, Model, typed
from gradrace.scenarios.tensor.library import Library, Loss

#: Bytes for the largest array of a batch. Less leaves each call's overhead showing, and more outgrows the cache.
BUDGET = 1 << 22
LEAST_CHUNK = 16


def mlp(xp: Library, w1: Any, b1: Any, w2: Any, b2: Any, w3: Any, b3: Any, *, features: Any, labels: Any) -> Any:
    hidden = xp.tanh(xp.affine(features, w1, b1))
    hidden = xp.tanh(xp.affine(hidden, w2, b2))
    return xp.cross_entropy(xp.affine(hidden, w3, b3), labels)


def lstm(xp: Library, embedding: Any, w: Any, b: Any, h: Any, c: Any, w_out: Any, b_out: Any, *, text: Any) -> Any:
    width = embedding.shape[1]
    states = xp.lstm(xp.rows(embedding, text[:-1]), w[:width], w[width:], b, h, c)
    return xp.cross_entropy(xp.affine(states, w_out, b_out), text[1:])


def linreg(xp: Library, slopes: Any, intercept: Any, *, features: Any, targets: Any) -> Any:
    return xp.mean_squared_error(xp.affine(features, slopes, intercept), targets)


def bpr(xp: Library, users: Any, items: Any, *, user: Any, liked: Any, other: Any) -> Any:
    margins = (xp.rows(users, user) * (xp.rows(items, liked) - xp.rows(items, other))).sum(1)
    return -xp.log_sigmoid(margins).mean()


def gmm(
    xp: Library, alpha: Any, means: Any, q: Any, lower: Any, *, columns: Any, indices: Any, mask: Any, normaliser: Any
) -> Any:
    entries, log_dets = xp.concatenate([xp.exp(q), lower], 1), q.sum(1)
    whitened = (entries[:, indices] * mask) @ (columns - means[:, :, None])
    components = (alpha + log_dets)[:, None] - 0.5 * (whitened * whitened).sum(1)
    likelihood = xp.logsumexp(components, 0).sum() - columns.shape[1] * xp.logsumexp(alpha, 0)
    return likelihood + mixture.M * log_dets.sum() - mixture.GAMMA**2 / 2 * (entries * entries).sum() + normaliser


def _gmm_data(model: Model) -> dict[str, Array]:
    """The points as columns, and for each entry of a triangular factor its index among the parameters."""
    points, (k, d) = model.data["points"], model.shapes["means"]
    indices = np.diag(np.arange(d))
    indices[np.tril_indices(d, -1)] = d + np.arange(d * (d - 1) // 2)
    normaliser = np.array(mixture.normaliser(len(points), k, d))
    return {"columns": points.T, "indices": indices, "mask": np.tri(d), "normaliser": normaliser}


def quadratic(xp: Library, x: Any, a: Any, b: Any, c: Any) -> Any:
    return (x @ a + b) @ x + c


def trace_matmul(xp: Library, a: Any, b: Any, *, ends: Any = None) -> Any:
    """A trace needs only the diagonal of a product, as in the scalar graph, and tr(L A B R) is tr(R L A B)."""
    return ((a if ends is None else ends @ a) * b.T).sum()


def _trace_matmul_data(model: Model) -> dict[str, Array]:
    return {"ends": model.data["right"] @ model.data["left"]} if model.data else {}


def trace_chain(xp: Library, matrices: Any, *, spins: Any) -> Any:
    """Neighbours are multiplied in pairs, all at once, so that a chain of n takes log n calls."""
    chain = xp.rows(matrices, spins)
    while (n := chain.shape[0]) > 2:
        pairs = chain[:-1:2] @ chain[1::2]
        chain = xp.concatenate([pairs, chain[-1:]], 0) if n % 2 else pairs
    return (chain[0] * chain[1].T).sum()


LOSSES: dict[str, Loss] = {
    "mlp": Loss(mlp, lambda m: m.data["features"].size),
    "lstm": Loss(lstm, lambda m: len(m.data["text"]) * m.shapes["b"][0]),
    "linreg": Loss(linreg, lambda m: len(m.data["targets"])),
    "bpr": Loss(bpr, lambda m: len(m.data["user"]) * m.shapes["users"][1]),
    "gmm": Loss(gmm, lambda m: m.data["points"].size * m.shapes["alpha"][0], _gmm_data),
    "quadratic": Loss(quadratic, lambda m: m.shapes["x"][0]),
    "trace-matmul": Loss(trace_matmul, lambda m: m.n_inputs, _trace_matmul_data),
    "trace-chain": Loss(trace_chain, lambda m: len(m.data["spins"]) * math.prod(m.shapes["matrices"][1:])),
    **gradbench.LOSSES,
    **likelihoods.LOSSES,
}


def bind(model: Model, library: Library, dtype: str) -> Callable[..., Any]:
    """The loss as a function of the arrays of `model.shapes`, in order."""
    loss = LOSSES[model.scenario]
    constants = {name: library.constant(typed(array, dtype)) for name, array in loss.constants(model).items()}
    return partial(loss.compute, library, **constants)


def chunk(model: Model, dtype: str) -> int:
    """The points in a batch."""
    widest = max(model.n_inputs, LOSSES[model.scenario].widest(model))
    return max(LEAST_CHUNK, BUDGET // (widest * np.dtype(dtype).itemsize))
