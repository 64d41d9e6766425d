"""Bundle adjustment. An array's axes are coordinates, then the points of a batch, then cameras or observations."""

from typing import Any

import numpy as np

from gradrace.scenarios.tensor._hand import Gradient
from gradrace.scenarios.tensor.description import Array, Model, typed
from gradrace.scenarios.tensor.gradbench import CROSS


def _dot(a: Array, b: Array) -> Array:
    return np.einsum("i...,i...->...", a, b)


def _applied(matrices: Array, vectors: Array) -> Array:
    return np.einsum("ij...,j...->i...", matrices, vectors)


def ba(model: Model, dtype: str) -> Gradient:
    """Each camera's rotation becomes a matrix R once, and its observations' adjoints are summed before they reach it.

    A change d in a rotation vector of angle t and axis a turns every point by J d, where, with K the matrix of
    a's cross product, J = I + (1 - cos t) / t K + (1 - sin t / t) K K. So its gradient is J' times the torque.
    """
    (n, _), (m, _), (p,) = model.shapes.values()
    camera, point = model.data["camera"], model.data["point"]
    features, of_camera = typed(model.data["features"].T[:, None], dtype), typed(np.eye(n)[camera], dtype)
    cross, identity = typed(CROSS.T, dtype), np.eye(3, dtype=dtype)[..., None, None]

    def gradient(inputs: Array) -> tuple[Any, Array]:
        rows, grad = inputs.reshape(-1, inputs.shape[-1]), np.empty_like(inputs)
        count, grads = len(rows), grad.reshape(rows.shape)
        cameras = rows[:, : 11 * n].reshape(count, n, 11).transpose(2, 0, 1).copy()
        points, weights = rows[:, 11 * n : -p].reshape(count, m, 3).transpose(2, 0, 1), rows[:, -p:]

        angle = np.sqrt(_dot(cameras[:3], cameras[:3]))
        axis, sin, versine = cameras[:3] / angle, np.sin(angle), 1 - np.cos(angle)
        once = cross.dot(axis.reshape(3, -1)).reshape(3, 3, count, n)
        twice = axis * axis[:, None] - identity
        rotations = identity + sin * once + versine * twice

        matrices, seen = rotations.take(camera, -1), cameras[3:].take(camera, -1)
        focal, k1, k2 = seen[3], seen[6], seen[7]
        turned = _applied(matrices, points.take(point, -1) - seen[:3])
        nearness = 1 / turned[2]
        flat = turned[:2] * nearness
        r2 = _dot(flat, flat)
        inner = k1 + (outer := k2 * r2)
        distortion = 1 + inner * r2
        scale = focal * distortion
        misses = scale * flat + seen[4:6] - features
        squares, lost = weights * weights, _dot(misses, misses)
        slack = 1 - squares
        value = np.vecdot(squares, lost) + np.vecdot(slack, slack)

        np.multiply(2 * weights, lost - 2 * slack, out=grads[:, -p:])
        shares, to_turned = np.empty((11, count, p), dtype), np.empty_like(turned)
        to_image = np.multiply(misses, 2 * squares, out=shares[7:9])
        to_scale = _dot(to_image, flat)
        to_distortion = to_scale * focal
        np.multiply(to_scale, distortion, out=shares[6])
        np.multiply(np.multiply(to_distortion, r2, out=shares[9]), r2, out=shares[10])
        np.multiply(scale * to_image + 2 * to_distortion * (inner + outer) * flat, nearness, out=to_turned[:2])
        np.negative(_dot(to_turned[:2], flat), out=to_turned[2])
        for i, j, k in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
            np.subtract(turned[j] * to_turned[k], turned[k] * to_turned[j], out=shares[i])
        to_offset = np.einsum("ij...,i...->j...", matrices, to_turned, out=shares[3:6])
        bins = np.arange(0, 3 * count * m, m)[:, None] + point
        to_points = np.bincount(bins.ravel(), to_offset.ravel(), 3 * count * m)
        grads[:, 11 * n : -p].reshape(count, m, 3)[:] = to_points.reshape(3, count, m).transpose(1, 2, 0)

        sums = shares.reshape(-1, p).dot(of_camera).reshape(11, count, n)
        sums[:3] += _applied((1 - sin / angle) * twice - versine / angle * once, sums[:3])
        sums[3:6] *= -1
        grads[:, : 11 * n].reshape(count, n, 11)[:] = sums.transpose(1, 2, 0)
        return value.reshape(inputs.shape[:-1]), grad

    return gradient
