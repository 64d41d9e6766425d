"""The tail of erfc, for libraries that have only erf: there 1 - erf(x) loses its digits, and is 0 from x = 6."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import mpmath

#: The tail runs from where 1 - erf(x) has lost three bits, to where erfc underflows.
START, END = 1.0, 28.0

_DEGREE = 9


def _fit() -> tuple[list[float], list[float]]:
    """P and Q, highest power first, whose ratio is exp(x * x) erfc(x) at the Chebyshev nodes of 1 / (x + 3)."""
    mp, n = mpmath.mp.clone(), 2 * _DEGREE
    mp.prec = 256
    low, high = 1 / (END + 3), 1 / (START + 3)
    nodes = [2 / (high + low + (high - low) * mp.cos(mp.pi * (i + 0.5) / n)) - 3 for i in range(n)]
    points = [(x, mp.exp(x * x) * mp.erfc(x)) for x in nodes]
    rows = [[factor * x**k for factor in (1, -y) for k in reversed(range(_DEGREE))] for x, y in points]
    found = list(map(float, mp.lu_solve(mp.matrix(rows), [y * x**_DEGREE for x, y in points])))
    return found[:_DEGREE], [1.0, *found[_DEGREE:]]


_FRACTION = _fit()


def fraction(x: Any, multiply_add: Callable[[Any, Any, Any], Any], number: Callable[[float], Any]) -> list[Any]:
    """The numerator and the denominator of exp(x * x) erfc(x), in a library's own arithmetic."""
    return [reduce(lambda total, c: multiply_add(total, x, c), map(number, part)) for part in _FRACTION]
