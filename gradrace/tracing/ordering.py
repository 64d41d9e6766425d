"""Sorting and quantiles.

A sorting network compares the same positions whatever they hold, so one graph is right at every point. Its comparisons
are `minimum` and `maximum`, so elements that tie share the slopes of their positions.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from gradrace.tracing.array import (
    Axis,
    along,
    apply,
    are_floats,
    array,
    cast,
    chosen,
    copied,
    plain,
    reduced,
    rows,
    wrap,
)
from gradrace.tracing.composites import total
from gradrace.tracing.notes import refused
from gradrace.tracing.registry import traces
from gradrace.tracing.selection import is_number


def _network(n: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The rounds of Batcher's merge exchange, each as the lower and the upper positions of its disjoint pairs."""
    powers = [1 << k for k in reversed(range(max(n - 1, 0).bit_length()))]
    for p in powers:
        for gap, bit in [(p, 0), *((q - p, p) for q in powers if q > p)]:
            lower = np.flatnonzero(np.arange(n - gap) & p == bit)
            yield lower, lower + gap


def _in_order(a: np.ndarray) -> np.ndarray:
    """Sorted along the last axis. One NaN makes its whole row NaN."""
    result = copied(a)
    objects = np.asarray(result)
    for i, j in _network(a.shape[-1]):
        first, second = result[..., i], result[..., j]
        objects[..., i], objects[..., j] = apply("minimum", first, second), apply("maximum", first, second)
    return result


def sorted_with(keys: Any, values: Any) -> tuple[np.ndarray, np.ndarray]:
    """Two flat arrays in the order of the first. Equal keys keep their order."""
    table = np.stack([copied(keys), np.arange(float(len(keys))), copied(values)])
    for i, j in _network(len(keys)):
        a, b = table[:, i], table[:, j]
        swap = chosen(b[1] < a[1], b[0] <= a[0], b[0] < a[0])
        table[:, i], table[:, j] = chosen(swap, b, a), chosen(swap, a, b)
    return table[0], table[2]


def _numbers_in_order(a: np.ndarray) -> tuple[np.ndarray, Any, np.ndarray]:
    """Each row sorted with infinity for NaN, which of `a` are numbers, and how many of them each row has."""
    numbers = is_number(a)
    return _in_order(chosen(numbers, a, math.inf)), numbers, array(total(numbers))[..., None]


def _nans_last(a: np.ndarray) -> np.ndarray:
    if (n := a.shape[-1]) < 2 or not are_floats(a):
        return _in_order(a)
    ordered, numbers, count = _numbers_in_order(a)
    nan = array(total(chosen(numbers, 0.0, a)))[..., None] / np.maximum(n - count, 1)  # their mean has their slopes
    return chosen(np.arange(n) < count, ordered, nan)


@traces(np.sort)
def sort(a: Any, axis: int | None = -1, kind: Any = None, order: Any = None, *, stable: Any = None) -> Any:
    np.sort(np.empty(0), kind=kind, order=order, stable=stable)  # each kind gives the same numbers
    return _nans_last(array(a).ravel()) if axis is None else along(_nans_last, a, axis)


def _picked(a: np.ndarray, index: np.ndarray) -> np.ndarray:
    """The elements of each row at a row of traced indices. Each step keeps the half that holds one."""
    a, index = a[..., None, :], index[..., None]
    while (n := a.shape[-1]) > 1:
        upper = index >= (half := n // 2)
        a, index = chosen(upper, a[..., half:], a[..., : n - half]), index - half * upper
    return a[..., 0]


def _median(skips_nans: bool, a: np.ndarray) -> Any:
    if not (n := a.shape[-1]):
        return copied(np.full(a.shape[:-1], math.nan))
    if not skips_nans:
        middle = _in_order(a)[..., (n - 1) // 2 : n // 2 + 1]
        return cast("f", middle[..., 0]) if n % 2 else total(middle) / 2
    ordered, _, count = _numbers_in_order(a)
    middle = _picked(ordered, np.floor((count - np.array([1, 0])) / 2))
    return chosen(count[..., 0], total(np.broadcast_to(middle, (*a.shape[:-1], 2))) / 2, math.nan)


def _medians(
    skips_nans: bool, a: Any, axis: Axis = None, *, overwrite_input: bool = False, keepdims: bool = False
) -> Any:
    return reduced(partial(_median, skips_nans), a, axis, keepdims)


traces(np.median)(partial(_medians, False))
traces(np.nanmedian)(partial(_medians, True))


def _at_plain_ranks(a: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """A rank is a position in the sorted row. The ranks are integers if the method does not interpolate."""
    ordered, below = _in_order(a), ranks.astype(int)
    if ranks.dtype.kind != "f":
        return ordered[..., below]
    result, between = cast("f", ordered[..., below]), ranks > below
    gaps = ordered[..., below[between] + 1] - result[..., between]
    result[..., between] += gaps * (ranks - below)[between]
    return result


def _at_traced_ranks(skips_nans: bool, a: np.ndarray, q: np.ndarray) -> np.ndarray:
    """Where numpy would raise an error for `q`, this gives NaN."""
    ordered, _, count = _numbers_in_order(a) if skips_nans else (_in_order(a), None, np.array([a.shape[-1]]))
    ranks = apply("mul", q, count - 1)
    below = np.minimum(np.floor(ranks), np.maximum(count - 2, 0))
    low, high = _picked(ordered, below), _picked(ordered, np.minimum(below + 1, count - 1))
    return chosen((q >= 0) & (q <= 1) & (count > 0), low + (high - low) * (ranks - below), math.nan)


def _quantiles(
    whole: int,
    skips_nans: bool,
    a: Any,
    q: Any,
    axis: Axis = None,
    *,
    overwrite_input: bool = False,
    method: Any = "linear",
    keepdims: bool = False,
) -> Any:
    a, q = array(a), array(apply("div", q, whole))
    lines, shares = rows(a, axis), plain(q)
    if skips_nans and not lines.shape[-1]:
        lines = copied(np.full((*lines.shape[:-1], 1), math.nan))
    # The quantiles of 0, 1, 2, ... say where those of any row lie, by any method.
    ranks = np.quantile(np.arange(lines.shape[-1]), [0] if shares is None else shares.ravel(), method=method)
    if shares is not None and not skips_nans:
        result = _at_plain_ranks(lines, ranks)
    elif method == "linear":
        result = _at_traced_ranks(skips_nans, lines, q.ravel())
    else:
        raise refused(f"cannot trace a quantile with method={method!r} if it skips NaNs or q is traced: use 'linear'")
    shape = np.broadcast_to(False, a.shape).any(axis, keepdims=keepdims).shape
    return wrap(np.moveaxis(result, -1, 0).reshape(q.shape + shape).copy())


traces(np.quantile)(partial(_quantiles, 1, False))
traces(np.percentile)(partial(_quantiles, 100, False))
traces(np.nanquantile)(partial(_quantiles, 1, True))
traces(np.nanpercentile)(partial(_quantiles, 100, True))
