"""The ways to give bounds, read into a lower and an upper one for each input."""

import math
from typing import Any

import numpy as np

from gradrace.compiled.backend import Floats

Box = tuple[Floats, Floats]
Shape = tuple[int, ...]


def box(bounds: Any, shape: Shape, name: str, *, may_be_sides: bool) -> Box:
    """The flat bounds of the array `name`, from scipy's `Bounds` or from a *pair* (least, most) for each input.

    With `may_be_sides`, the two *sides* (lower, upper) are read too, as scipy's least squares reads them. For two
    inputs those can look like two pairs, and are then refused.
    """
    n = math.prod(shape)
    if bounds is None:
        return np.full(n, -np.inf), np.full(n, np.inf)
    as_pairs = as_sides = None
    if hasattr(bounds, "lb") and hasattr(bounds, "ub"):
        as_sides = _sides(bounds.lb, bounds.ub, shape)
    elif np.iterable(bounds) and not isinstance(bounds, str | dict):
        listed = bounds if isinstance(bounds, np.ndarray) else list(bounds)
        table = _table(listed)
        if table.shape in {(2,), (1, 2), (n, 2), (*shape, 2)}:
            as_pairs = _sides(table[..., 0], table[..., 1], shape)
        if len(listed) == 2:
            as_sides = _sides(listed[0], listed[1], shape)
        if as_pairs and as_sides and _is_unclear(bounds, as_pairs, as_sides, may_be_sides):
            raise ValueError(
                f"these bounds for {name} could be a pair for each input, or the lower ones and the upper ones: give "
                "scipy.optimize.Bounds(lower, upper), or a list of tuples such as [(0, 1), (2, None)]"
            )
        as_sides = as_sides if may_be_sides else None
    if found := as_pairs or as_sides:
        return found
    raise ValueError(
        f"the bounds for {name}, of shape {shape}, must be scipy.optimize.Bounds, a pair (least, most) of numbers for "
        f"each of its {n} inputs, or one pair for all. None is no bound"
    )


def _is_unclear(bounds: Any, as_pairs: Box, as_sides: Box, may_be_sides: bool) -> bool:
    """Pairs are mostly written as a list of tuples, and sides as a tuple of lists or arrays."""
    (lower, upper), tuples = as_sides, [type(part) is tuple for part in bounds]
    if np.array_equal(as_pairs, as_sides):
        return False
    if type(bounds) is tuple and not any(tuples):
        return bool((lower <= upper if may_be_sides else lower < upper).all())
    is_plain = type(bounds) is list and all(tuples) and (as_pairs[0] != as_pairs[1]).all()
    return may_be_sides and not is_plain and bool((lower < upper).all())


def _table(given: Any) -> Any:
    if isinstance(given, np.ndarray):
        return np.asarray(given)
    try:
        return np.array(given, object)
    except ValueError:
        return np.empty(0)


def _sides(lower: Any, upper: Any, shape: Shape) -> Box | None:
    def side(given: Any, none: float) -> Floats:
        if (array := np.asarray(given)).dtype == object:
            array = np.array([none if bound is None else bound for bound in array.flat]).reshape(array.shape)
        array = array.astype(float, casting="same_kind")
        return array if array.shape == (math.prod(shape),) else np.broadcast_to(array, shape or (1,)).flatten()

    try:
        return side(lower, -np.inf), side(upper, np.inf)
    except (TypeError, ValueError):
        return None
