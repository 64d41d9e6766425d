"""The ops that can be made of others. docs/contributing.md says how to add one.

A branch that is not taken is still computed, so each gets operands at which it is finite: a NaN there would be
harmless, but makes `rust-tuned` run the point again. `abs` and `maximum` serve only to decide, as their slopes at a
kink would be wrong for a smooth function.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from math import inf, log, nan, pi
from typing import Any

from gradrace.graph.core_ops import other_factors
from gradrace.graph.entry import REALS, Op, Product


def _polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    """The constant term comes first."""
    return reduce(lambda total, c: total * x + c, reversed(coefficients))


def _safe_dot(m: Any, terms: list[Any]) -> Any:
    def product(a: Any, b: Any) -> Any:
        plain = a * b
        return m.where(m.where(a, b, 0.0), plain, m.where(plain <= inf, plain, 0.0))  # CasADi takes x <= x for 1

    return m.sum(*map(product, terms, terms[len(terms) // 2 :]))


def _extreme(code: int, name: str, function: str, of_two: str, reaches: Callable[[Any, Any], Any]) -> Op:
    """The largest or the least of its operands. Those that tie share the slope equally."""

    def partials(m: Any, terms: list[Any], y: Any) -> list[Any]:
        tied = [reaches(term, y) for term in terms]
        share, shared = 1 / (count := m.sum(*tied)), count > 1
        shares = (m.where(shared, share + m.kink(term - y), 1.0) for term in terms)
        return [m.where(is_tied, own, 0.0) for is_tied, own in zip(tied, shares, strict=True)]

    def decomposition(m: Any, terms: list[Any]) -> Any:
        y = reduce(getattr(m, of_two), terms)
        count = m.sum(*(reaches(term, y) for term in terms))
        # The mean of the gaps that are 0 is 0 too, and its slopes are the equal shares less those of `y`.
        gaps = m.sum(*(m.where(gap := y - term, 0.0, gap) for term in terms))
        return m.where(count > 1, y - gaps / count, y)

    return Op(code, name, function, (), partials, decomposition)


def _kink(m: Any, a: Any) -> Any:
    """The slope of `abs`, which at 0 takes the middle. Its own slope is NaN there, as that of `(-1) ** a` is.

    With 0 in its place, the second derivative of `abs(x) ** 2` at 0 would come out as 0, and not as unknown.
    """
    return m.where(a, m.where(a < 0, -1.0, a > 0), m.pow(-1.0, m.where(a, 0.0, a)) - 1)


def _is_huge(m: Any, a: Any) -> Any:
    """Whether 1 is lost beside it. Its square is in range up to there."""
    return abs(a) > (1e17 if m.dtype == "float64" else 1e8)


def _arcsinh(m: Any, x: Any) -> Any:
    sign, huge = m.where(x < 0, -1.0, 1.0), _is_huge(m, x)
    tame = m.where(huge, 0.0, a := sign * x)
    return sign * (m.log1p(a * (1 + tame / (1 + m.sqrt(1 + tame * tame)))) + m.where(huge, log(2), -0.0))


def _arcsinh_slope(m: Any, x: Any, y: Any) -> tuple[Any]:
    tame = m.where(huge := _is_huge(m, x), 0.0, x)
    return (1 / m.where(huge, abs(x), m.sqrt(1 + tame * tame)),)


def _small_arctan(m: Any, t: Any) -> Any:
    """For `t` from -1 to 1. Two halvings of the angle leave a short series. `t` keeps its size, as it may be tiny."""
    for scale in (1, 1 / 4):
        t = t / (0.5 + m.sqrt(0.25 + scale / 4 * (t * t)))
    return t * _polynomial(t * t, [(-1 / 16) ** k / (2 * k + 1) for k in range(12 if m.dtype == "float64" else 6)])


def _arctan2(m: Any, y: Any, x: Any) -> Any:
    def has_minus_sign(a: Any, zero_matters: Any) -> Any:
        return m.where(a, a, 1 / m.where(zero_matters, a, 1.0)) < 0

    size, corner = m.maximum(abs(x), abs(y)), m.minimum(abs(x), abs(y)) >= inf
    y, x = (m.where(corner, m.where(a < 0, -1.0, 1.0), a) for a in (y, x))
    steep = abs(x) < abs(y)
    t = m.where(steep, -x, y) / m.where(size, m.where(steep, y, x), 1.0)
    t = m.where(size, t, m.sqrt(size))  # 0 at the origin, where it has no slope
    turn = m.where(steep, pi / 2, m.where(has_minus_sign(x, size <= 0), pi, 0.0))
    return _small_arctan(m, t) + m.where(has_minus_sign(y, x <= 0), -turn, turn)


def _arctan2_slopes(m: Any, y: Any, x: Any, angle: Any) -> tuple[Any, Any]:
    # Any size will do that keeps the squares in range. It has to move, or data over it could pass for a lasting zero.
    size = m.where(abs(x) < abs(y), y, x)
    y, x = y / size, x / size
    square = x * x + y * y
    return Product(r := 1 / square / size, x), Product(r, -y)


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
    series = r * _polynomial(r * r, [b / (2 * k * (2 * k - 1)) for k, b in g.terms])
    stirling = (g.z - 0.5) * (m.log(g.z) - 1) + (log(2 * pi) / 2 - 0.5) + series
    rising = reduce(m.mul, (g.small + k for k in range(1, g.n)))
    # At a pole this is 0, and not infinite, as an engine would drop the path of an adjoint that is 0.
    reflected = abs(m.sin(g.angle)) / (pi * m.where(g.shifted, rising, r))
    divisor = m.where(g.negative, reflected, m.where(g.shifted, rising * g.small, 1.0))
    # Those two cancel at the roots, 1 and 2, which have a series of their own.
    gap = x - m.where(x < 1.5, 1.0, 2.0)
    at_root = abs(gap) < (1 / 64 if m.dtype == "float64" else 1 / 4)
    t = m.where(at_root, gap, 0.0)
    main = m.where(at_root, t * _polynomial(t, _ABOUT_TWO), stirling)
    divisor = m.where(at_root, m.where(x < 1.5, x, 1.0), divisor)
    return m.where(g.negative, -1.0, 1.0) * main - m.log(divisor)


def _digamma(m: Any, x: Any, y: Any) -> tuple[Any]:
    g = _Gamma(m, x)
    r = 1 / g.z
    stirling = m.log(g.z) - r * (0.5 + r * _polynomial(r * r, [b / (2 * k) for k, b in g.terms]))
    steps = m.sum(*(1 / (g.small + k) for k in range(1, g.n)))
    reflected = m.where(g.shifted, -steps, r) + pi / m.tan(g.angle)
    return (stirling + m.where(g.negative, reflected, m.where(g.shifted, -(steps + 1 / g.small), 0.0)),)


FURTHER = [
    # A dot product in which a factor of 0 gives 0, whatever it meets. Derivatives are made of it.
    Op(30, "safe_dot", "", (), other_factors, _safe_dot),
    _extreme(31, "amax", "numpy.max", "maximum", lambda term, y: term >= y),
    _extreme(32, "amin", "numpy.min", "minimum", lambda term, y: term <= y),
    Op(33, "tan", "numpy.tan", (REALS,), lambda m, a, y: (1 + y * y,), lambda m, a: m.sin(a) / m.cos(a)),
    Op(34, "arcsinh", "numpy.arcsinh", (REALS,), _arcsinh_slope, _arcsinh),
    Op(35, "arctan2", "numpy.arctan2", (REALS, REALS), _arctan2_slopes, _arctan2),
    Op(36, "gammaln", "scipy.special.gammaln", (REALS,), _digamma, _gammaln),
    Op(37, "kink", "", (REALS,), lambda m, a, y: (m.where(a, 0.0, nan),), _kink),
]
