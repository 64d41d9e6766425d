"""The further ops that numpy has."""

from collections.abc import Callable
from math import inf, log, nan, pi
from typing import Any

from gradrace.graph.entry import POSITIVE, REALS, Op, Product
from gradrace.graph.further.parts import polynomial, side


def _is_huge(m: Any, a: Any) -> Any:
    """Whether `a` is so large that adding 1 changes nothing. The square of any smaller number is in range."""
    return abs(a) > (1e17 if m.dtype == "float64" else 1e8)


def _arcsinh(m: Any, x: Any) -> Any:
    sign, huge = side(m, x), _is_huge(m, x)
    tame = m.where(huge, 0.0, a := sign * x)
    return sign * (m.log1p(a * (1 + tame / (1 + m.sqrt(1 + tame * tame)))) + m.where(huge, log(2), -0.0))


def _arcsinh_slope(m: Any, x: Any, y: Any) -> Any:
    tame = m.where(huge := _is_huge(m, x), 0.0, x)
    return 1 / m.where(huge, abs(x), m.sqrt(1 + tame * tame))


def _small_arctan(m: Any, t: Any) -> Any:
    """For `t` from -1 to 1. Two halvings of the angle leave a short series. `t` keeps its size, as it may be tiny."""
    for scale in (1, 1 / 4):
        t = t / (0.5 + m.sqrt(0.25 + scale / 4 * (t * t)))
    return t * polynomial(t * t, [(-1 / 16) ** k / (2 * k + 1) for k in range(12 if m.dtype == "float64" else 6)])


def _arctan2(m: Any, y: Any, x: Any) -> Any:
    def has_minus_sign(a: Any, zero_matters: Any) -> Any:
        return m.where(a, a, 1 / m.where(zero_matters, a, 1.0)) < 0

    size, corner = m.maximum(abs(x), abs(y)), m.minimum(abs(x), abs(y)) >= inf
    y, x = (m.where(corner, side(m, a), a) for a in (y, x))
    steep = abs(x) < abs(y)
    t = m.where(steep, -x, y) / m.where(size, m.where(steep, y, x), 1.0)
    sign = m.where(has_minus_sign(y, x <= 0), -1.0, 1.0)
    t = m.where(size, t, sign * m.sqrt(size))  # 0 at the origin, where it has no slope
    turn = m.where(steep, pi / 2, m.where(has_minus_sign(x, size <= 0), pi, 0.0))
    return _small_arctan(m, t) + m.where(turn, sign * turn, -0.0)


def _arctan2_slopes(m: Any, y: Any, x: Any, angle: Any) -> tuple[Any, Any]:
    # Any size will do that keeps the squares in range. It has to move, or data over it could pass for a lasting zero.
    size = m.where(abs(x) < abs(y), y, x)
    y, x = y / size, x / size
    square = x * x + y * y
    return Product(r := 1 / square / size, x), Product(r, -y)


def _arctan_slope(m: Any, x: Any, y: Any) -> Product:
    return Product(root := _arcsinh_slope(m, x, y), root)


def _cosine(m: Any, sine: Any) -> Any:
    """`sqrt(1 - sine**2)`. Written with a single root, its slope at 1 would be an infinite adjoint times 0."""
    return m.sqrt(1 - sine) * m.sqrt(1 + sine)


def _arcsin(m: Any, x: Any) -> Any:
    return m.arctan2(x, _cosine(m, x))


def _arccos(m: Any, x: Any) -> Any:
    return m.arctan2(_cosine(m, x), x)


def _sinh(m: Any, x: Any) -> Any:
    """From half the argument, as `exp(x)` overflows before `sinh(x)` does."""
    up, down = m.expm1(half := 0.5 * x), m.expm1(-half)
    return (up - down) * (1 + 0.5 * (up + down))


def _cosh(m: Any, x: Any) -> Any:
    """The slope of `exp(x) + exp(-x)` would cancel near 0."""
    gap = m.expm1(half := 0.5 * x) - m.expm1(-half)
    return 1 + (0.5 * gap) * gap


def _arccosh(m: Any, x: Any) -> Any:
    return 2 * m.arcsinh(m.sqrt(0.5 * (x - 1)))


def _arctanh(m: Any, x: Any) -> Any:
    return 0.5 * (m.log1p(x) - m.log1p(-x))


def _hypot(m: Any, a: Any, b: Any) -> Any:
    """A power of two keeps the squares in range. They are guarded as those of `np.linalg.norm` are."""
    double, size = m.dtype == "float64", m.maximum(abs(a), abs(b))
    scale = m.where(size > (1e153 if double else 1e18), 2.0 ** (-520 if double else -66), 1.0)
    # In two steps, as one would take the smaller leg's adjoint out of range.
    for low, power in ((1e-146, 300), (1e-230, 600)) if double else ((1e-15, 40), (1e-27, 80)):
        scale = m.where(size < low, 2.0**power, scale)
    a, b = a * scale, b * scale
    return m.sqrt(m.where(squares := m.dot(a, b, a, b), squares, 0.0)) / scale


def _hypot_slopes(m: Any, a: Any, b: Any, y: Any) -> list[Any]:
    return [m.where(y, leg / m.where(y, y, 1.0), m.kink(leg)) for leg in (a, b)]


def _polished(m: Any, y: Any, change: Any) -> Any:
    """`y`, changed in its last digits alone. So the `floor` of an exact root or logarithm is on numpy's step."""
    return y + m.stop_gradient(m.where(abs(change) < (5e-16 if m.dtype == "float64" else 3e-7) * abs(y), change, -0.0))


