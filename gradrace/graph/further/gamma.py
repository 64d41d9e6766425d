"""The gamma function and its kin."""

from collections.abc import Sequence
from functools import reduce
from math import inf, log, nan, pi
from typing import Any

from gradrace.graph.entry import POSITIVE, REALS, Op, Product
from gradrace.graph.further.parts import polynomial

#: Bernoulli's numbers B2 to B16, for Stirling's series.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
#: The series of `gammaln(2 + t) / t`: one less Euler's constant, then `(-1)**k * (zeta(k) - 1) / k`.
_ABOUT_TWO: tuple[float, ...] = (0.42278433509846713, 0.3224670334241132, -0.0673523010531981, 0.020580808427784546)
_ABOUT_TWO += (-0.007385551028673986, 0.0028905103307415234, -0.001192753911703261, 0.0005096695247430425)


class _Gamma:
    """An argument `x` of the gamma function, brought to `z`, where Stirling's series holds.

    A negative one is reflected, and `a` is its size. If that is under `n`, it is shifted up by `n`.
    """

    def __init__(self, m: Any, x: Any) -> None:
        self.n = 8 if m.dtype == "float64" else 4
        self.negative, self.shifted = x < 0, abs(x) < self.n
        self.a = m.where(self.negative, -x, x)
        self.small, self.z = m.where(self.shifted, self.a, 1.0), self.a + m.where(self.shifted, self.n, 0.0)
        #: `pi * a`, less the nearest multiple of `pi`.
        fraction = m.where(self.negative, self.a - m.floor(self.a), 0.25)
        self.angle = pi * (fraction - (fraction > 0.5))
        self.terms = list(enumerate(_BERNOULLI[: self.n], 1))


def _gammaln(m: Any, x: Any) -> Any:
    g = _Gamma(m, x)
    r = 1 / g.z
    series = r * polynomial(r * r, [b / (2 * k * (2 * k - 1)) for k, b in g.terms])
    stirling = (g.z - 0.5) * (m.log(g.z) - 1) + (log(2 * pi) / 2 - 0.5) + series
    rising = reduce(m.mul, (g.small + k for k in range(1, g.n)))
    # At a pole this is 0, and not infinite, as an engine would drop the path of an adjoint that is 0.
    reflected = abs(m.sin(g.angle)) / (pi * m.where(g.shifted, rising, r))
    divisor = m.where(g.negative, reflected, m.where(g.shifted, rising * g.small, 1.0))
    # Those two cancel at the roots, 1 and 2, which have a series of their own.
    gap = x - m.where(x < 1.5, 1.0, 2.0)
    at_root = abs(gap) < (1 / 64 if m.dtype == "float64" else 1 / 4)
    t = m.where(at_root, gap, 0.0)
    main = m.where(at_root, t * polynomial(t, _ABOUT_TWO), stirling)
    divisor = m.where(at_root, m.where(x < 1.5, x, 1.0), divisor)
    return m.where(g.negative, -1.0, 1.0) * main - m.log(divisor)


def _digamma(m: Any, x: Any) -> Any:
    g = _Gamma(m, x)
    r = 1 / g.z
    stirling = m.log(g.z) - r * (0.5 + r * polynomial(r * r, [b / (2 * k) for k, b in g.terms]))
    steps = m.sum(*(1 / (g.small + k) for k in range(1, g.n)))
    reflected = m.where(g.shifted, -steps, r) + pi / m.tan(g.angle)
    return stirling + m.where(g.negative, reflected, m.where(g.shifted, -(steps + 1 / g.small), 0.0))


def _trigamma(m: Any, x: Any, y: Any) -> tuple[Any]:
    g = _Gamma(m, x)
    r = 1 / g.z
    stirling = r * (1 + r * (0.5 + r * polynomial(r * r, [b for _, b in g.terms])))
    steps = [1 / (g.small + k) for k in range(g.n)]
    squares, pole = m.dot(*steps[1:], *steps[1:]), pi / m.sin(g.angle)
    reflected = pole * pole - stirling - m.where(g.shifted, squares, -(r * r))
    return (m.where(g.negative, reflected, stirling + m.where(g.shifted, squares + steps[0] * steps[0], 0.0)),)


