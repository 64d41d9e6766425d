"""The one timing loop, which every engine goes through, in the race and in the gate.

The gate runs this file beside any release of gradrace, so it imports none of it and uses only `f()` and `f.batch()`.
"""

from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

#: A batch of this many points fills the vectors of any instruction set.
FULL_BATCH = 64

#: The number of a check point, and the value and gradient that the engine gave there.
Check = tuple[int, float, list[float]]


class Stopwatch:
    """Wall time since it was made."""

    def __init__(self) -> None:
        self.start = perf_counter()

    def seconds(self) -> float:
        return perf_counter() - self.start


def time_calls(
    f: Any, X: NDArray[Any], data: NDArray[Any] | None = None, batched: bool = False, watch: type[Stopwatch] = Stopwatch
) -> tuple[float, Any, Any]:
    """The seconds for the rows of X, and the values and gradients: all of a batch's, but only the last of a loop's.

    `data` has a row for each point, or is one flat row for all.
    """
    if batched:
        arguments = (X,) if data is None else (X, data)
        started = watch()
        values, grads = f.batch(*arguments)
        return started.seconds(), values, grads
    if data is None:
        points = list(X)
        started = watch()
        for x in points:
            value, grad = f(x)
    else:
        pairs = list(zip(X, data if data.ndim == 2 else [data] * len(X), strict=True))
        started = watch()
        for x, row in pairs:
            value, grad = f(x, row)
    return started.seconds(), [value], [grad]


@dataclass
class Timer:
    """Times calls on rows, and keeps the results at the check points. A row is a point, then any data of its own."""

    n_inputs: int
    check_points: NDArray[Any]
    batched: bool
    shared: NDArray[Any] | None = None  # the data, if one row serves all points
    watch: type[Stopwatch] = Stopwatch
    checks: list[Check] = field(default_factory=list)

    def time(self, f: Any, rows: NDArray[Any], check: int | None = None) -> float:
        """The seconds for the rows. Check point `check` replaces the last, and in a full batch two in other lanes."""
        n = len(rows)
        checked = [0, n // 2 | 1, -1] if self.batched and n >= FULL_BATCH else [-1]
        if check is not None:
            rows[checked] = self.check_points[check]
        X, own = map(np.ascontiguousarray, np.hsplit(rows, [self.n_inputs]))
        seconds, values, grads = self.calls(f, X, own if own.size else self.shared)
        if check is not None:
            self.checks += [(check, float(values[i]), self.kept(grads[i])) for i in checked]
        return seconds

    def kept(self, derivative: Any) -> list[float]:
        numbers: list[float] = derivative.tolist()
        return numbers

    def calls(self, f: Any, X: NDArray[Any], data: NDArray[Any] | None) -> tuple[float, Any, Any]:
        return time_calls(f, X, data, self.batched, self.watch)
