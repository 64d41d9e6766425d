"""Each op on plain numbers and arrays, so that a function runs untraced too."""

import math
from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

import numpy as np


def _sigmoid(a: Any) -> Any:
    e = np.exp(-np.abs(a))
    return np.where(np.greater_equal(a, 0), 1, e) / (1 + e)


def _logsumexp(*terms: float) -> float:
    *rest, top = np.sort(np.array(terms, float))  # a NaN sorts last
    return top + np.log1p(np.exp(np.subtract(rest, top)).sum()) if math.isfinite(top) else top


def _softmax(*terms: float) -> list[float]:
    e = np.exp(np.subtract(terms, np.max(terms)))
    return list(e / e.sum())


def _dot(*terms: float) -> float:
    return np.dot(*np.array(terms, float).reshape(2, -1))


_RULES: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "pow": np.float_power,
    "neg": np.negative,
    "lt": lambda a, b: np.less(a, b) * 1.0,
    "le": lambda a, b: np.less_equal(a, b) * 1.0,
    "erf": np.vectorize(math.erf, otypes=[float]),
    "erfc": np.vectorize(math.erfc, otypes=[float]),
    "sigmoid": _sigmoid,
    "softplus": lambda a: np.logaddexp(0, a),
    "stop_gradient": lambda a: a,
    "safe_dot": lambda *terms: sum(
        (a * b for a, b in zip(terms, terms[len(terms) // 2 :], strict=False) if a and b), 0.0
    ),
    "amax": lambda *terms: np.max(terms),
    "amin": lambda *terms: np.min(terms),
    "gammaln": lambda a: resolve_name("scipy.special.gammaln")(a),
    "sum": lambda *terms: np.sum(terms, dtype=float),
    "dot": _dot,
    "logsumexp": _logsumexp,
    "softmax": _softmax,
}


@np.errstate(all="ignore")
def evaluate(op: str, *operands: Any) -> Any:
    """The op's IEEE result, with no warning. An op that is not in the table has numpy's name."""
    result = (_RULES.get(op) or getattr(np, op))(*operands)
    return result[()] if isinstance(result, np.ndarray) else result
