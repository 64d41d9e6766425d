"""From what a caller gives to the arrays that a backend takes."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gradrace.compiled.backend import Floats, Parts
from gradrace.tracing.nesting import TRACED, with_traced

_PLAIN = {bool, int, float, np.float64, np.ndarray}


class Columns:
    """Checked data, in blocks of columns. A 2-D block has a row for each point, and a 1-D one serves every point."""

    def __init__(self, parts: Parts) -> None:
        self.parts = parts

    def __array__(self, dtype: Any = None, copy: Any = None) -> Floats:
        n = max(len(part) for part in self.parts if part.ndim == 2)
        return np.hstack([np.broadcast_to(part, (n, part.shape[-1])) for part in self.parts], dtype=dtype)


def floats(given: ArrayLike, dtype: np.dtype[Any]) -> Floats:
    """An aligned array of the dtype in C order, which is `given` itself if that is one."""
    if dtype is TRACED:
        return np.array(numbers(given) if (traced := with_traced(given)) is None else traced, dtype, order="C")
    array = given if type(given) is np.ndarray and given.dtype == dtype else numbers(given)
    if array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned:
        return array
    with np.errstate(over="ignore"):
        return array.astype(dtype, order="C")


def unit(n: int, k: int, dtype: Any) -> Floats:
    return np.eye(1, n, k, dtype)[0]


def numbers(given: ArrayLike) -> NDArray[Any]:
    """A plain array of booleans, integers or floats."""
    if any(isinstance(part, np.ndarray) and np.any(getattr(part, "mask", False)) for part in strangers(given)):
        raise TypeError("a masked array would lose its mask: use its .filled(0) or .compressed()")
    if type(given) is not np.ndarray and isinstance(given, Mapping) and not hasattr(type(given), "__array__"):
        raise TypeError(
            f"inputs must be real numbers, not a {type(given).__name__}: gr.value_and_grad takes a plain dict of "
            "arrays, and gr.compile one array"
        )
    array = np.asarray(given)
    if array.dtype.kind == "O" and not any(item is None for item in array.flat):
        array = array.astype(float)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"inputs must be real numbers, not {array.dtype.name}")
    return array


def strangers(given: Any) -> Iterator[Any]:
    """The items of nested lists and tuples that are neither numbers nor plain arrays, such as a pandas Series."""
    if isinstance(given, list | tuple):
        if not _PLAIN.issuperset(map(type, given)):
            for part in given:
                yield from strangers(part)
    elif type(given) not in _PLAIN and not isinstance(given, np.generic):
        yield given


def counted(**named: Parts) -> tuple[int, list[Parts]]:
    """The number of rows, and the arrays. If that is not 1, an array of one row becomes 1-D, to serve every point."""
    counts = {name: len(a) for name, parts in named.items() for a in parts if a.ndim == 2 and len(a) != 1}
    if len(set(counts.values())) > 1:
        raise ValueError(" and ".join(f"{name} has {n} rows" for name, n in counts.items()) + ": give as many, or one")
    n = next(iter(counts.values()), 1)
    return n, [tuple(a[0] if a.ndim == 2 and len(a) != n else a for a in parts) for parts in named.values()]
