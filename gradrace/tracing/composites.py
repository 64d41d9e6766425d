"""numpy's reductions, products and statistics, written so that each sum or dot product is one op."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from gradrace.tracing.array import (
    Axis,
    across,
    apply,
    are_conditions,
    array,
    cast,
    copied,
    prefixed,
    reduced,
    rows,
    running,
    wrap,
)
from gradrace.tracing.elementwise import check_dtype, truth
from gradrace.tracing.notes import refused
from gradrace.tracing.registry import traces

total = traces("add.reduce")(partial(across, "sum"))
traces("logaddexp.reduce")(partial(across, "logsumexp"))
traces("multiply.reduce")(lambda a: _fold("mul", _counts(a), 1.0))
traces("logical_and.reduce")(lambda a: _fold("minimum", truth(a), True))
traces("logical_or.reduce")(lambda a: _fold("maximum", truth(a), False))
traces("add.accumulate")(lambda a: running("add", _counts(a)))
traces("multiply.accumulate")(lambda a: running("mul", _counts(a)))


def _counts(a: np.ndarray) -> Any:
    """In a sum or a product, numpy takes booleans as integers."""
    return cast("i", a) if are_conditions(a) else a


def _fold(op: str, a: np.ndarray, empty: Any = None) -> Any:
    if not a.shape[-1] and empty is None:
        raise ValueError(f"an empty array has no {op}")
    return copied(running(op, a if a.shape[-1] else prefixed(empty, a))[..., -1])


def _extreme(of_two: str, of_many: str, a: np.ndarray) -> Any:
    """One op shares the slope equally among ties, which a chain of ops does not. Conditions have no slope."""
    return across(of_many, a) if a.shape[-1] > 2 and not are_conditions(a) else _fold(of_two, a)


traces("maximum.reduce")(partial(_extreme, "maximum", "amax"))
traces("minimum.reduce")(partial(_extreme, "minimum", "amin"))


def _cumulative(ufunc: np.ufunc, a: Any, axis: int | None = None, dtype: Any = None) -> Any:
    a = array(a)
    return ufunc.accumulate(a.ravel() if axis is None or not a.ndim else a, axis or 0, dtype)


traces(np.cumsum)(partial(_cumulative, np.add))
traces(np.cumprod)(partial(_cumulative, np.multiply))


def _contract(a: np.ndarray, b: np.ndarray) -> Any:
    """The dot products along the last axes. That of two rows of conditions is a condition."""
    products = across("dot", a, b)
    return truth(products) if are_conditions(a) and are_conditions(b) else products


@traces("matmul")
def matmul(a: Any, b: Any) -> Any:
    a, b = array(a), array(b)
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(2, b.ndim)]:
        raise ValueError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
    if b.ndim > 1:
        b = b.swapaxes(-1, -2)
        if a.ndim > 1:
            a, b = a[..., :, None, :], b[..., None, :, :]
    return _contract(a, b)


@traces(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = array(a), array(b)
    left, right = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    left, right = normalize_axis_tuple(left, a.ndim), normalize_axis_tuple(right, b.ndim)
    if [a.shape[i] for i in left] != [b.shape[i] for i in right]:
        raise ValueError(f"cannot multiply shapes {a.shape} and {b.shape} along axes {left} and {right}")
    a, b = rows(a, left), rows(b, right)
    return _contract(np.expand_dims(a, tuple(range(-b.ndim, -1))), b)


@traces("vecdot")
def vecdot(a: Any, b: Any, axis: int = -1) -> Any:
    a, b = rows(array(a), axis), rows(array(b), axis)
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"a dot product needs equal lengths, not {a.shape[-1]} and {b.shape[-1]}")
    return _contract(a, b)


@traces(np.dot)
def dot(a: Any, b: Any) -> Any:
    a, b = array(a), array(b)
    if not a.ndim or not b.ndim:
        product = apply("mul", a, b)
        return product.copy() if a.ndim + b.ndim == 2 else product  # BLAS gives C order
    return matmul(a, b) if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@traces(np.inner)
def inner(a: Any, b: Any) -> Any:
    a, b = array(a), array(b)
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else dot(a, b)


@traces(np.vdot)
def vdot(a: Any, b: Any) -> Any:
    return matmul(array(a).ravel(), array(b).ravel())


@traces(np.trace)
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    check_dtype("np.trace", dtype)
    return total(array(a).diagonal(offset, axis1, axis2))


def _mean(a: np.ndarray) -> Any:
    return apply("div", total(a), a.shape[-1])


@traces(np.mean)
def mean(a: Any, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    check_dtype("np.mean", dtype)
    return reduced(_mean, a, axis, keepdims)


def _squares(a: np.ndarray) -> Any:
    return across("dot", a, a)


def _squares_for_a_root(a: np.ndarray) -> Any:
    """They pass no slope at 0, so their root takes the middle of its kink there, as `abs` does."""
    squares = _squares(a)
    return apply("where", squares, squares, 0.0)


def _variance(squares: Callable[[np.ndarray], Any], ddof: float, a: np.ndarray) -> Any:
    return apply("div", squares(a - array(_mean(a))[..., None]), max(a.shape[-1] - ddof, 0))


@traces(np.var)
def var(a: Any, axis: Axis = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    check_dtype("np.var", dtype)
    return reduced(partial(_variance, _squares, ddof), a, axis, keepdims)


@traces(np.std)
def std(a: Any, axis: Axis = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    check_dtype("np.std", dtype)
    return apply("sqrt", reduced(partial(_variance, _squares_for_a_root, ddof), a, axis, keepdims))


@traces(np.average)
def average(a: Any, axis: Axis = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    if weights is None:
        return mean(a, axis, keepdims=keepdims)
    a, weights = array(a), array(weights)
    if weights.shape == a.shape:
        weights = rows(weights, axis)
    elif axis is not None and weights.shape == tuple(a.shape[i] for i in normalize_axis_tuple(axis, a.ndim)):
        weights = weights.ravel()
    else:
        raise ValueError(f"weights of shape {weights.shape} do not fit shape {a.shape} along axis {axis}")
    return reduced(lambda a: apply("div", across("dot", a, weights), total(weights)), a, axis, keepdims)


@traces(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Axis = None, keepdims: bool = False) -> Any:
    of_vectors = (array(x).ndim if axis is None else np.size(axis)) == 1
    if ord is None or ord == (2 if of_vectors else "fro"):
        return apply("sqrt", reduced(_squares_for_a_root, x, axis, keepdims))
    if not of_vectors or isinstance(ord, str) or ord == 0:
        raise refused(f"cannot trace np.linalg.norm with ord={ord!r}: write it with abs, ** and np.sum")
    sizes = apply("abs", x)
    if math.isinf(ord):
        return (np.max if ord > 0 else np.min)(sizes, axis, keepdims=keepdims)
    return sizes.sum(axis, keepdims=keepdims) if ord == 1 else (sizes**ord).sum(axis, keepdims=keepdims) ** (1 / ord)


@traces(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1, **ends: Any) -> Any:
    """Between booleans it tells whether they differ."""
    result = wrap(np.diff._implementation(a, min(n, 1), axis, **ends))  # type: ignore[attr-defined]
    if n and all(are_conditions(array(part)) for part in (a, *ends.values())):
        result = truth(result)
    return diff(result, n - 1, axis) if n > 1 else result
