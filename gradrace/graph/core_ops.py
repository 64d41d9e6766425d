"""The ops that every engine of ours implements by hand. They are kept few: a new op goes in `further/`."""

from math import inf, pi, sqrt
from typing import Any

from gradrace.graph.entry import POSITIVE, REALS, Op, Product

_ONE, _TWO = (REALS,), (REALS, REALS)


def _pow(m: Any, a: Any, b: Any, y: Any) -> tuple[Any, Any]:
    # At a base of 0 the exponent has no slope. Up to an exponent of 1 that slope rises from 0 infinitely steeply.
    # It is no constant 0, which would last even where the base has only underflowed.
    at_zero = -m.where(b <= 1, m.sqrt(a), y)
    small = m.where(b < 0, abs(a) > 1, 0.0)  # then one power lower may underflow
    # `0 ** (b - 1)` jumps at 1, and has no slope there. The op's own rule would give it 0.
    jump = m.where(b - 1, 0.0, m.where(a, 0.0, m.kink(b - 1)))
    of_base = Product(m.safe_dot(b + jump, a ** m.where(small, b, b - 1)), 1 / m.where(small, a, 1.0))
    return of_base, m.where(m.where(a, 0.0, b >= 0), at_zero, y * m.log(a))


def _shares(m: Any, a: Any, b: Any) -> tuple[Any, Any]:
    """The partials of `maximum(a, b)`. That of the loser is a constant 0, which passes nothing whatever it meets."""
    lead = 0.5 * m.kink(a - b)
    return m.where(a < b, 0.0, 0.5 + lead), m.where(b < a, 0.0, 0.5 - lead)


def _sech_squared(m: Any, a: Any) -> Any:
    """Not `1 - tanh(a)**2`, which cancels in the tails."""
    e = m.exp(m.where(a < 0, 2.0, -2.0) * a)
    return 4 * e / ((1 + e) * (1 + e))


def _bell(m: Any, a: Any) -> Any:
    return 2 / sqrt(pi) * m.exp(-(a * a))


def other_factors(m: Any, terms: list[Any], y: Any) -> list[Any]:
    return terms[len(terms) // 2 :] + terms[: len(terms) // 2]


#: The extra term of `_logsumexp`. It is so low that it drops out of the limit where the others are logarithms of 0.
SPARE_TERM = -3e38


def _logsumexp(m: Any, terms: list[Any], y: Any) -> list[Any]:
    """If all the terms are -inf, a spare one takes the whole share. That costs far less than a guard on each."""
    return [*m.softmax(*terms, m.where(y > -inf, -inf, SPARE_TERM))][:-1]


def _softmax(m: Any, directions: list[Any], ys: list[Any]) -> list[Any]:
    """Its n² partials are never listed. They are symmetric, and this is their product with tangents or adjoints.

    The mean is taken off twice: where one result is nearly 1, the second mean is what rounding took from the first.
    """
    for _ in range(2):
        mean = m.safe_dot(*directions, *ys)
        directions = [direction - mean for direction in directions]
    return list(map(m.safe_dot, directions, ys))


CORE = [
    Op(0, "add", "numpy.add", _TWO, lambda m, a, b, y: (1, 1)),
    Op(1, "sub", "numpy.subtract", _TWO, lambda m, a, b, y: (1, -1)),
    Op(2, "mul", "numpy.multiply", _TWO, lambda m, a, b, y: (b, a)),
    Op(3, "div", "numpy.divide", _TWO, lambda m, a, b, y: (r := 1 / b, Product(r, -y))),
    Op(4, "pow", "numpy.power", (POSITIVE, REALS), _pow),
    Op(5, "maximum", "numpy.maximum", _TWO, lambda m, a, b, y: _shares(m, a, b)),
    Op(6, "minimum", "numpy.minimum", _TWO, lambda m, a, b, y: _shares(m, a, b)[::-1]),
    Op(7, "lt", "numpy.less", _TWO, lambda m, a, b, y: (0, 0)),
    Op(8, "le", "numpy.less_equal", _TWO, lambda m, a, b, y: (0, 0)),
    Op(9, "neg", "numpy.negative", _ONE, lambda m, a, y: (-1,)),
    Op(10, "abs", "numpy.absolute", _ONE, lambda m, a, y: (m.kink(a),)),
    Op(11, "exp", "numpy.exp", _ONE, lambda m, a, y: (y,)),
    Op(12, "log", "numpy.log", (POSITIVE,), lambda m, a, y: (1 / a,)),
    Op(13, "log1p", "numpy.log1p", ((-1.0, inf),), lambda m, a, y: (1 / (1 + a),)),
    Op(14, "expm1", "numpy.expm1", _ONE, lambda m, a, y: (m.exp(a),)),
    Op(15, "sqrt", "numpy.sqrt", (POSITIVE,), lambda m, a, y: (0.5 / y,)),
    Op(16, "sin", "numpy.sin", _ONE, lambda m, a, y: (m.cos(a),)),
    Op(17, "cos", "numpy.cos", _ONE, lambda m, a, y: (-m.sin(a),)),
    Op(18, "tanh", "numpy.tanh", _ONE, lambda m, a, y: (_sech_squared(m, a),)),
    Op(19, "erf", "scipy.special.erf", _ONE, lambda m, a, y: (_bell(m, a),)),
    Op(20, "erfc", "scipy.special.erfc", _ONE, lambda m, a, y: (-_bell(m, a),)),
    Op(21, "sigmoid", "scipy.special.expit", _ONE, lambda m, a, y: (y * m.sigmoid(-a),)),
    Op(22, "softplus", "", _ONE, lambda m, a, y: (m.sigmoid(a),)),
    Op(23, "where", "numpy.where", (REALS,) * 3, lambda m, c, a, b, y: (0, m.where(c, 1, 0), m.where(c, 0, 1))),
    Op(24, "sum", "numpy.sum", (), lambda m, terms, y: [1] * len(terms)),
    Op(25, "dot", "numpy.dot", (), other_factors),
    Op(26, "logsumexp", "scipy.special.logsumexp", (), _logsumexp),
    Op(27, "softmax", "scipy.special.softmax", (), _softmax),
    Op(28, "stop_gradient", "", _ONE, lambda m, a, y: (0,)),
    Op(29, "floor", "numpy.floor", _ONE, lambda m, a, y: (0,)),
]
