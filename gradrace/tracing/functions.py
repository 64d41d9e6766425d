"""The functions of the op set. Each takes traced values, plain numbers, or arrays of either."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from gradrace._rust import record, record_dot
from gradrace.graph.ops import OPCODE
from gradrace.tracing.array import (
    RULES,
    Axis,
    TracedArray,
    along,
    apply,
    elementwise,
    inner,
    log_total_exp,
    map_rows,
    objects,
    total,
    wrap,
)
from gradrace.tracing.untraced import evaluate
from gradrace.tracing.var import Var

# Each function first offers its operands to `record`, which returns None for all but flat, traced scalars.
_MAXIMUM, _MINIMUM, _WHERE = OPCODE["maximum"], OPCODE["minimum"], OPCODE["where"]
_SUM, _LOGSUMEXP, _SOFTMAX = OPCODE["sum"], OPCODE["logsumexp"], OPCODE["softmax"]


def _broadcast(op: str, *operands: Any) -> Any:
    for operand in operands:
        if type(operand) is Var or (not isinstance(operand, float) and np.asarray(operand).dtype.kind == "O"):
            return elementwise(RULES[op], operands)
    return evaluate(op, *operands)


def _unary(op: str, doc: str) -> Callable[[Any], Any]:
    opcode = OPCODE[op]

    def function(x: Any) -> Any:
        return record(opcode, (x,)) if type(x) is Var else _broadcast(op, x)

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


def maximum(a: Any, b: Any) -> Any:
    """The larger of the two, or NaN if either is. A tie shares the gradient equally."""
    result = record(_MAXIMUM, (a, b))
    return _broadcast("maximum", a, b) if result is None else result


def minimum(a: Any, b: Any) -> Any:
    """The smaller of the two, or NaN if either is. A tie shares the gradient equally."""
    result = record(_MINIMUM, (a, b))
    return _broadcast("minimum", a, b) if result is None else result


def where(condition: Any, then: Any, otherwise: Any) -> Any:
    """`then` where the condition is not 0, else `otherwise`. The other one gets no gradient, not even NaN."""
    result = record(_WHERE, (condition, then, otherwise))
    return _broadcast("where", condition, then, otherwise) if result is None else result


def sum(terms: Iterable[Any], axis: Axis = None) -> Any:
    """The sum of any number of terms, as one op."""
    result = record(_SUM, terms) if axis is None else None
    return _reduce(total, terms, axis) if result is None else result


def logsumexp(terms: Iterable[Any], axis: Axis = None) -> Any:
    """log(sum(exp(terms))) as one op, without overflow. A term of -inf gets a gradient of 0."""
    result = record(_LOGSUMEXP, terms) if axis is None else None
    return _reduce(log_total_exp, terms, axis) if result is None else result


def dot(left: Iterable[Any], right: Iterable[Any]) -> Any:
    """The dot product of two sequences of one length, as one op."""
    result = record_dot(left, right)
    return inner(_vector(left), _vector(right)) if result is None else result


def softmax(terms: Iterable[Any], axis: int | None = None) -> Any:
    """exp(terms) / sum(exp(terms)) as one op, without overflow. The result is an array of the same shape."""
    results = record(_SOFTMAX, terms) if axis is None else None
    if results is not None:
        return results.view(TracedArray)
    array = objects(terms)
    result = np.empty(array.shape, object)
    if axis is None and array.size:
        result.reshape(-1)[:] = apply("softmax", *array.flat)
    elif array.size:
        rows = np.moveaxis(array, normalize_axis_index(axis or 0, array.ndim), -1)
        results = np.array(map_rows(RULES["softmax"], rows).tolist(), object)
        np.moveaxis(result, axis or 0, -1)[...] = results.reshape(rows.shape)
    return _narrowed(wrap(result))


def _scalars(*operands: Any) -> bool:
    return {Var, float, int}.issuperset(map(type, operands))


def _vector(terms: Iterable[Any]) -> list[Any]:
    if isinstance(terms, list | tuple) and _scalars(*terms):
        return list(terms)
    array = objects(terms)
    if array.ndim != 1:
        raise ValueError(f"gr.dot takes two flat sequences, not shape {array.shape}; use a @ b for matrices")
    return array.tolist()


def _reduce(rule: Callable[[Any], Any], terms: Iterable[Any], axis: Axis) -> Any:
    if axis is not None:
        return _narrowed(along(rule, terms, axis))
    flat = isinstance(terms, list | tuple) and _scalars(*terms)
    return rule(terms if flat else objects(terms).ravel().tolist())


def _narrowed(result: Any) -> Any:
    """An array with nothing traced in it is an array of floats."""
    if isinstance(result, np.ndarray) and Var not in map(type, result.flat):
        return np.array(result, float)
    return result
