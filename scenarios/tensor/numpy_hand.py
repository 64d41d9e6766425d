"""Gradients that are worked out on paper and written in numpy: the cost with no autograd at all.

Each takes one point, or a row for each point of a batch. Threads are those of numpy's BLAS.
"""

from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from gradrace.errors import Unsupported
from gradrace.scenarios.tensor.description import Array, Model, typed
from gradrace.scenarios.tensor.losses import chunk

VERSION = f"numpy {np.__version__}"


def _quadratic(shape: tuple[int, ...], inputs: Array, **data: Array) -> tuple[Any, Array]:
    """The gradient is (A + A')x + b in x, xx' in A, x in b and 1 in c."""
    if data:
        row = inputs @ data["a"] + data["b"]
        return np.vecdot(row, inputs) + data["c"], row + inputs @ data["a"].T
    (n,), points = shape, inputs.shape[:-1]
    x, a, b = inputs[..., :n], inputs[..., n : -n - 1].reshape(*points, n, n), inputs[..., -n - 1 : -1]
    row = (x[..., None, :] @ a)[..., 0, :] + b
    grad = np.empty_like(inputs)
    grad[..., :n] = row + (a @ x[..., None])[..., 0]
    np.multiply(x[..., None], x[..., None, :], out=grad[..., n : -n - 1].reshape(a.shape))
    grad[..., -n - 1 : -1] = x
    grad[..., -1] = 1
    return np.vecdot(row, x) + inputs[..., -1], grad


def _trace_matmul(shape: tuple[int, ...], inputs: Array, **data: Array) -> tuple[Any, Array]:
    """tr(L A B R) has the gradient (B R L)' in A and (R L A)' in B. It is linear in A, which gives the value."""
    pair = inputs.reshape(*inputs.shape[:-1], 2, *shape)
    if data:
        left, right = data["left"], data["right"]
        others = np.stack([pair[..., 1, :, :] @ right @ left, right @ (left @ pair[..., 0, :, :])], -3)
    else:
        others = pair[..., ::-1, :, :]
    grad, half = others.mT.reshape(inputs.shape), inputs.shape[-1] // 2
    return np.vecdot(inputs[..., :half], grad[..., :half]), grad


def _trace_chain(shape: tuple[int, ...], inputs: Array, spins: Array) -> tuple[Any, Array]:
    """A site's gradient is the transposed product of the matrices after it and then those before it."""
    matrices = list(inputs.reshape(*inputs.shape[:-1], *shape).swapaxes(0, -3))
    chain = [matrices[spin] for spin in spins.tolist()]
    before = list(accumulate(chain[:-1], np.matmul))
    grad = np.zeros((len(matrices), *chain[0].shape), inputs.dtype)
    grad[spins[-1]] = before[-1]
    after = chain[-1]
    for site in range(len(chain) - 2, 0, -1):
        grad[spins[site]] += after @ before[site - 1]
        after = chain[site] @ after
    grad[spins[0]] += after
    return np.einsum("...ij,...ji", chain[0], after), grad.swapaxes(0, -3).mT.reshape(inputs.shape)


#: Each takes the shape of the model's first array, the flat inputs, and the data.
GRADIENTS: dict[str, Callable[..., tuple[Any, Array]]] = {
    "quadratic": _quadratic,
    "trace-matmul": _trace_matmul,
    "trace-chain": _trace_chain,
}


def compile(model: Model, *, dtype: str, threads: int) -> Callable[[Array], tuple[Any, Array]]:
    if model.scenario not in GRADIENTS:
        raise Unsupported(f"{model.scenario} has no hand-written gradient; these do: {', '.join(GRADIENTS)}")
    data = {name: typed(array, dtype) for name, array in model.data.items()}
    kernel: Any = partial(GRADIENTS[model.scenario], model.parts[0][1], **data)
    kernel.batch, kernel.chunk = kernel, chunk(model, dtype)
    return kernel
