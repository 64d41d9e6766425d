"""Refine 6 cameras and 300 points from what the cameras see, with scipy's `least_squares` and a sparse Jacobian."""

import numpy as np
from scipy.optimize import least_squares

import gradrace as gr

CAMERAS, POINTS, FOCAL, NOISE = 6, 300, 500.0, 0.5  # the last two in pixels


def project(x, camera, point):
    """A camera is a rotation, as Cayley's three parameters, and a shift. Each observation has a camera and a point."""
    cameras, points = x[: 6 * CAMERAS].reshape(-1, 6)[camera], x[6 * CAMERAS :].reshape(-1, 3)[point]
    turn = cameras[:, :3]
    swept = np.cross(turn, points + np.cross(turn, points))
    seen = points + 2 * swept / (1 + np.sum(turn**2, axis=1, keepdims=True)) + cameras[:, 3:]
    return FOCAL * seen[:, :2] / seen[:, 2:]


def residuals(x, camera, point, pixels):
    return (project(x, camera, point) - pixels).ravel()


def main():
    rng = np.random.default_rng(0)
    cameras = np.hstack([rng.normal(0, 0.3, (CAMERAS, 3)), rng.normal([0, 0, 8], 0.5, (CAMERAS, 3))])
    truth = np.concatenate([cameras, rng.uniform(-1, 1, (POINTS, 3))], axis=None)
    camera = np.concatenate([rng.choice(CAMERAS, 4, replace=False) for _ in range(POINTS)])
    point = np.arange(POINTS).repeat(4)
    pixels = project(truth, camera, point) + rng.normal(0, NOISE, (len(point), 2))
    guess, data = truth + rng.normal(0, 0.03, truth.shape), (camera, point, pixels)

    f = gr.value_and_grad(residuals, static=["camera", "point"])  # they index, and so make the pattern
    fit = least_squares(f.value, guess, jac=f.sparse_jacobian, args=data, x_scale="jac", ftol=1e-4)
    before, after = (np.sqrt(np.mean(f.value(x, *data) ** 2)) for x in (guess, fit.x))
    print(f"error {before:.1f} pixels before, and {after:.2f} after, from {fit.jac.nnz} nonzeros")


if __name__ == "__main__":
    main()
