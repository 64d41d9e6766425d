"""How an argument lies in memory. A function sees that in `ravel("K")`, and in whether a reshape is a view."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

#: Each axis, slowest first, and its step: ±1 if it follows on from the next with no gap, else ±2. Empty for C order.
Steps = tuple[tuple[int, int], ...]


def steps_of(array: NDArray[Any], by_row: bool = False) -> Steps:
    """Those of the array, or of one row. Arrays of one shape that have the same steps behave alike."""
    return _steps(array.shape[by_row:], array.strides[by_row:], array.itemsize)


@lru_cache(maxsize=1024)
def _steps(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> Steps:
    if 0 in shape:
        return ()
    # As in a ufunc, an axis that is broadcast or has one element has no say in the order.
    ranked = [axis for axis, length in enumerate(shape) if length > 1 and strides[axis]]
    slowest = iter(sorted(ranked, key=lambda axis: -abs(strides[axis])))
    order = [next(slowest) if axis in ranked else axis for axis in range(len(shape))]
    steps, span = dict.fromkeys(order, 1), itemsize
    for axis in reversed(order):
        if shape[axis] > 1:
            steps[axis] = (1 if abs(strides[axis]) == span > 0 else 2) * (-1 if strides[axis] < 0 else 1)
            span = abs(strides[axis]) * shape[axis]
    return () if order == sorted(order) and set(steps.values()) <= {1} else tuple(steps.items())


def laid_out(array: NDArray[Any], steps: Steps) -> NDArray[Any]:
    """A copy of the array with these steps. With none, it is the array itself."""
    if not steps:
        return array
    room = np.empty_like(array, shape=[array.shape[axis] * abs(step) for axis, step in steps], order="C")
    copy = room[tuple(slice(None, None, step) for _, step in steps)].transpose(np.argsort([axis for axis, _ in steps]))
    np.asarray(copy)[...] = array
    return copy
