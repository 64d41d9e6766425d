"""Sums, products and norms. Each sum or dot product is one op."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from gradrace.tracing.array import (
    Axis,
    across,
    apply,
    are_conditions,
    are_floats,
    array,
    axes_of,
    cast,
    copied,
    prefixed,
    product,
    reduced,
    rows,
    running,
    stand_in,
)
from gradrace.tracing.elementwise import astype, check_dtype, truth
from gradrace.tracing.notes import refused
from gradrace.tracing.registry import traces

total = traces("add.reduce")(partial(across, "sum"))
traces("logaddexp.reduce")(partial(across, "logsumexp"))
traces("multiply.reduce")(lambda a: _fold("mul", _counts(a), 1.0))
traces("hypot.reduce")(lambda a: _fold("hypot", prefixed(0.0, a)))
traces("logical_and.reduce")(lambda a: _fold("minimum", truth(a), True))
traces("logical_or.reduce")(lambda a: _fold("maximum", truth(a), False))
traces("add.accumulate")(lambda a: running("add", _counts(a)))
traces("multiply.accumulate")(lambda a: running("mul", _counts(a)))


def as_dtype(name: str, a: Any, dtype: Any) -> Any:
    """An operand or a result of the function `name`, which was called with this `dtype=`."""
    if dtype is None:
        return a
    if np.dtype(dtype) != np.int64 or are_floats(a):
        check_dtype(name, dtype)
    return astype(a, dtype, copy=False)


def _counts(a: np.ndarray) -> Any:
    """In a sum or a product, numpy takes booleans as integers."""
    return cast("i", a) if are_conditions(a) else a


def _fold(op: str, a: np.ndarray, empty: Any = None) -> Any:
    if not a.shape[-1] and empty is None:
        raise ValueError(f"an empty array has no {op}")
    return copied(running(op, a if a.shape[-1] else prefixed(empty, a))[..., -1])


def _extreme(of_two: str, of_many: str, a: np.ndarray) -> Any:
    """A maximum or a minimum. One op shares the slope equally among ties, which a chain of binary ops does not."""
    return across(of_many, a) if a.shape[-1] > 2 and not are_conditions(a) else _fold(of_two, a)


traces("maximum.reduce")(partial(_extreme, "maximum", "amax"))
traces("minimum.reduce")(partial(_extreme, "minimum", "amin"))


def _cumulative(ufunc: np.ufunc, a: Any, axis: int | None = None, dtype: Any = None) -> Any:
    a = array(a)
    return ufunc.accumulate(a.ravel() if axis is None or not a.ndim else a, axis or 0, dtype)


traces(np.cumsum)(partial(_cumulative, np.add))
traces(np.cumprod)(partial(_cumulative, np.multiply))


def _contracted(products: Any, a: np.ndarray, b: np.ndarray) -> Any:
    """The dot product of two rows of conditions is a condition."""
    return truth(products) if are_conditions(a) and are_conditions(b) else products


@traces("matmul")
def matmul(a: Any, b: Any) -> Any:
    a, b = array(a), array(b)
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-2 if b.ndim > 1 else 0]:
        raise ValueError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
    return _contracted(product(a, b), a, b)


@traces(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = array(a), array(b)
    left, right = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    left, right = normalize_axis_tuple(left, a.ndim), normalize_axis_tuple(right, b.ndim)
    if [a.shape[i] for i in left] != [b.shape[i] for i in right]:
        raise ValueError(f"cannot multiply shapes {a.shape} and {b.shape} along axes {left} and {right}")
    a, b = rows(a, left), rows(b, right)
    return _contracted(across("dot", np.expand_dims(a, tuple(range(-b.ndim, -1))), b), a, b)


@traces("vecdot")
def vecdot(a: Any, b: Any, axis: int = -1) -> Any:
    a, b = rows(array(a), axis), rows(array(b), axis)
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"a dot product needs equal lengths, not {a.shape[-1]} and {b.shape[-1]}")
    return _contracted(across("dot", a, b), a, b)


traces("matvec")(lambda a, b: vecdot(a, array(b)[..., None, :]))
traces("vecmat")(lambda a, b: vecdot(array(a)[..., None, :], array(b).swapaxes(-1, -2)))


@traces(np.dot)
def dot(a: Any, b: Any) -> Any:
    a, b = array(a), array(b)
    if not a.ndim or not b.ndim:
        scaled = apply("mul", a, b)
        return scaled.copy() if a.ndim + b.ndim == 2 else scaled  # BLAS gives C order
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
    return total(as_dtype("np.trace", array(a).diagonal(offset, axis1, axis2), dtype))


def squares(a: np.ndarray) -> Any:
    return across("dot", a, a)


def squares_for_a_root(a: np.ndarray) -> Any:
    """A sum of squares that passes no slope when it is 0, so that its root has the slope 0 there, as `abs` has."""
    return apply("where", result := squares(a), result, 0.0)


@traces(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Axis = None, keepdims: bool = False) -> Any:
    x = array(x)
    axes = axes_of(axis, x.ndim)
    if ord is None or (len(axes), ord) in ((1, 2), (2, "fro"), (2, "f")):
        return apply("sqrt", reduced(squares_for_a_root, x, axis, keepdims))
    if len(axes) == 2 and ord in (2, -2, "nuc"):
        raise refused(
            f"cannot trace np.linalg.norm with ord={ord!r}, which takes singular values: use ord='fro', 1 or np.inf"
        )
    np.linalg.norm(stand_in(x), ord, axis)  # for its checks
    sizes = apply("abs", astype(x, float, copy=False))
    extreme: Any = np.min if ord <= 0 else np.max if x.size else partial(np.max, initial=0.0)
    if len(axes) == 2:
        return extreme(sizes.sum(axes[math.isinf(ord)], keepdims=True), axes, keepdims=keepdims)
    if math.isinf(ord):
        return extreme(sizes, axis, keepdims=keepdims)
    if ord in (0, 1):
        return reduced(total, sizes if ord else cast("f", truth(x)), axis, keepdims)
    return (sizes**ord).sum(axis, keepdims=keepdims) ** (1 / ord)
