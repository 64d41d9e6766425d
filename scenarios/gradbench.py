"""Objectives that others chose: four evals of GradBench (https://github.com/gradbench/gradbench).

GradBench took `llsq` from Brad Bell's cmpad, and `ba` from ADBench. Each follows its specification's mathematics,
and its shapes and distributions where the size allows. docs/scenarios.md says where they differ.
"""

import math
from collections.abc import Callable
from itertools import count as integers_from
from typing import Any

import numpy as np

import gradrace as gr
from gradrace.scenarios.scenario import Workload, count, dot_size, generator, of_arrays

VIEWS = 3.2  # the observations of a point in `ba`, as in the specification's example


def fit_error(x: Any, t: Any) -> Any:
    misfit = np.sign(t) - np.vander(t, len(x), increasing=True) @ x
    return np.sum(misfit**2) / 2


def llsq(size: int, seed: int) -> Workload:
    """The squared error of a polynomial that is fitted to the sign function, as in GradBench."""
    m = count(size / 7, most=128)
    n = count(size / (dot_size(m) + 2.25), 2)
    return of_arrays(fit_error, {"x": np.full(m, 0.5)}, {"t": 2 * np.arange(n) / (n - 1) - 1}, radius=0.5)


def log_sum_exp(x: Any) -> Any:
    largest = gr.stop_gradient(np.max(x))  # its slope is 1 less a sum that is 1, which would leave only rounding
    return largest + np.log(np.sum(np.exp(x - largest)))


def lse(size: int, seed: int) -> Workload:
    """The log-sum-exp of a vector, from its maximum, exponentials and their sum, as in GradBench."""
    return of_arrays(log_sum_exp, {"x": np.full(count((size - 3) / 2.5, 2), 0.5)}, {}, radius=0.5)


def clustering_cost(centroids: Any, points: Any) -> Any:
    distances = np.sum((points[:, None] - centroids) ** 2, axis=2)
    return np.sum(np.min(distances, axis=1))


def kmeans(size: int, seed: int) -> Workload:
    """The sum of each point's squared distance to its nearest centroid, as in GradBench."""
    d = count(size / 100, 2, 8)
    per_pair = 2 * d + math.ceil(d / 4)
    k = count(math.sqrt(size / per_pair / 5), 2, 10)
    points = generator(seed).uniform(size=(count(size / (k * per_pair + math.ceil(k / 4) + 0.25), k), d))
    return of_arrays(clustering_cost, {"centroids": points[-k:]}, {"points": points}, radius=0.1)


def project(cameras: Any, points: Any, camera: Any, point: Any) -> Any:
    """Where each observation's camera sees its point. A camera turns about its axis by Rodrigues's formula."""
    rotation, centre, focal, principal, k1, k2 = np.split(cameras, [3, 6, 7, 9, 10], axis=1)
    angle = np.sqrt(np.sum(rotation**2, axis=1, keepdims=True))
    axis, cos, sin = (rotation / angle)[camera], np.cos(angle), np.sin(angle)
    offset = points[point] - centre[camera]
    along = np.vecdot(axis, offset)[:, None]
    turned = cos[camera] * offset + sin[camera] * np.cross(axis, offset) + (1 - cos)[camera] * along * axis
    flat = turned[:, :2] / turned[:, 2:]
    r2 = np.vecdot(flat, flat)[:, None]
    return focal[camera] * (1 + k1[camera] * r2 + k2[camera] * r2**2) * flat + principal[camera]


def weighted_errors(cameras: Any, points: Any, weights: Any, camera: Any, point: Any, features: Any) -> Any:
    return weights[:, None] * (project(cameras, points, camera, point) - features)


def reprojection_error(weights: Any, **scene: Any) -> Any:
    return np.sum(weighted_errors(weights=weights, **scene) ** 2) + np.sum((1 - weights**2) ** 2)


def residuals(weights: Any, **scene: Any) -> Any:
    return np.concatenate([weighted_errors(weights=weights, **scene).ravel(), 1 - weights**2])


def ba(size: int, seed: int) -> Workload:
    """The total reprojection error of a bundle adjustment, as in GradBench."""
    return _bundle(reprojection_error, 52.75, size, seed)


def ba_residuals(size: int, seed: int) -> Workload:
    """The residuals whose squares `ba` adds up: two for each observation, and one for its weight."""
    return _bundle(residuals, 49, size, seed)


def _bundle(fn: Callable[..., Any], per_observation: float, size: int, seed: int) -> Workload:
    rng = generator(seed)
    n = count(math.sqrt(size) / 10, most=21)
    p = count((size - 11 * n) / per_observation)
    # Observations go round the cameras and round the points. With no common factor, no pair comes twice.
    m = next(m for m in integers_from(math.ceil(p / min(n, VIEWS))) if math.gcd(m, n) == 1)
    cameras = np.hstack(
        [
            rng.uniform(0.1, 0.2, (n, 3)) * rng.choice([-1, 1], (n, 3)),  # no angle in the box is near 0
            rng.uniform([-1, -1, -5], [1, 1, -4], (n, 3)),  # and every point is well in front
            rng.uniform(1, 2, (n, 1)),
            rng.uniform(-0.1, 0.1, (n, 4)),
        ]
    )
    points, camera, point = rng.uniform(-1, 1, (m, 3)), np.arange(p) % n, np.arange(p) % m
    features = project(cameras, points, camera, point) + rng.normal(0, 0.05, (p, 2))
    inputs = {"cameras": cameras, "points": points, "weights": rng.uniform(0.9, 1.1, p)}
    return of_arrays(fn, inputs, {"camera": camera, "point": point, "features": features}, radius=0.05)
