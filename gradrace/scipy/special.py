"""Functions of `scipy.special`. Unlike scipy's own, they also take lists and plain object arrays of traced values."""

from collections.abc import Callable
from math import inf
from typing import Any

import numpy as np
import scipy.special

from gradrace.scipy._operands import floats, is_traced, select
from gradrace.tracing import functions
from gradrace.tracing.advice import absent
from gradrace.tracing.array import Axis, axes_of, rows

__all__ = [
    "beta",
    "betaln",
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfcinv",
    "erfinv",
    "expit",
    "gamma",
    "gammaln",
    "log_expit",
    "log_ndtr",
    "log_softmax",
    "loggamma",
    "logit",
    "logsumexp",
    "ndtr",
    "ndtri",
    "psi",
    "rel_entr",
    "softmax",
    "xlog1py",
    "xlogy",
]


def _handed_over(a: Any) -> Any:
    """numpy does not look for traced values inside a list or a plain object array."""
    hides = isinstance(a, list | tuple) or (not is_traced(a) and getattr(a, "dtype", None) == np.dtype(object))
    return floats(a) if hides else a


def _ufunc(name: str) -> Callable[..., Any]:
    ufunc = getattr(scipy.special, name)

    def function(*args: Any, **options: Any) -> Any:
        return ufunc(*map(_handed_over, args[: ufunc.nin]), *args[ufunc.nin :], **options)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`scipy.special.{name}`, of traced values or plain numbers."
    return function


expit, log_expit, logit = map(_ufunc, ("expit", "log_expit", "logit"))
erf, erfc, erfinv, erfcinv = map(_ufunc, ("erf", "erfc", "erfinv", "erfcinv"))
ndtr, log_ndtr, ndtri = map(_ufunc, ("ndtr", "log_ndtr", "ndtri"))
gamma, gammaln, loggamma, digamma, psi = map(_ufunc, ("gamma", "gammaln", "loggamma", "digamma", "psi"))
beta, betaln = map(_ufunc, ("beta", "betaln"))
xlogy, xlog1py, entr, rel_entr = map(_ufunc, ("xlogy", "xlog1py", "entr", "rel_entr"))


@np.errstate(all="ignore")
def logsumexp(a: Any, axis: Axis = None, b: Any = None, keepdims: bool = False, return_sign: bool = False) -> Any:
    """log(sum(b * exp(a))), without overflow. A term whose weight is 0 adds nothing, even if it is infinite or NaN.

    A negative sum gives NaN. With `return_sign`, the result is the logarithm of the sum's size, and the sum's sign.
    """
    a = np.atleast_1d(floats(a))
    if b is not None:
        b = floats(b)
        if is_traced(b) or not np.all((b >= 0) & (b < inf)):
            a, b = np.broadcast_to(a, shape := np.broadcast_shapes(a.shape, np.shape(b))), np.broadcast_to(b, shape)
        else:
            a, b = select(b, a + np.log(b), -inf), None
    if b is None or not a.size:
        size = functions.logsumexp(rows(a, axis), -1)
        results = [size, select(size > -inf, 1.0, np.exp(np.minimum(size, 0.0)))] if return_sign else [size]
    else:
        total, shift = _shifted_sum(rows(a, axis), rows(b, axis))
        results = [np.log(abs(total)) + shift, np.sign(total)] if return_sign else [np.log(total) + shift]
    if keepdims:
        results = [np.expand_dims(result, axes_of(axis, a.ndim)) for result in results]
    return tuple(results) if return_sign else results[0]


def _shifted_sum(a: Any, b: Any) -> tuple[Any, Any]:
    """sum(b * exp(a - shift)) along the last axis, and a shift that keeps it in range."""
    shift = functions.stop_gradient(_largest(select(b, a, -inf)))
    powers = np.exp(a - shift)
    counts = b
    if is_traced(b):
        # A weight of 0 has a slope too. Where its power overflows, that is infinite, as the slope of a root at 0 is.
        counts = select(b, True, powers < inf)
        b = select(counts, b, np.sqrt(select(counts, 1.0, b)))
    return np.vecdot(b, select(counts, powers, 1.0)), shift[..., 0][()]


def _largest(a: Any) -> Any:
    """The largest of each row as a column, or 0 if it is not finite. Unlike `np.max`, it picks one entry at a tie."""
    while (n := a.shape[-1]) > 1:
        left, right = a[..., : n // 2], a[..., n - n // 2 :]
        a = np.concatenate([select(left < right, right, left), a[..., n // 2 : n - n // 2]], -1)
    return select(abs(a) < inf, a, 0.0)


def softmax(x: Any, axis: Axis = None) -> Any:
    """exp(x) / sum(exp(x)) over `axis`, or over all axes, without overflow."""
    return _over(lambda lines: floats(functions.softmax(lines, -1)), x, axis)


@np.errstate(all="ignore")
def log_softmax(x: Any, axis: Axis = None) -> Any:
    """log(softmax(x)). The largest entry keeps its digits, and so does its slope, however near to 0 they are."""

    def rule(lines: Any) -> Any:
        shifted = lines - _largest(lines)
        return shifted - np.expand_dims(functions.logsumexp(shifted, -1), -1)

    return _over(rule, x, axis)


def _over(rule: Callable[[Any], Any], x: Any, axis: Axis) -> Any:
    """Apply a rule that works along the last axis to any axes, which are merged into one for it."""
    a = np.atleast_1d(x := floats(x))
    axes = axes_of(axis, a.ndim)
    last = range(-len(axes), 0)
    result = np.moveaxis(rule(rows(a, axes)).reshape(np.moveaxis(a, axes, last).shape), last, axes)
    return result if np.ndim(x) else result[0]


def __getattr__(name: str) -> Any:
    raise absent(__name__, name)
