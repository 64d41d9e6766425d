"""The rules of functions that work entry by entry, with broadcasting: each value beside its derivative."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gradrace.engines._dynamic.table import Pullback
from gradrace.engines._dynamic.variable import register

__all__ = ["cos", "erf", "erfc", "exp", "expm1", "log", "log1p", "sigmoid", "sin", "softplus", "sqrt", "tanh"]
__all__ += ["floor", "maximum", "minimum", "stop_gradient", "where"]

_rule = partial(register, elementwise=True)


def _arithmetic(symbol: Callable[..., Any], ufunc: np.ufunc, *pullbacks: Pullback) -> None:
    """The operator is several times faster on scalars. The ufunc is what `array * variable` calls."""
    _rule(symbol, *pullbacks)
    _rule(ufunc, *pullbacks)


def _sigmoid(a: Any) -> Any:
    return np.exp(np.minimum(a, 0)) / (1 + np.exp(-abs(a)))


def _sigmoid_slope(a: Any) -> Any:
    """Not y(1 - y), which is 0 far out in the upper tail."""
    e = np.exp(-abs(a))
    u = 1 + e
    return e / (u * u)


def _softplus(a: Any) -> Any:
    return np.maximum(a, 0) + np.log1p(np.exp(-abs(a)))


def _from_math(function: Callable[[float], float]) -> Callable[[Any], Any]:
    """numpy has no error function."""
    each = np.frompyfunc(function, 1, 1)
    return lambda a: np.asarray(each(a), np.result_type(a, 0.0))[()]


def _bell(a: Any) -> Any:
    """The slope of erf. Rounding a * a would cost a * a ulp, so `a` is split and its square kept whole."""
    wide = np.clip(a, -28.0, 28.0).astype(np.float64)
    high = wide.astype(np.float32).astype(np.float64)
    return (np.exp(-high * high) * (2 / math.sqrt(math.pi) * np.exp((high - wide) * (high + wide)))).astype(a.dtype)


def _to_base(g: Any, y: Any, a: Any, b: Any) -> Any:
    return np.where(b == 0, 0, g * (b * np.power(a, b - 1)))


def _to_exponent(g: Any, y: Any, a: Any, b: Any) -> Any:
    return np.where((a == 0) & (b >= 0), 0, g * (y * np.log(a, dtype=y.dtype)))


def _unless_less(g: Any, a: Any, b: Any) -> Any:
    """`g`, but half of it at a tie, and 0 if `a` is less than `b`, even where `g` is infinite."""
    return np.where(a < b, 0, np.where(a == b, 0.5 * g, g))


_arithmetic(operator.add, np.add, lambda g, y, a, b: g, lambda g, y, a, b: g)
_arithmetic(operator.sub, np.subtract, lambda g, y, a, b: g, lambda g, y, a, b: -g)
_arithmetic(operator.mul, np.multiply, lambda g, y, a, b: g * b, lambda g, y, a, b: g * a)
_arithmetic(operator.truediv, np.divide, lambda g, y, a, b: g / b, lambda g, y, a, b: -(g / b) * y)
_arithmetic(operator.neg, np.negative, lambda g, y, a: -g)
_arithmetic(operator.abs, np.absolute, lambda g, y, a: g * np.sign(a))
_rule(np.power, _to_base, _to_exponent)

exp = _rule(np.exp, lambda g, y, a: g * y)
log = _rule(np.log, lambda g, y, a: g / a)
log1p = _rule(np.log1p, lambda g, y, a: g / (1 + a))
expm1 = _rule(np.expm1, lambda g, y, a: g * np.exp(a))
sqrt = _rule(np.sqrt, lambda g, y, a: g * (0.5 / y))
sin = _rule(np.sin, lambda g, y, a: g * np.cos(a))
cos = _rule(np.cos, lambda g, y, a: -g * np.sin(a))
tanh = _rule(np.tanh, lambda g, y, a: g * (4 * _sigmoid_slope(2 * a)))
erf = _rule(_from_math(math.erf), lambda g, y, a: g * _bell(a))
erfc = _rule(_from_math(math.erfc), lambda g, y, a: -g * _bell(a))
sigmoid = _rule(_sigmoid, lambda g, y, a: g * _sigmoid_slope(a))
softplus = _rule(_softplus, lambda g, y, a: g * _sigmoid(a))
floor = _rule(np.floor, None)
stop_gradient = _rule(lambda a: a, None)

maximum = _rule(np.maximum, lambda g, y, a, b: _unless_less(g, a, b), lambda g, y, a, b: _unless_less(g, b, a))
minimum = _rule(np.minimum, lambda g, y, a, b: _unless_less(g, b, a), lambda g, y, a, b: _unless_less(g, a, b))
where = _rule(np.where, None, lambda g, y, c, a, b: np.where(c, g, 0), lambda g, y, c, a, b: np.where(c, 0, g))
