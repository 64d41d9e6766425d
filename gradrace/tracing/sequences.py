"""Grids, differences and convolutions."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gradrace.tracing.array import (
    Axis,
    across,
    along,
    apply,
    are_conditions,
    array,
    axes_of,
    cast,
    chosen,
    plain,
    stand_in,
    wrap,
)
from gradrace.tracing.composites import vecdot
from gradrace.tracing.elementwise import check_dtype, truth
from gradrace.tracing.registry import traces


@traces(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    check_dtype("np.linspace", dtype)
    n_steps = len(np.linspace(0, 1, num, device=device)) - bool(endpoint)
    start, stop = cast("f", start), cast("f", stop)
    span = array(apply("sub", stop, start))
    step = apply("div", span, n_steps) if n_steps > 0 else math.nan
    counts = np.arange(float(max(n_steps, 1))).reshape(-1, *(1,) * span.ndim)
    last = np.broadcast_to(array(stop), (1, *span.shape))
    result = np.concatenate([apply("mul", counts, step if n_steps > 0 else span) + start, last])
    result = np.moveaxis(result[:num], 0, axis)
    return (result, step) if retstep else result


@traces(np.logspace)
def logspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: Any = 10.0, dtype: Any = None, axis: int = 0
) -> Any:
    check_dtype("np.logspace", dtype)
    ndim = max(array(a).ndim for a in (start, stop, base))
    exponents = linspace(array(start)[(None,) * (ndim - array(start).ndim)], stop, num, endpoint)
    return np.moveaxis(apply("pow", base, exponents), 0, axis)


@traces(np.geomspace)
def geomspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0) -> Any:
    check_dtype("np.geomspace", dtype)
    np.geomspace(np.abs(stand_in(start)), np.abs(stand_in(stop)), num)  # it refuses a plain 0
    sign = np.sign(array(start))
    start, stop = apply("mul", start, sign), apply("mul", stop, sign)
    result = apply("exp", linspace(apply("log", start), apply("log", stop), num, endpoint))
    result[:1] = array(start)
    if endpoint and num > 1:
        result[-1:] = array(stop)
    return np.moveaxis(result * sign, 0, axis)


@traces(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1, **ends: Any) -> Any:
    """Between booleans it tells whether they differ."""
    result = wrap(np.diff._implementation(a, min(n, 1), axis, **ends))  # type: ignore[attr-defined]
    if n and all(are_conditions(array(part)) for part in (a, *ends.values())):
        result = truth(result)
    return diff(result, n - 1, axis) if n > 1 else result


@traces(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    flat = array(ary).ravel()
    parts = (to_begin, apply("sub", flat[1:], flat[:-1]), to_end)
    return np.concatenate([array(part).ravel() for part in parts if part is not None])


@traces(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Axis = None, edge_order: Any = 1) -> Any:
    f = array(cast("f", f))
    axes = axes_of(axis, f.ndim)
    if not varargs or (len(varargs) == 1 and not np.ndim(varargs[0])):
        varargs = (varargs or (1.0,)) * len(axes)
    if len(varargs) != len(axes):
        raise TypeError(f"np.gradient takes one spacing, or one for each of the {len(axes)} axes")
    results = [_gradient(f, spacing, axis, edge_order) for spacing, axis in zip(varargs, axes, strict=True)]
    return results[0] if len(axes) == 1 else tuple(results)


def _gradient(f: np.ndarray, spacing: Any, axis: int, edge_order: Any) -> Any:
    if (numbers := plain(spacing)) is not None or not np.ndim(spacing):
        spacing = wrap(array(spacing)) if numbers is None else numbers[()]
        return np.gradient._implementation(f, spacing, axis=axis, edge_order=edge_order)  # type: ignore[attr-defined]
    x = cast("f", spacing)
    np.gradient(np.zeros(f.shape[axis]), np.arange(x.size).reshape(x.shape), edge_order=edge_order)  # for its checks
    return along(partial(_slopes, x, edge_order), f, axis)


def _slopes(x: np.ndarray, edge_order: int, f: np.ndarray) -> np.ndarray:
    """At traced coordinates: the slope of the parabola through each point and its neighbours."""
    indices = np.arange(1, len(x) - 1) if edge_order == 1 else np.arange(len(x))
    three = np.clip(indices, 1, len(x) - 2)[:, None] + np.arange(-1, 2)
    here, (own, one, other) = x[indices, None], (x[np.roll(three, k, -1)] for k in range(3))
    weights, values = ((here - one) + (here - other)) / ((own - one) * (own - other)), f[..., three]
    # On an even grid numpy does not read the point itself, which shows only if that is not finite.
    steps, inner = np.diff(x), slice(None) if edge_order == 1 else slice(1, -1)
    reads = (abs(f[..., 1:-1]) < math.inf) | (np.min(steps) < np.max(steps))
    values[..., inner, 1] = chosen(reads, f[..., 1:-1], 0.0)
    result = across("dot", values, weights)
    if edge_order != 1:
        return result
    return np.concatenate([np.diff(f[..., :2]) / steps[0], result, np.diff(f[..., -2:]) / steps[-1]], -1)


@traces(np.unwrap)
def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * math.pi) -> Any:
    def unwrapped(p: np.ndarray) -> np.ndarray:
        steps, half = np.diff(p), period / 2
        short = np.mod(steps + half, period) - half
        short = chosen((short <= -half) & (steps > 0), half, short)
        corrections = chosen(abs(steps) < (half if discont is None else discont), 0.0, short - steps)
        return np.concatenate([p[..., :1], p[..., 1:] + np.cumsum(corrections, -1)], -1)

    return along(unwrapped, cast("f", p), axis)


@traces(np.correlate)
def correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    """A dot op for each result, of only the elements that overlap there."""
    size = len(np.correlate(stand_in(a), stand_in(v), mode))
    a, v = array(a), array(v)
    if len(v) > len(a):
        return correlate(v, a, mode)[::-1].copy()
    n, m = len(a), len(v)
    n_before = (size - (n - m)) // 2
    before = [vecdot(a[: m - k], v[k:]) for k in range(n_before, 0, -1)]
    after = [vecdot(a[n - m + k :], v[:-k]) for k in range(1, size - (n - m) - n_before)]
    return np.concatenate([array(before), vecdot(sliding_window_view(a, m), v), array(after)])


@traces(np.convolve)
def convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    a, v = sorted((np.atleast_1d(array(a)), np.atleast_1d(array(v))), key=len, reverse=True)
    return correlate(a, v[::-1], mode)
