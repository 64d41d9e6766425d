"""`np.interp`, in which the points, the knots and the values may each be traced."""

import math
from typing import Any

import numpy as np

from gradrace.tracing.array import across, apply, array, cast, chosen, copied, plain, stand_in, wrap
from gradrace.tracing.notes import refused
from gradrace.tracing.ordering import sorted_with
from gradrace.tracing.registry import traces
from gradrace.tracing.selection import is_number


@traces(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    shape = np.shape(np.interp(*map(stand_in, (x, xp, fp, left, right, period))))
    x, xp, fp = (array(cast("f", a)).ravel() for a in (x, xp, fp))
    if period is not None:
        x, xp, fp = _in_one_period(x, xp, fp, apply("abs", period))
        left = right = None
    if (knots := plain(xp)) is not None and not (knots[:-1] <= knots[1:]).all():
        raise refused("cannot trace np.interp, whose result has no meaning unless xp increases: sort xp and fp by xp")
    if knots is not None and (points := plain(x)) is not None:
        result = _at_plain_points(points, knots, fp)
    else:
        result = _at_traced_points(x, xp, fp, jumps=(left is not None, right is not None))
    result = chosen(x < xp[:1], fp[0] if left is None else left, result)
    result = chosen(x > xp[-1:], fp[-1] if right is None else right, result)
    if len(xp) > 1:  # with one knot, numpy takes a NaN to lie on it
        result = chosen(is_number(x), result, x)
        if knots is None:
            result = result * _one_or_nan(x, xp)
    return wrap(cast("f", result).reshape(shape))


def _in_one_period(x: Any, xp: Any, fp: Any, period: Any) -> tuple[Any, Any, Any]:
    x, xp = np.mod(x, period), np.mod(xp, period)
    if (knots := plain(xp)) is None:
        xp, fp = sorted_with(xp, fp)
    else:
        xp, fp = xp[order := np.argsort(knots)], fp[order]
    return x, np.concatenate([xp[-1:] - period, xp, xp[:1] + period]), np.concatenate([fp[-1:], fp, fp[:1]])


def _one_or_nan(x: np.ndarray, xp: np.ndarray) -> np.ndarray:
    """NaN for the points among knots that are out of order, where numpy's result depends on the path of its search."""
    rises = xp[:-1] <= xp[1:]
    low, high = np.min(chosen(rises, math.inf, xp[1:])), np.max(chosen(rises, -math.inf, xp[:-1]))
    return chosen(x < low, 1.0, chosen(high <= x, 1.0, math.nan))


def _at_plain_points(x: np.ndarray, xp: np.ndarray, fp: np.ndarray) -> np.ndarray:
    """One dot op for each point between two knots."""
    below = np.maximum(np.searchsorted(xp, x, "right") - 1, 0)
    result, between = copied(fp[below]), (xp[below] < x) & (x < xp[-1])
    ends = below[between, None] + np.arange(2)
    with np.errstate(invalid="ignore"):  # beside an infinite knot, the other has all the weight
        gaps = np.abs(xp[ends[:, ::-1]] - x[between, None])
        weights = np.nan_to_num(gaps / np.diff(xp[ends]), nan=1.0)
    result[between] = across("dot", fp[ends], weights)
    return result


def _at_traced_points(x: np.ndarray, xp: np.ndarray, fp: np.ndarray, jumps: tuple[bool, bool]) -> np.ndarray:
    """A binary search, each step of which keeps one half of the table: about two selections for each knot.

    At a knot the slope is the mean of those on either side, or the only one if the function jumps there.
    """
    knots = np.concatenate([xp[:1] - (not jumps[0]), xp, xp[-1:] + (not jumps[1])])
    table = np.stack([knots, np.concatenate([fp[:1], fp, fp[-1:]])])[:, None, :]
    while (n := table.shape[-1] - 2) > 1:
        half = n // 2
        table = chosen(table[0, :, half + 1, None] <= x[:, None], table[..., half:], table[..., : n - half + 2])
    (_, knot, next_knot), (_, value, next_value) = table.swapaxes(1, 2)
    widths, rises = np.diff(table)
    before, after = (rises / chosen(widths, widths, 1.0)).T
    smooth_before = chosen(abs(before) < math.inf, widths[:, 0], 0.0)
    middle = chosen(smooth_before, chosen(widths[:, 1], (before + after) / 2, before), after)
    on_knot = x <= knot
    # On a knot `abs` adds 0. Its kink tells a second derivative that the line bends.
    result = value + chosen(on_knot, middle + abs(x - knot), after) * (x - knot)
    # Beside what is not finite, numpy tries from the other end of the segment, and then for a flat one.
    other = next_value + after * (x - next_knot)
    other = chosen(is_number(other), other, chosen(value == next_value, value, other))
    return chosen(is_number(result), result, chosen(on_knot | (len(xp) == 1), value, other))