def _logarithm(code: int, base: int) -> Op:
    def decomposition(m: Any, x: Any) -> Any:
        y = m.log(x) / log(base)
        return _polished(m, y, m.floor(y + 0.5) - y)

    return Op(code, f"log{base}", f"numpy.log{base}", (POSITIVE,), lambda m, x, y: (1 / log(base) / x,), decomposition)


def _cbrt(m: Any, x: Any) -> Any:
    sign = side(m, m.where(x, x, 1 / x))  # that of -0.0 too
    root = (sign * x) ** (1 / 3)
    return sign * _polished(m, root, m.floor(root + 0.5) - root)


class _Sinc:
    """`sin(pi * x) / (pi * x)`. The angle is reduced exactly, and near 0, where the slope cancels, it is a series."""

    def __init__(self, m: Any, x: Any) -> None:
        self.is_small = abs(x) < 0.25
        self.small, self.large = m.where(self.is_small, x, 0.0), m.where(self.is_small, 1.0, x)
        turns = m.floor(self.large)
        turns = turns + (self.large - turns > 0.5)
        self.angle, self.sign = pi * (self.large - turns), m.where(turns - 2 * m.floor(0.5 * turns), -1.0, 1.0)
        self.series = [1.0]
        for k in range(2, 18 if m.dtype == "float64" else 10, 2):
            self.series.append(-self.series[-1] * pi * pi / (k * (k + 1)))


def _sinc(m: Any, x: Any) -> Any:
    s = _Sinc(m, x)
    return m.where(s.is_small, polynomial(s.small * s.small, s.series), s.sign / pi * m.sin(s.angle) / s.large)


def _rough_sinc(m: Any, x: Any) -> Any:
    return m.where(x, m.sin(angle := pi * x) / angle, 1.0)


def _sinc_slope(m: Any, x: Any, y: Any) -> tuple[Any]:
    s = _Sinc(m, x)
    series = s.small * polynomial(s.small * s.small, [2 * k * c for k, c in enumerate(s.series)][1:])
    return (m.where(s.is_small, series, (s.sign * m.cos(s.angle) - y) / s.large),)


def _remainder(m: Any, x: Any, y: Any) -> Any:
    """Long division, in which each product and difference is exact, so `1 % 0.1` is just under 0.1.

    The divisor is cut in two by its exponent, as some libraries would cancel the usual `c - (c - y)`. The quotient is
    taken off a large digit at a time, and gives NaN if it is over about 4e22, or 1e21 in float32.
    """
    digit, count = (2.0**25, 3) if m.dtype == "float64" else (2.0**10, 7)
    x_side, y_side = side(m, x), side(m, y)
    a, b = x_side * x, y_side * y
    unit = 2.0 ** m.floor(m.log(b) / log(2)) / (2 * digit)
    high = m.floor(b / unit) * unit
    rest, low = a, b - high
    for place in (digit**k for k in reversed(range(count))):
        quotient = m.floor(rest / b / place) * place
        rest = (rest - quotient * high) - quotient * low
    rest = m.where(a < b, a, rest + m.where(rest < 0, b, 0.0)) * m.where(a / b < digit**count, 1.0, nan)
    return y_side * m.where(m.where(rest, x_side - y_side, 0.0), b - rest, x_side * y_side * rest + 0.0)


def _remainder_slopes(m: Any, x: Any, y: Any, rest: Any) -> tuple[Any, Any]:
    return m.where(rest <= inf, 1.0, nan), -m.floor((x - rest) / y + 0.5)


def _unary(
    code: int, name: str, domain: tuple[float, float], slope: Callable[..., Any], rule: Callable[..., Any]
) -> Op:
    return Op(code, name, f"numpy.{name}", (domain,), lambda m, x, y: (slope(m, x, y),), rule)


_EXP_IS_FINITE = (-709.78, 709.78)

ELEMENTARY = [
    _unary(33, "tan", REALS, lambda m, x, y: 1 + y * y, lambda m, x: m.sin(x) / m.cos(x)),
    _unary(34, "arcsinh", REALS, _arcsinh_slope, _arcsinh),
    Op(35, "arctan2", "numpy.arctan2", (REALS, REALS), _arctan2_slopes, _arctan2),
    _unary(38, "arctan", REALS, _arctan_slope, lambda m, x: m.arctan2(x, 1.0)),
    _unary(39, "arcsin", (-1.0, 1.0), lambda m, x, y: 1 / _cosine(m, x), _arcsin),
    _unary(40, "arccos", (-1.0, 1.0), lambda m, x, y: -1 / _cosine(m, x), _arccos),
    _unary(41, "sinh", _EXP_IS_FINITE, lambda m, x, y: m.cosh(x), _sinh),
    _unary(42, "cosh", _EXP_IS_FINITE, lambda m, x, y: m.sinh(x), _cosh),
    _unary(43, "arccosh", (1.0, inf), lambda m, x, y: 1 / m.sqrt(x - 1) / m.sqrt(x + 1), _arccosh),
    _unary(44, "arctanh", (-1.0, 1.0), lambda m, x, y: 1 / ((1 - x) * (1 + x)), _arctanh),
    Op(45, "hypot", "numpy.hypot", (REALS, REALS), _hypot_slopes, _hypot),
    _logarithm(46, 2),
    _logarithm(47, 10),
    _unary(48, "cbrt", REALS, lambda m, x, y: Product(1 / (3 * y), 1 / y), _cbrt),
    Op(49, "sinc", "numpy.sinc", (REALS,), _sinc_slope, _sinc, _rough_sinc),
    Op(50, "remainder", "numpy.remainder", ((-1e12, 1e12), (1e-9, inf)), _remainder_slopes, _remainder),
]
