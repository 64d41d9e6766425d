"""Quadratic forms, which sums of squared linear residuals also are."""

from typing import Any

import numpy as np

from gradrace.scenarios.tensor._hand import Gradient
from gradrace.scenarios.tensor.description import Array, Model, typed
from gradrace.scenarios.tensor.gradbench import llsq_constants


def _form(hessian: Array, b: Array, c: Array, dtype: str) -> Gradient:
    """x'Hx / 2 + b.x + c. Its gradient Hx + b gives the value too, so it takes one product."""
    hessian, b, constant = typed(hessian, dtype), typed(b, dtype), typed(c, dtype)[()]

    def gradient(x: Array) -> tuple[Any, Array]:
        grad = x.dot(hessian)
        grad += b
        return 0.5 * ((x.dot(grad) if x.ndim == 1 else np.vecdot(x, grad)) + x.dot(b)) + constant, grad

    return gradient


def _least_squares(design: Array, targets: Array, dtype: str) -> Gradient:
    """|Dx - t|^2 / 2, by the normal equations where they are less work. Their value would cancel near a perfect fit."""
    if 2 * len(design) > design.shape[1]:
        return _form(design.T @ design, -targets @ design, np.array(targets @ targets / 2), dtype)
    design, transposed, targets = typed(design, dtype), typed(design.T, dtype), typed(targets, dtype)

    def gradient(x: Array) -> tuple[Any, Array]:
        residuals = x.dot(transposed)
        residuals -= targets
        return 0.5 * np.vecdot(residuals, residuals), residuals.dot(design)

    return gradient


def linreg(model: Model, dtype: str) -> Gradient:
    features, targets = model.data["features"], model.data["targets"]
    scale = np.sqrt(2 / len(targets))
    return _least_squares(scale * np.column_stack([features, np.ones(len(targets))]), scale * targets, dtype)


def llsq(model: Model, dtype: str) -> Gradient:
    constants = llsq_constants(model)
    return _least_squares(constants["powers"], constants["signs"], dtype)


def quadratic(model: Model, dtype: str) -> Gradient:
    """The gradient is (A + A')x + b in x, xx' in A, x in b and 1 in c."""
    if data := model.data:
        return _form(data["a"] + data["a"].T, data["b"], data["c"], dtype)
    (n,) = model.shapes["x"]

    def gradient(inputs: Array) -> tuple[Any, Array]:
        grad = np.empty_like(inputs)
        x, a, b = inputs[..., :n], inputs[..., n : -n - 1].reshape(*inputs.shape[:-1], n, n), inputs[..., -n - 1 : -1]
        column, row = x[..., None], x[..., None, :]
        left = (row @ a)[..., 0, :] + b
        np.add(left, (a @ column)[..., 0], out=grad[..., :n])
        np.einsum("...i,...j->...ij", x, x, out=grad[..., n : -n - 1].reshape(a.shape))
        grad[..., -n - 1 : -1] = x
        grad[..., -1] = 1
        return np.vecdot(left, x) + inputs[..., -1], grad

    return gradient
