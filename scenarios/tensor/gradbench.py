"""GradBench's objectives as tensor code."""

from typing import Any

import numpy as np

from gradrace.scenarios.tensor.description import Array, Model
from gradrace.scenarios.tensor.library import Library, Loss

#: `(a @ CROSS).reshape(3, 3) @ b` is the cross product of a and b.
CROSS = np.cross(np.eye(3)[:, None], np.eye(3)).mT.reshape(3, 9)


def llsq(xp: Library, x: Any, *, powers: Any, signs: Any) -> Any:
    return xp.mean_squared_error(powers @ x, signs) * (len(signs) / 2)


def llsq_constants(model: Model) -> dict[str, Array]:
    t = model.data["t"]
    powers = np.vander(t, model.n_inputs, increasing=True)
    powers[abs(powers) < 1e-30] = 0  # no sum would show them, and subnormal numbers are slow
    return {"powers": powers, "signs": np.sign(t)}


def lse(xp: Library, x: Any) -> Any:
    """From primitives, which measure no slower than each library's own `logsumexp`: they keep the exponentials."""
    largest = xp.stop_gradient(x).max()
    return largest + xp.log(xp.exp(x - largest).sum())


def kmeans(xp: Library, centroids: Any, *, points: Any, scaled: Any) -> Any:
    """One product, outside the gradient, finds the nearest centroids: |c - p|^2 is least where |c|^2 - 2 c.p is."""
    fixed = xp.stop_gradient(centroids)
    offsets = xp.rows(centroids, xp.affine(scaled, fixed.T, (fixed * fixed).sum(1)).argmin(1)) - points
    return (offsets * offsets).sum()


def _kmeans_constants(model: Model) -> dict[str, Array]:
    return {"points": model.data["points"], "scaled": -2 * model.data["points"]}


def ba(xp: Library, cameras: Any, points: Any, weights: Any, **data: Any) -> Any:
    """Each camera's rotation becomes a matrix once. A product with `seen_by` gives each observation its camera's."""
    rotation, seen_by = cameras[:, :3], data["seen_by"]
    angle = xp.sqrt((rotation * rotation).sum(1))[:, None]
    once = (rotation / angle) @ data["cross"]
    twice = (once.reshape(-1, 3, 3) @ once.reshape(-1, 3, 3)).reshape(-1, 9)
    matrices = data["identity"] + xp.sin(angle) * once + (1 - xp.cos(angle)) * twice
    centre, focal, principal, k1, k2 = (
        cameras.T[start:stop] @ seen_by for start, stop in ((3, 6), (6, 7), (7, 9), (9, 10), (10, 11))
    )
    turned = ((matrices.T @ seen_by).reshape(3, 3, -1) * (xp.rows(points, data["point"]).T - centre)).sum(1)
    flat = turned[:2] / turned[2]
    r2 = (flat * flat).sum(0)
    errors = weights * (focal * (1 + r2 * (k1 + r2 * k2)) * flat + principal - data["features"])
    slack = 1 - weights * weights
    return (errors * errors).sum() + (slack * slack).sum()


def _ba_constants(model: Model) -> dict[str, Array]:
    data = model.data
    seen_by = np.eye(model.shapes["cameras"][0])[:, data["camera"]]
    fixed = {"cross": CROSS, "identity": np.eye(3).ravel()}
    return {"seen_by": seen_by, "point": data["point"], "features": data["features"].T, **fixed}


LOSSES = {
    "llsq": Loss(llsq, lambda m: len(m.data["t"]), llsq_constants),
    "lse": Loss(lse, lambda m: m.n_inputs),
    "ba": Loss(ba, lambda m: 9 * len(m.data["point"]), _ba_constants),
    "kmeans": Loss(kmeans, lambda m: len(m.data["points"]) * m.shapes["centroids"][0], _kmeans_constants),
}
