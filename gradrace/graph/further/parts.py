"""What the formulas of many ops share."""

from collections.abc import Sequence
from functools import reduce
from typing import Any


def polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    """The constant term comes first."""
    return reduce(lambda total, c: total * x + c, reversed(coefficients))


def side(m: Any, x: Any) -> Any:
    """-1 or 1. Its product with `x` is a size that has no kink at 0."""
    return m.where(x < 0, -1.0, 1.0)
