"""numpy's products and statistics, written so that each sum or dot product is one op. Parameters are numpy's."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from gradrace._rust import sorts
from gradrace.tracing.array import RULES, Axis, along, apply, elementwise, inner, map_rows, objects, total, wrap
from gradrace.tracing.notes import notes, refused
from gradrace.tracing.sorts import cast_all, counts, sort_of


def check_dtype(name: str, dtype: Any) -> None:
    """The precision is chosen when compiling, so a request for floats changes nothing. Any other would."""
    if dtype is not None and np.dtype(dtype).char not in "fdgO":
        raise refused(
            f"cannot trace {name} with dtype {np.dtype(dtype)}, as traced values are floats: leave it out, or build "
            "steps from gr.where(condition, a, b). For integer labels, name their argument in static= of "
            "gr.value_and_grad"
        )
    note_rounding(dtype)


def note_rounding(dtype: Any) -> None:
    if dtype is not None and np.dtype(dtype).kind == "f":
        notes().epsilon = max(notes().epsilon, float(np.finfo(dtype).eps))


def truth(a: Any) -> Any:
    return apply("where", a, True, False)


def _are_conditions(array: np.ndarray) -> bool:
    return array.size > 0 and sort_of(array.flat[0]) == "b" and sorts(array) == "b"


def matmul(a: Any, b: Any) -> Any:
    a, b = objects(a), objects(b)
    product = _product(a, b)
    return elementwise(truth, (product,)) if _are_conditions(a) and _are_conditions(b) else product


def _product(a: np.ndarray, b: np.ndarray) -> Any:
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(2, b.ndim)]:
        raise ValueError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
    if a.ndim == b.ndim == 1:
        return inner(a.tolist(), b.tolist())
    if b.ndim > 1:
        b = b.swapaxes(-1, -2)
        if a.ndim > 1:
            a, b = a[..., :, None, :], b[..., None, :, :]
    *shape, n = np.broadcast(a, b).shape
    if not n:
        return wrap(np.full(shape, 0.0, object))
    rows = np.empty((*shape, 2 * n), object)  # the operands of each dot product
    rows[..., :n], rows[..., n:] = a, b
    return wrap(map_rows(RULES["dot"], rows).reshape(shape))


def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = objects(a), objects(b)
    left, right = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    left, right = normalize_axis_tuple(left, a.ndim), normalize_axis_tuple(right, b.ndim)
    if [a.shape[i] for i in left] != [b.shape[i] for i in right]:
        raise ValueError(f"cannot multiply shapes {a.shape} and {b.shape} along axes {left} and {right}")
    a, b = _rows(a, left), _rows(b, right)
    return vecdot(np.expand_dims(a, tuple(range(-b.ndim, -1))), b)


def _rows(a: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """The array with `axes` merged into a last one."""
    kept = [i for i in range(a.ndim) if i not in axes]
    return a.transpose((*kept, *axes)).reshape(*(a.shape[i] for i in kept), math.prod(a.shape[i] for i in axes))


def vecdot(a: Any, b: Any, axis: int = -1) -> Any:
    a, b = np.moveaxis(objects(a), axis, -1), np.moveaxis(objects(b), axis, -1)
    return wrap(objects(matmul(a[..., None, :], b[..., None]))[..., 0, 0])


def dot(a: Any, b: Any) -> Any:
    a, b = objects(a), objects(b)
    if not a.ndim or not b.ndim:
        return elementwise(RULES["mul"], (a, b))
    return matmul(a, b) if b.ndim <= 2 else tensordot(a, b, (-1, -2))


def inner_product(a: Any, b: Any) -> Any:
    a, b = objects(a), objects(b)
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else dot(a, b)


def vdot(a: Any, b: Any) -> Any:
    return matmul(objects(a).ravel(), objects(b).ravel())


def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    check_dtype("np.trace", dtype)
    return along(total, objects(a).diagonal(offset, axis1, axis2), -1)


def _mean(row: list[Any]) -> Any:
    return apply("div", total(row), len(row))


def mean(a: Any, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    check_dtype("np.mean", dtype)
    return along(_mean, a, axis, keepdims)


def _squares(row: list[Any]) -> Any:
    return inner(row, row)


def _squares_for_a_root(row: list[Any]) -> Any:
    """They pass no slope at 0, so their root takes the middle of its kink there, as `abs` does."""
    squares = _squares(row)
    return apply("where", squares, squares, 0.0)


def _variance(squares: Callable[[list[Any]], Any], ddof: float, row: list[Any]) -> Any:
    centre = _mean(row)
    return apply("div", squares([apply("sub", term, centre) for term in row]), max(len(row) - ddof, 0))


def var(a: Any, axis: Axis = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    check_dtype("np.var", dtype)
    return along(partial(_variance, _squares, ddof), a, axis, keepdims)


def std(a: Any, axis: Axis = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    check_dtype("np.std", dtype)
    return elementwise(RULES["sqrt"], (along(partial(_variance, _squares_for_a_root, ddof), a, axis, keepdims),))


def average(a: Any, axis: Axis = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    if weights is None:
        return mean(a, axis, keepdims=keepdims)
    a, weights = objects(a), objects(weights)
    axes = normalize_axis_tuple(range(a.ndim) if axis is None else axis, a.ndim)
    if weights.shape == a.shape:
        weights = _rows(weights, axes)
    elif axis is not None and weights.shape == tuple(a.shape[i] for i in axes):
        weights = weights.ravel()
    else:
        raise ValueError(f"weights of shape {weights.shape} do not fit shape {a.shape} along axis {axis}")
    result = elementwise(RULES["div"], (vecdot(_rows(a, axes), weights), along(total, weights, -1)))
    return wrap(np.expand_dims(objects(result), axes)) if keepdims else result


def norm(x: Any, ord: Any = None, axis: Axis = None, keepdims: bool = False) -> Any:
    of_vectors = (objects(x).ndim if axis is None else np.size(axis)) == 1
    if ord is None or ord == (2 if of_vectors else "fro"):
        return along(lambda row: apply("sqrt", _squares_for_a_root(row)), x, axis, keepdims)
    if not of_vectors or isinstance(ord, str) or ord == 0:
        raise refused(f"cannot trace np.linalg.norm with ord={ord!r}: write it with abs, ** and np.sum")
    sizes = elementwise(RULES["abs"], (x,))
    if math.isinf(ord):
        return (np.max if ord > 0 else np.min)(sizes, axis, keepdims=keepdims)
    return along(total, sizes, axis, keepdims) if ord == 1 else along(total, sizes**ord, axis, keepdims) ** (1 / ord)


def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    result = a
    for op, bound in (("maximum", a_min), ("maximum", min), ("minimum", a_max), ("minimum", max)):
        if bound is not None:
            result = elementwise(RULES[op], (result, bound))
    return wrap(objects(a).copy()) if result is a else result


def astype(x: Any, dtype: Any, *, copy: bool = True) -> Any:
    if np.dtype(dtype) == bool:
        return elementwise(truth, (x,))
    found = sorts(objects(x))
    if np.dtype(dtype) == np.int64 and "f" not in found:
        notes().sorts_matter = True
        return wrap(cast_all("i", objects(x)))
    check_dtype("astype", dtype)
    narrow = np.dtype(dtype) == np.float64 and any(getattr(first, "_single", False) for first in objects(x).flat[:1])
    if (narrow or found != "f") and np.dtype(dtype).kind == "f":
        return wrap(cast_all("f", objects(x)))
    return wrap(objects(x).copy()) if copy else x


def diff(a: Any, n: int = 1, axis: int = -1, **ends: Any) -> Any:
    """Between booleans it tells whether they differ."""
    result = wrap(np.diff._implementation(a, min(n, 1), axis, **ends))  # type: ignore[attr-defined]
    if n and all(_are_conditions(objects(part)) for part in (a, *ends.values())):
        result = elementwise(truth, (result,))
    return diff(result, n - 1, axis) if n > 1 else result


def running(function: Any, a: Any, axis: int | None = None, dtype: Any = None) -> Any:
    """`np.cumsum` or `np.cumprod`."""
    check_dtype(f"np.{function.__name__}", dtype)
    return wrap(function(counts(objects(a if dtype is None else astype(a, dtype))), axis))
