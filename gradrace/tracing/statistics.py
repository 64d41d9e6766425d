"""Statistics. The functions that skip NaNs select the rest, so that a NaN reaches neither the value nor a slope."""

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
    are_floats,
    array,
    cast,
    chosen,
    copied,
    reduced,
    rows,
    stand_in,
    wrap,
)
from gradrace.tracing.composites import as_dtype, squares, squares_for_a_root, total
from gradrace.tracing.elementwise import check_dtype, truth
from gradrace.tracing.indexing import mask_of
from gradrace.tracing.registry import traces
from gradrace.tracing.selection import is_number


def _count(a: np.ndarray, axis: Axis, keepdims: bool, where: Any) -> Any:
    if where is not True:
        return reduced(total, mask_of(where, a.shape), axis, keepdims)
    return a.size if axis is None else math.prod(a.shape[i] for i in normalize_axis_tuple(axis, a.ndim))


def _only(where: Any, a: Any) -> Any:
    return a if where is True else chosen(mask_of(where, array(a).shape), a, 0.0)


@traces(np.count_nonzero)
def count_nonzero(a: Any, axis: Axis = None, *, keepdims: bool = False) -> Any:
    return reduced(total, truth(a), axis, keepdims)


@traces(np.mean)
def mean(a: Any, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True) -> Any:
    check_dtype("np.mean", dtype)
    a = array(a)
    return apply("div", reduced(total, _only(where, a), axis, keepdims), _count(a, axis, keepdims, where))


def _spread(
    root: bool,
    skips_nans: bool,
    a: Any,
    axis: Axis = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Any = True,
    mean: Any = None,
    correction: float | None = None,
) -> Any:
    """The variance, or its root."""
    check_dtype(f"np.{'nan' * skips_nans}{'std' if root else 'var'}", dtype)
    if correction is not None and ddof:
        raise ValueError("ddof and correction cannot be given together")
    a = array(a)
    skips_nans = skips_nans and are_floats(a)
    where = _numbers(a, where) if skips_nans else where
    a, count = array(_only(where, a)), _count(a, axis, True, where)
    centre = apply("div", reduced(total, a, axis, True), count) if mean is None else mean
    sums = reduced(squares_for_a_root if root else squares, _only(where, apply("sub", a, centre)), axis, keepdims)
    freedom = np.maximum(count - (ddof if correction is None else correction), 0)
    if where is not True:
        freedom = array(chosen(freedom, freedom, math.nan) if skips_nans else freedom).reshape(np.shape(sums))
    return apply("sqrt", apply("div", sums, freedom)) if root else apply("div", sums, freedom)


traces(np.var)(partial(_spread, False, False))
traces(np.std)(partial(_spread, True, False))
traces(np.nanvar)(partial(_spread, False, True))
traces(np.nanstd)(partial(_spread, True, True))


def _numbers(a: np.ndarray, where: Any) -> Any:
    """The mask `where`, made false at each NaN of `a`."""
    return is_number(a) if where is True else chosen(mask_of(where, a.shape), is_number(a), False)


def _filled(a: Any, neutral: float) -> np.ndarray:
    """A copy with `neutral` in place of each NaN."""
    return array(copied(chosen(is_number(a), a, neutral) if are_floats(a) else a))


def _skipping(function: Callable[..., Any], neutral: float, a: Any, *args: Any, **options: Any) -> Any:
    return function(_filled(a, neutral), *args, **options)


traces(np.nansum)(partial(_skipping, np.sum, 0.0))
traces(np.nancumsum)(partial(_skipping, np.cumsum, 0.0))
traces(np.nanprod)(partial(_skipping, np.prod, 1.0))
traces(np.nancumprod)(partial(_skipping, np.cumprod, 1.0))


@traces(np.nanmean)
def nanmean(a: Any, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True) -> Any:
    return mean(a, axis, dtype, keepdims=keepdims, where=_numbers(array(a), where))


def _nan_extreme(
    function: Callable[..., Any],
    neutral: float,
    a: Any,
    axis: Axis = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    a = array(a)
    first = None if initial is None else wrap(_filled(initial, neutral))
    result = function(_filled(a, neutral), axis, keepdims=keepdims, initial=first, where=where)
    if not are_floats(a):
        return result
    count = reduced(total, _numbers(a, where), axis, keepdims)
    return chosen(count if initial is None else count + is_number(initial), result, math.nan)


traces(np.nanmax)(partial(_nan_extreme, np.max, -math.inf))
traces(np.nanmin)(partial(_nan_extreme, np.min, math.inf))
traces("fmax.reduce")(partial(_nan_extreme, np.max, -math.inf, axis=-1))
traces("fmin.reduce")(partial(_nan_extreme, np.min, math.inf, axis=-1))


@traces(np.average)
def average(a: Any, axis: Axis = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False) -> Any:
    a = array(a)
    if weights is None:
        result, weight = mean(a, axis, keepdims=keepdims), _count(a, axis, keepdims, True)
    else:
        if (weights := array(weights)).shape == a.shape:
            weights = rows(weights, axis)
        elif axis is not None and weights.shape == tuple(a.shape[i] for i in normalize_axis_tuple(axis, a.ndim)):
            weights = weights.ravel()
        else:
            raise ValueError(f"weights of shape {weights.shape} do not fit shape {a.shape} along axis {axis}")
        weight = total(weights)
        result = reduced(lambda a: apply("div", across("dot", a, weights), weight), a, axis, keepdims)
    if not returned:
        return result
    weight = array(cast("f", weight))
    return result, copied(
        weight.reshape(np.shape(result)) if weight.ndim else np.broadcast_to(weight, np.shape(result))
    )


@traces(np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    """Each pair of variables is one dot op, which both halves of the matrix share."""
    check_dtype("np.cov", dtype)
    shape = np.cov(stand_in(m), stand_in(y), rowvar, bias, ddof, stand_in(fweights), stand_in(aweights)).shape
    parts = [array(as_dtype("np.cov", a, float)) for a in (m, y) if a is not None]
    variables = array(
        np.vstack([a if rowvar or (k and len(np.atleast_2d(a)) == 1) else a.T for k, a in enumerate(parts)])
    )
    ddof = int(not bias) if ddof is None else ddof
    weights = fweights if aweights is None else aweights if fweights is None else apply("mul", fweights, aweights)
    centre, weight = average(variables, 1, weights, returned=True, keepdims=True)
    weight, deviations = weight.flat[0], variables - centre
    if aweights is not None and ddof:
        ddof = apply("div", ddof * across("dot", array(weights), array(aweights)), weight)
    weighted = deviations if weights is None else deviations * array(weights)
    i, j = np.triu_indices(len(variables))
    result = np.zeros_like(deviations, shape=(len(variables),) * 2, order="C")
    result[i, j] = result[j, i] = across("dot", deviations[i], weighted[j]) / apply("maximum", weight - ddof, 0.0)
    return wrap(result.reshape(shape))


@traces(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    if not np.ndim(covariance := cov(x, y, rowvar, dtype=dtype)):
        return apply("div", covariance, covariance)
    deviations = apply("sqrt", covariance.diagonal())
    # Only rounding takes it past 1. `np.clip` would put a kink on the diagonal.
    ratios = covariance / deviations[:, None] / deviations
    return chosen(ratios < -1, -1.0, chosen(ratios > 1, 1.0, ratios))
