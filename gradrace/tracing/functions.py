"""The functions of the op set. Each takes traced values, plain numbers, or arrays of either."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from gradrace.tracing.array import Axis, TracedArray, across, along, apply, array, contents, record, record_dot, reduced
from gradrace.tracing.untraced import evaluate, evaluate_rows
from gradrace.tracing.var import Var

# Each function first offers its operands to `record`, which returns None for all but flat, traced scalars.


def _is_of_objects(a: Any) -> bool:
    if type(a) is TracedArray:
        return a.dtype.hasobject
    return type(a) is Var or (not isinstance(a, float) and np.asarray(a).dtype.kind == "O")


def _broadcast(op: str, *operands: Any) -> Any:
    for operand in operands:
        if _is_of_objects(operand):
            return apply(op, *operands)
    return evaluate(op, *operands)


def _unary(op: str, doc: str) -> Callable[[Any], Any]:
    def function(x: Any) -> Any:
        return record(op, (x,)) if type(x) is Var else apply(op, x) if _is_of_objects(x) else evaluate(op, x)

    function.__name__ = function.__qualname__ = op
    function.__doc__ = doc
    return function


exp = _unary("exp", "e to the power x.")
expm1 = _unary("expm1", "exp(x) - 1, accurate near 0.")
log = _unary("log", "The natural logarithm.")
log1p = _unary("log1p", "log(1 + x), accurate near 0.")
sqrt = _unary("sqrt", "The square root.")
sin = _unary("sin", "The sine of an angle in radians.")
cos = _unary("cos", "The cosine of an angle in radians.")
tanh = _unary("tanh", "The hyperbolic tangent.")
erf = _unary("erf", "The error function.")
erfc = _unary("erfc", "1 - erf(x), accurate for large x.")
sigmoid = _unary("sigmoid", "1 / (1 + exp(-x)), accurate in both tails.")
softplus = _unary("softplus", "log(1 + exp(x)), without overflow.")
stop_gradient = _unary("stop_gradient", "The same value, through which no gradient passes.")


def maximum(a: Any, b: Any) -> Any:
    """The larger of the two, or NaN if either is. A tie shares the gradient equally."""
    result = record("maximum", (a, b))
    return _broadcast("maximum", a, b) if result is None else result


def minimum(a: Any, b: Any) -> Any:
    """The smaller of the two, or NaN if either is. A tie shares the gradient equally."""
    result = record("minimum", (a, b))
    return _broadcast("minimum", a, b) if result is None else result


def where(condition: Any, then: Any, otherwise: Any) -> Any:
    """`then` where the condition is not 0, else `otherwise`. The other one gets no gradient, not even NaN."""
    result = record("where", (condition, then, otherwise))
    return _broadcast("where", condition, then, otherwise) if result is None else result


def sum(terms: Iterable[Any], axis: Axis = None) -> Any:
    """The sum of any number of terms, as one op."""
    result = record("sum", terms) if axis is None else None
    return reduced(partial(_across, "sum"), _terms(terms), axis) if result is None else result


def logsumexp(terms: Iterable[Any], axis: Axis = None) -> Any:
    """log(sum(exp(terms))) as one op, without overflow. A term of -inf gets a gradient of 0."""
    result = record("logsumexp", terms) if axis is None else None
    return reduced(partial(_across, "logsumexp"), _terms(terms), axis) if result is None else result


def dot(left: Iterable[Any], right: Iterable[Any]) -> Any:
    """The dot product of two sequences of one length, as one op."""
    if (result := record_dot(left, right)) is not None:
        return result
    a, b = _terms(left), _terms(right)
    if a.ndim != 1 or a.shape != b.shape:
        raise ValueError(
            f"gr.dot takes two flat sequences of one length, not shapes {a.shape} and {b.shape}; use a @ b for matrices"
        )
    return _across("dot", a, b)


def softmax(terms: Iterable[Any], axis: int | None = None) -> Any:
    """exp(terms) / sum(exp(terms)) as one op, without overflow. The result is an array of the same shape."""
    results = record("softmax", terms) if axis is None else None
    if results is not None:
        return results
    if not (a := _terms(terms)).size:
        return np.empty(a.shape)
    return (
        _across("softmax", a.ravel()).reshape(a.shape)[()]
        if axis is None
        else along(partial(_across, "softmax"), a, axis)
    )


def _terms(terms: Any) -> np.ndarray:
    is_plain = type(terms) in (list, tuple) and {float, np.float64}.issuperset(map(type, terms))
    return np.array(terms) if is_plain else array(terms)


def _across(op: str, *arrays: np.ndarray) -> Any:
    """Like `across`, but if nothing is traced the result has the dtype float, and not object."""
    if arrays[0].size and TracedArray not in map(type, arrays):
        return evaluate_rows(op, np.ascontiguousarray(np.concatenate(arrays, -1), float))
    result = across(op, *arrays)
    return result if type(result) is Var or contents(result).traced is not None else np.array(result, float)[()]
