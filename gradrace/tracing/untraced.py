"""Each op on plain numbers and arrays, so that a function runs untraced too."""

import math
from collections.abc import Callable
from functools import cache, partial
from pkgutil import resolve_name
from typing import Any

import numpy as np

from gradrace.graph.ops import ARITY, TABLE


def _sigmoid(a: Any) -> Any:
    e = np.exp(-np.abs(a))
    return np.where(np.greater_equal(a, 0), 1, e) / (1 + e)


def _logsumexp(terms: np.ndarray) -> Any:
    terms = np.sort(terms)  # a NaN sorts last
    top = terms[..., -1]
    return np.where(np.isfinite(top), top + np.log1p(np.exp(terms[..., :-1] - terms[..., -1:]).sum(-1)), top)


def _softmax(terms: np.ndarray) -> Any:
    e = np.exp(terms - terms.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


#: For the core ops that have no function in the table, or one that gives no floats, takes no axis or imports scipy.
_RULES: dict[str, Callable[..., Any]] = {
    "pow": np.float_power,
    "lt": lambda a, b: np.less(a, b) * 1.0,
    "le": lambda a, b: np.less_equal(a, b) * 1.0,
    "erf": np.vectorize(math.erf, otypes=[float]),
    "erfc": np.vectorize(math.erfc, otypes=[float]),
    "sigmoid": _sigmoid,
    "softplus": lambda a: np.logaddexp(0, a),
    "stop_gradient": np.array,
    "dot": lambda terms: np.vecdot(terms[..., : (n := terms.shape[-1] // 2)], terms[..., n:]),
    "logsumexp": _logsumexp,
    "softmax": _softmax,
}


class PlainOps:
    """The ops as methods on plain numbers, so that an op's decomposition can run untraced."""

    dtype = "float64"

    def __getattr__(self, op: str) -> Callable[..., Any]:
        return partial(evaluate, op)


@cache
def _rule(name: str) -> Callable[..., Any]:
    """The op's entry in `_RULES`, or else its function in the op table, or else its decomposition.

    An op of any number of operands gets them along the last axis of one array.
    """
    op = TABLE[name]
    if name in _RULES:
        return _RULES[name]
    if op.function or not op.decomposition:
        return resolve_name(op.function) if op.arity else partial(resolve_name(op.function), axis=-1)
    run = partial(op.decomposition, PlainOps())
    if op.arity:
        return np.vectorize(lambda *operands: run(*np.array(operands, float)), otypes=[float])
    return partial(np.apply_along_axis, lambda row: run(list(row)), -1)


@np.errstate(all="ignore")
def evaluate(op: str, *operands: Any) -> Any:
    """The op's IEEE result, with no warning. An op of any number of operands takes only scalars."""
    result = _rule(op)(*operands) if ARITY[op] else _rule(op)(np.array(operands, float))
    return result[()] if isinstance(result, np.ndarray) else result


@np.errstate(all="ignore")
def evaluate_rows(op: str, terms: np.ndarray) -> Any:
    """The op of each row along the last axis."""
    return (_rule(op)(*np.moveaxis(terms, -1, 0)) if ARITY[op] else _rule(op)(terms))[()]
