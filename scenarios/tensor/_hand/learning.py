"""Log-sum-exp, clustering and a classifier. Examples lie along the last axis, so that numpy's loops are long."""

from typing import Any

import numpy as np

from gradrace.scenarios.tensor._hand import Gradient
from gradrace.scenarios.tensor.description import Array, Model, typed


def lse(model: Model, dtype: str) -> Gradient:
    """The gradient is the softmax."""

    def gradient(x: Array) -> tuple[Any, Array]:
        largest = np.maximum.reduce(x, -1)
        grad = x - largest[..., None]
        total = np.add.reduce(np.exp(grad, out=grad), -1)
        grad *= (1 / total)[..., None]
        return largest + np.log(total), grad

    return gradient


def kmeans(model: Model, dtype: str) -> Gradient:
    """A centroid's gradient is twice the sum of its offsets from its points, which are found by |c|^2 - 2 c.p."""
    points, (k, d) = model.data["points"], model.shapes["centroids"]
    columns, spread = typed(-2 * points.T, dtype), typed(np.array(np.sum(points**2)), dtype)[()]
    tallied = typed(2 * np.column_stack([points, np.ones(len(points))]), dtype)

    def gradient(inputs: Array) -> tuple[Any, Array]:
        centroids = inputs.reshape(-1, d)
        scores = centroids.dot(columns)
        scores += np.vecdot(centroids, centroids)[:, None]
        scores = scores.reshape(*inputs.shape[:-1], k, -1)
        least = np.minimum.reduce(scores, -2)
        nearest = scores == least[..., None, :]
        members = nearest.astype(dtype)
        if np.count_nonzero(nearest) > least.size:  # centroids that tie for a point share it
            members /= members.sum(-2, keepdims=True)
        sums, grad = members.reshape(len(centroids), -1).dot(tallied), np.empty_like(inputs)
        np.subtract(sums[:, d:] * centroids, sums[:, :d], out=grad.reshape(-1, d))
        return np.add.reduce(least, -1) + spread, grad

    return gradient


def mlp(model: Model, dtype: str) -> Gradient:
    """Backpropagation. A layer's bias follows its weights in the inputs, so a row of ones makes them one matrix."""
    features, labels, parts = model.data["features"], model.data["labels"], model.parts
    (n, width), (classes,) = features.shape, model.shapes["b3"]
    first = typed(np.vstack([features.T, np.ones(n)]), dtype)
    wanted = typed(np.eye(classes)[:, labels] / n, dtype)
    spans = [slice(w.start, b.stop) for (w, _), (b, _) in zip(parts[::2], parts[1::2], strict=True)]

    def gradient(inputs: Array) -> tuple[Any, Array]:
        points, grad = inputs.shape[:-1], np.empty_like(inputs)
        weights = [inputs[..., span].reshape(*points, width + 1, -1) for span in spans]
        hidden = np.empty((2, *points, width + 1, n), dtype)
        hidden[..., -1, :] = 1
        layers = [first, *hidden]
        for k in range(2):
            np.tanh(weights[k].mT @ layers[k], out=layers[k + 1][..., :-1, :])
        logits = weights[2].mT @ layers[2]
        logits -= np.maximum.reduce(logits, -2, keepdims=True)
        adjoint = np.exp(logits)
        totals = np.add.reduce(adjoint, -2)
        value = np.add.reduce(np.log(totals), -1) / n - logits.reshape(*points, -1).dot(wanted.ravel())
        adjoint /= n * totals[..., None, :]
        adjoint -= wanted
        slopes = np.square(hidden[..., :-1, :])
        np.subtract(1, slopes, out=slopes)
        for k in (2, 1, 0):
            np.matmul(layers[k], adjoint.mT, out=grad[..., spans[k]].reshape(weights[k].shape))
            if k:
                adjoint = weights[k][..., :-1, :] @ adjoint
                adjoint *= slopes[k - 1]
        return value, grad

    return gradient
