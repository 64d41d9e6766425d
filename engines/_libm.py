"""The maths under the Python rules, with C's IEEE results where `math` would raise."""

import math
from collections.abc import Callable

import numpy as np


def _ieee(fast: Callable[[float], float], fallback: np.ufunc) -> Callable[[float], float]:
    def function(a: float) -> float:
        try:
            return fast(a)
        except (ArithmeticError, ValueError):
            return _quietly(fallback, a)

    return function


def _quietly(ufunc: np.ufunc, *operands: float) -> float:
    with np.errstate(all="ignore"):
        return float(ufunc(*operands))


exp, expm1 = _ieee(math.exp, np.exp), _ieee(math.expm1, np.expm1)
log, log1p = _ieee(math.log, np.log), _ieee(math.log1p, np.log1p)
sin, cos = _ieee(math.sin, np.sin), _ieee(math.cos, np.cos)
sqrt = _ieee(math.sqrt, np.sqrt)
floor = _ieee(lambda a: math.copysign(math.floor(a), a), np.floor)  # `math` returns an int, which has no -0


def divide(a: float, b: float) -> float:
    return a / b if b else _quietly(np.divide, a, b)


def power(a: float, b: float) -> float:
    try:
        return math.pow(a, b)
    except (ArithmeticError, ValueError):
        return _quietly(np.power, a, b)


def bell(a: float) -> float:
    """The slope of erf. Rounding a * a would cost a * a ulp, so `a` is split and its square kept whole."""
    if abs(a) > 28.0:
        return 0.0
    scaled = a * 134217729.0  # 2**27 + 1, by which Veltkamp's split keeps the leading 26 bits
    high = scaled - (scaled - a)
    return math.exp(-high * high) * (1.1283791670955126 * math.exp((high - a) * (high + a)))
