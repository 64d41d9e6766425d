"""The inverses of the logistic and the normal distribution, and the logarithm of the normal one."""

from itertools import accumulate
from math import inf, log, pi, sqrt
from operator import mul
from typing import Any

from gradrace.graph.entry import REALS, Op
from gradrace.graph.further.parts import polynomial, side


def _logit(m: Any, p: Any) -> Any:
    """`2 * p - 1` is exact from a quarter on, and keeps the digits of the root at a half."""
    low, centred = p < 0.25, 2 * p - 1
    above = m.where(low, m.log(m.where(low, p, 1.0)), m.log1p(m.where(low, 0.0, centred)))
    return above - m.log1p(-m.where(low, p, centred))


def _far_tail(m: Any, x: Any) -> tuple[Any, Any, Any]:
    """Whether `x` is so far below 0 that `ndtr` is its density times a series over `-x`, then `-x`, and the series."""
    a = m.where(is_far := x < -10, -x, 10.0)
    r = 1 / a
    # One op further from the quotient, the terms of the series need no guard each in a backward pass.
    square = m.where(is_far, r * r, 0.0)
    factors = accumulate(range(-1, -32 if m.dtype == "float64" else -12, -2), mul, initial=1)
    return is_far, a, polynomial(square, [*factors])


def _log_ndtr(m: Any, x: Any) -> Any:
    is_far, a, series = _far_tail(m, x)
    tail = 0.5 * m.erfc(m.where(is_far, 0.0, x) * m.where(x < 0, -sqrt(0.5), sqrt(0.5)))
    below = m.log(m.where(is_far, series, m.where(x < 0, tail, 1.0)))
    far = (-0.5 * a) * a - m.log(a) - log(2 * pi) / 2
    return below + m.where(is_far, far, m.log1p(m.where(x < 0, 0.0, -tail)))


def _log_ndtr_slope(m: Any, x: Any, y: Any) -> tuple[Any]:
    is_far, a, series = _far_tail(m, x)
    near = m.where(is_far, 0.0, x)
    return (m.where(is_far, a / series, sqrt(2 / pi) * m.exp(-0.5 * near * near) / m.erfc(-sqrt(0.5) * near)),)


def _inverse_erf(m: Any, t: Any, rest: Any) -> Any:
    """For `t` from 0 to 1, where `rest` is `1 - t`, and the smaller of the two has all its digits.

    A guess that is within 1.2% gets two steps of Halley's method on `log(erfc(y))`, which is nearly a parabola.
    """
    c = m.where(rest, rest, 1.0)
    w = -m.log(c * (1 + t))
    y = t * m.sqrt(w + pi / 4 - 0.92 * m.log1p(0.76 * w))
    for _ in range(2):
        tail = m.erfc(y)
        hazard = 2 / sqrt(pi) * m.exp(-(y * y)) / tail
        step = m.log1p(m.where(t < 0.5, t - m.erf(y), tail - c) / c) / hazard
        y = y + step / (1 + step * (0.5 * hazard - y))
    # The kink leaves the pole without a slope, as no limit could be taken from this branch.
    return m.where(rest, y, inf + m.kink(rest))


def _erfinv(m: Any, x: Any) -> Any:
    sign = side(m, x)
    return sign * _inverse_erf(m, sign * x, 1 - sign * x)


def _ndtri(m: Any, p: Any) -> Any:
    sign = side(m, centred := 2 * p - 1)
    return sqrt(2) * sign * _inverse_erf(m, sign * centred, 2 * m.where(centred < 0, p, 1 - p))


_SHARE = ((0.0, 1.0),)

QUANTILES = [
    Op(54, "logit", "scipy.special.logit", _SHARE, lambda m, p, y: (1 / (p * (1 - p)),), _logit),
    Op(55, "log_ndtr", "scipy.special.log_ndtr", (REALS,), _log_ndtr_slope, _log_ndtr),
    Op(56, "erfinv", "scipy.special.erfinv", ((-1.0, 1.0),), lambda m, x, y: (sqrt(pi) / 2 * m.exp(y * y),), _erfinv),
    Op(57, "ndtri", "scipy.special.ndtri", _SHARE, lambda m, p, y: (sqrt(2 * pi) * m.exp(0.5 * y * y),), _ndtri),
]
