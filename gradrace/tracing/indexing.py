"""Choosing, writing and grouping elements."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from gradrace.tracing.advice import INDEX_ADVICE
from gradrace.tracing.array import array, cast, chosen, contents, copied, moved, plain, stand_in, store
from gradrace.tracing.composites import total
from gradrace.tracing.elementwise import truth
from gradrace.tracing.notes import refused
from gradrace.tracing.registry import traces


def mask_of(where: Any, shape: tuple[int, ...]) -> np.ndarray:
    """A `where=` as conditions of this shape."""
    if (mask := plain(where)) is None:
        mask = array(where if contents(where).sorts == "b" else truth(where))
    elif not isinstance(where, np.ndarray) or not mask.size:
        mask = mask.astype(bool)
    elif mask.dtype != bool:
        raise TypeError(f"where= must hold booleans, not {mask.dtype}")
    return array(np.broadcast_to(mask, shape))


def _untraced(name: str, indices: Any) -> np.ndarray:
    if (numbers := plain(indices)) is None:
        raise refused(f"cannot trace this call of {name}: {INDEX_ADVICE}")
    return numbers if numbers.size else numbers.astype(int)


@traces(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    store(src if where is True else chosen(mask_of(where, dst.shape), src, dst), dst)


@traces(np.putmask)
def putmask(a: Any, mask: Any, values: Any) -> None:
    store(chosen(array(mask).reshape(a.shape), np.resize(array(values), a.shape), a), a)


@traces(np.put)
def put(a: Any, ind: Any, v: Any, mode: Any = "raise") -> None:
    moved(np.put, written := array(copied(a)), _untraced("np.put", ind), array(v), mode)
    store(written, a)


@traces(np.place)
def place(arr: Any, mask: Any, vals: Any) -> None:
    put(arr, np.flatnonzero(_untraced("np.place", mask).reshape(arr.shape)), vals)


@traces(np.piecewise)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **options: Any) -> Any:
    """The function of a traced condition gets every element, so it has to treat each on its own."""
    x, conditions = array(x), array(condlist)
    if not conditions.ndim or (conditions.ndim == 1 and x.ndim):
        conditions = conditions[None]
    if len(funclist) == len(conditions) + 1:
        conditions = np.concatenate([conditions, array(np.logical_not(np.any(conditions, 0, keepdims=True)))])
    elif len(funclist) != (n := len(conditions)):
        raise ValueError(f"with {n} condition(s), either {n} or {n + 1} functions are expected")
    flat = array(copied(x)).ravel()
    result = np.zeros_like(flat)
    for condition, piece in zip(conditions, funclist, strict=True):
        condition = array(condition).reshape(x.shape).ravel()
        if (mask := plain(condition)) is None:
            result[...] = chosen(condition, piece(flat.copy(), *args, **options) if callable(piece) else piece, result)
        elif (mask := mask.astype(bool)).any():
            result[mask] = piece(flat[mask], *args, **options) if callable(piece) else piece
    return result.reshape(x.shape)[()]


@traces(np.apply_over_axes)
def apply_over_axes(func: Callable[[Any, int], Any], a: Any, axes: Any) -> Any:
    for axis in np.atleast_1d(axes).tolist():
        result = array(func(a, axis + a.ndim * (axis < 0)))
        if result.ndim not in (a.ndim, a.ndim - 1):
            raise ValueError("the function must keep every axis, or drop the one that it is given")
        a = result if result.ndim == a.ndim else np.expand_dims(result, axis)
    return a


def in_segments(rule: Callable[[np.ndarray], Any], a: np.ndarray, starts: Any) -> np.ndarray:
    """A ufunc's `reduceat` along the last axis, given the rule of its `reduce`."""
    np.add.reduceat(np.zeros(a.shape[-1]), starts := _untraced("reduceat", starts))  # numpy checks them
    result = np.zeros_like(a, shape=(*a.shape[:-1], 0))
    parts = (rule(a[..., start : max(start + 1, end)]) for start, end in pairwise([*starts, a.shape[-1]]))
    return np.concatenate([result, *(array(part)[..., None] for part in parts)], -1)


@traces(np.bincount)
def bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    counts = np.bincount(bins := _untraced("np.bincount", x), minlength=minlength)
    if weights is None:
        return counts
    np.bincount(bins, stand_in(weights))  # numpy checks the lengths
    groups = np.split(array(cast("f", weights))[np.argsort(bins, kind="stable")], counts.cumsum())[:-1]
    return array([total(group) for group in groups])


@traces(np.histogram)
def histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    """Only the weights may be traced."""
    samples = _untraced("np.histogram", a)
    counts, edges = np.histogram(samples, _untraced("np.histogram", bins)[()], range, density, stand_in(weights))
    if weights is None:
        return counts, edges
    inside = (edges[0] <= samples) & (samples <= edges[-1])
    sums = bincount(np.searchsorted(edges[1:-1], samples[inside], "right"), array(weights)[inside], len(edges) - 1)
    return sums / np.diff(edges) / total(sums) if density else sums, edges
