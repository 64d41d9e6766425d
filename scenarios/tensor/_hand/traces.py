"""Traces of matrix products."""

from typing import Any

import numpy as np

from gradrace.scenarios.tensor._hand import Gradient
from gradrace.scenarios.tensor.description import Array, Model, typed


def trace_matmul(model: Model, dtype: str) -> Gradient:
    """With C = R L, tr(L A B R) has the gradient (B C)' in A and (C A)' in B. The value is A times its gradient."""
    n = model.shapes["a"][0]
    turned = typed((model.data["right"] @ model.data["left"]).T, dtype) if model.data else None

    def gradient(inputs: Array) -> tuple[Any, Array]:
        grad = np.empty_like(inputs)
        transposes, grads = inputs.reshape(-1, 2, n, n).mT, grad.reshape(-1, 2, n, n)
        if turned is None:
            grads[:] = transposes[:, ::-1]
        else:
            np.matmul(turned, transposes[:, 1], out=grads[:, 0])
            np.matmul(transposes[:, 0], turned, out=grads[:, 1])
        return np.vecdot(inputs[..., : n * n], grad[..., : n * n]), grad

    return gradient


def trace_chain(model: Model, dtype: str) -> Gradient:
    """A site's gradient is the transposed product of the matrices after it and then those before it."""
    (kinds, n, _), spins = model.shapes["matrices"], model.data["spins"].tolist()
    at_sites = typed(np.eye(kinds)[:, spins], dtype)

    def gradient(inputs: Array) -> tuple[Any, Array]:
        points, product = inputs.shape[:-1], np.dot if inputs.ndim == 1 else np.matmul
        # The matrices are transposed first, so the chain is multiplied backwards and no result needs transposing.
        matrices = list(inputs.reshape(*points, kinds, n, n).mT.swapaxes(0, -3).copy())
        before, after = [matrices[spins[0]]], [matrices[spins[-1]]]
        for early, late in zip(spins[1:-1], spins[-2:0:-1], strict=True):
            before.append(product(matrices[early], before[-1]))
            after.append(product(after[-1], matrices[late]))
        shares = np.empty((len(spins), *points, n, n), dtype)
        shares[0], shares[-1] = after[-1], before[-1]
        for left, right, share in zip(before, after[-2::-1], shares[1:-1], strict=False):
            product(left, right, share)
        grad = np.empty_like(inputs)
        by_point = shares.reshape(len(spins), *points, n * n).swapaxes(0, -2)
        np.matmul(at_sites, by_point, out=grad.reshape(*points, kinds, n * n))
        return np.vecdot(by_point[..., 0, :], inputs.reshape(*points, kinds, n * n)[..., spins[0], :]), grad

    return gradient