def _gamma(m: Any, x: Any) -> Any:
    """As in scipy, a pole below 0 is NaN, and that at 0 has the sign of the zero."""
    whole = m.floor(x)
    sign = m.where(x < 0, m.where(whole < x, m.where(whole - 2 * m.floor(0.5 * whole), -1.0, 1.0), nan), 1.0)
    is_small = abs(x) < 0.5  # where the logarithm is large, and the exponential would magnify its rounding
    size = m.exp(m.gammaln(m.where(is_small, x + 1, x)))
    return m.where(is_small, size / m.where(is_small, x, 1.0), sign * size)


class _Gap:
    """The arguments `a` and `a + b`, shifted up alike to `z` and `z + b`.

    The gamma functions of the two cancel if `b` is small beside `a`, so their differences are formed term by term.
    """

    def __init__(self, m: Any, a: Any, b: Any) -> None:
        self.n = 8 if m.dtype == "float64" else 4
        self.shifted = a < self.n
        self.small, self.z = m.where(self.shifted, a, 1.0), a + m.where(self.shifted, self.n, 0.0)
        self.near, self.far = 1 / self.z, 1 / (self.z + b)
        self.log_ratio, self.drop = m.log1p(b / self.z), b * self.far * self.near
        self.terms = list(enumerate(_BERNOULLI[: self.n], 1))

    def series(self, coefficients: Sequence[float]) -> tuple[Any, Any]:
        """A polynomial of `1 / z**2`, and how much more that is than at `z + b`, over `drop`."""
        near, far = self.near * self.near, self.far * self.far
        value, slope = coefficients[-1], 0.0
        for c in reversed(coefficients[:-1]):
            value, slope = value * near + c, slope * far + value
        return value, slope * (self.near + self.far)


def _unless_negative(m: Any, a: Any) -> Any:
    """`a`, but with NaN for both its value and its slope where it is negative."""
    return a * m.where(a < 0, nan, 1.0)


def _betaln(m: Any, x: Any, y: Any) -> Any:
    a, b = m.where(x < y, y, x), _unless_negative(m, m.where(x < y, x, y))
    g = _Gap(m, m.where(b, a, 1.0), b)
    value, slope = g.series([b / (2 * k * (2 * k - 1)) for k, b in g.terms])
    stirling = g.drop * (value + g.far * slope) - (g.z - 0.5) * g.log_ratio - b * (m.log(g.z + b) - 1)
    # The product of the shift's ratios, less 1.
    shifted = m.where(g.shifted, b, 0.0)
    excess = reduce(lambda total, r: total + r * (1 + total), (shifted / (g.small + k) for k in range(g.n)))
    return m.gammaln(b) + (stirling + m.log1p(excess))


def _rough_betaln(m: Any, a: Any, b: Any) -> Any:
    return m.gammaln(_unless_negative(m, a)) + m.gammaln(_unless_negative(m, b)) - m.gammaln(a + b)


def _digamma_gap(m: Any, a: Any, b: Any) -> Any:
    """`digamma(a) - digamma(a + b)`"""
    g = _Gap(m, a, b)
    slope = g.series([0.0, *(b / (2 * k) for k, b in g.terms)])[1]
    first, *others = (b / (g.small + k + b) / (g.small + k) for k in range(g.n))
    # The quotient's slope by `b` cancels where `a` is small beside it.
    steps = m.sum(m.where(g.small < b, 1 / g.small - 1 / (g.small + b), first), *others)
    return -(g.log_ratio + g.drop * (0.5 + slope) + m.where(g.shifted, steps, 0.0))


def _betaln_slopes(m: Any, a: Any, b: Any, y: Any) -> list[Any]:
    a, b = _unless_negative(m, a), _unless_negative(m, b)
    return [_digamma_gap(m, a, b), _digamma_gap(m, b, a)]


GAMMA = [
    Op(36, "gammaln", "scipy.special.gammaln", (REALS,), lambda m, x, y: (m.digamma(x),), _gammaln),
    Op(51, "digamma", "scipy.special.digamma", (REALS,), _trigamma, _digamma),
    Op(52, "gamma", "scipy.special.gamma", ((-inf, 170.6),), lambda m, x, y: (Product(y, m.digamma(x)),), _gamma),
    Op(53, "betaln", "scipy.special.betaln", (POSITIVE, POSITIVE), _betaln_slopes, _betaln, _rough_betaln),
]
