"""How an argument lies in memory. A function sees that in `ravel("K")`, and in whether a reshape is a view."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

#: Small strides, in elements, with the order, signs, gaps, ties and zeros of an array's own. Empty for C order.
Steps = tuple[int, ...]


def steps_of(array: NDArray[Any], by_row: bool = False) -> Steps:
    """The steps of the array, or of one row. Arrays of one shape that have the same steps behave alike."""
    return _steps(array.shape[by_row:], array.strides[by_row:], array.itemsize)


@lru_cache(maxsize=1024)
def _steps(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> Steps:
    axes = [axis for axis, length in enumerate(shape) if length > 1]
    if 0 in shape or all(strides[axis] == itemsize * np.prod(shape[axis + 1 :]) for axis in axes):
        return ()
    steps, step, span, last, adjoining = [0] * len(shape), 0, 1, 0, itemsize
    for axis in sorted(axes, key=lambda axis: abs(strides[axis])):
        stride = abs(strides[axis])
        if stride == last:
            span += step * shape[axis]
        else:
            step = span if stride == adjoining else 2 * span
            span, last, adjoining = step * shape[axis], stride, stride * shape[axis]
        steps[axis] = step if strides[axis] > 0 else -step
    return tuple(steps)


def overlap(shape: tuple[int, ...], steps: Steps) -> bool:
    """Whether elements share memory, as in a broadcast or a sliding window."""
    sizes = [0, *(abs(step) for length, step in zip(shape, steps, strict=False) if length > 1)]
    return len(set(sizes)) < len(sizes)


def laid_out(array: NDArray[Any], steps: Steps) -> NDArray[Any]:
    """A copy of the array with these steps. With none, it is the array itself."""
    if not steps:
        return array
    reaches = [step * (length - 1) for length, step in zip(array.shape, steps, strict=True)]
    room = np.empty(1 + sum(map(abs, reaches)), array.dtype)
    start = -sum(reach for reach in reaches if reach < 0)
    copy = as_strided(room[start:], array.shape, [step * array.itemsize for step in steps])
    copy[...] = array
    return copy.view(type(array))
