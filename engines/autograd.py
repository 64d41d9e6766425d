"""The HIPS autograd library, which records numpy's functions on a new tape in every call.

A value is a numpy scalar, or in a batch an array with an entry for each point, so that a batch is taped once. The
inputs are indexed from one array, which has a sparse gradient; a list of inputs costs its length at each read.
`make_vjp` gives the value with the gradient, and is what `value_and_grad` wraps.

Taping costs far more than the arithmetic, so each of our ops is one node. Where autograd has no such function
(softplus, and the ops of many separate operands), it is a `primitive` with a pullback of its own. It runs on one
thread.
"""

import operator
import warnings
from collections.abc import Callable, Sequence
from functools import reduce
from importlib import metadata
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd import make_vjp
from autograd.extend import defvjp, defvjp_argnums, notrace_primitive, primitive
from autograd.scipy import special

import gradrace as gr
from gradrace.compiled.backend import Floats
from gradrace.engines._chunks import chunk
from gradrace.engines._names import ELEMENTARY, as_in_numpy, namesakes

VERSION = metadata.version("autograd")


@primitive
def _sum(*terms: Any) -> Any:
    return reduce(operator.add, terms)


@primitive
def _dot(*args: Any) -> Any:
    return reduce(operator.add, map(operator.mul, args[: len(args) // 2], args[len(args) // 2 :]))


@primitive
def _softplus(a: Any) -> Any:
    return np.maximum(a, 0) + np.log1p(np.exp(-abs(a)))


def _powers(terms: Sequence[Any]) -> tuple[Any, Any, Any]:
    """The largest term `top`, which terms tie with it, and exp(term - top), which is 1 at a tie even if infinite."""
    stacked = np.array(terms)
    top = stacked.max(0)
    ties = stacked == top
    return top, ties, np.exp(np.where(ties, 0, stacked - top))


@primitive
def _logsumexp(*terms: Any) -> Any:
    top, ties, powers = _powers(terms)
    return top + np.log1p((powers - ties).sum(0) + (ties.sum(0, top.dtype) - 1))


def _logsumexp_vjp(argnums: Sequence[int], y: Any, args: Any, options: Any) -> Callable[[Any], Any]:
    *_, powers = _powers(args)
    return lambda g: (powers * (g / powers.sum(0)))[list(argnums)]


@primitive
def _softmax(*terms: Any) -> Any:
    stacked = np.array(terms)
    powers = np.exp(stacked - stacked.max(0))
    return powers / powers.sum(0)


def _softmax_vjp(argnums: Sequence[int], y: Any, args: Any, options: Any) -> Callable[[Any], Any]:
    return lambda g: (y * (g - (g * y).sum(0)))[list(argnums)]


defvjp_argnums(_sum, lambda argnums, y, args, options: lambda g: (g,) * len(argnums))
defvjp_argnums(_dot, lambda argnums, y, args, options: lambda g: [g * args[k - len(args) // 2] for k in argnums])
defvjp_argnums(_logsumexp, _logsumexp_vjp)
defvjp_argnums(_softmax, _softmax_vjp)
defvjp(_softplus, lambda y, a: lambda g: g * -np.expm1(-y))

_EXTRA_RULES: dict[str, Callable[..., Any]] = {
    **as_in_numpy(anp, f"{ELEMENTARY} hypot log2 log10 sinc remainder"),
    **as_in_numpy(special, "gammaln digamma gamma logit erfinv"),
    "amax": lambda *args: anp.max(anp.array(args), 0),
    "amin": lambda *args: anp.min(anp.array(args), 0),
}
EXTRA_OPS = tuple(_EXTRA_RULES)

_RULES: dict[str, Callable[..., Any]] = {
    **namesakes(anp),
    **_EXTRA_RULES,
    "stop_gradient": notrace_primitive(lambda a: a),
    "sub": anp.subtract,
    "mul": anp.multiply,
    "div": anp.divide,
    "pow": anp.power,
    "neg": anp.negative,
    "lt": notrace_primitive(lambda a, b: (a < b).astype(a.dtype)),
    "le": notrace_primitive(lambda a, b: (a <= b).astype(a.dtype)),
    "erf": special.erf,
    "erfc": special.erfc,
    "sigmoid": special.expit,
    "softplus": _softplus,
    "sum": _sum,
    "dot": _dot,
    "logsumexp": _logsumexp,
    "softmax": lambda *terms: map(_softmax(*terms).__getitem__, range(len(terms))),
}


class Taped:
    def __init__(self, graph: gr.Graph, dtype: str) -> None:
        self.graph = graph
        self.chunk = chunk(graph, dtype)
        with np.errstate(over="ignore"):
            self.constants = graph.constants.astype(dtype)

    def evaluate(self, rows: Floats, constants: Floats) -> tuple[Any, Floats]:
        """`rows` has an entry for each input: a number, or one for each point."""

        def function(inputs: Any) -> Any:
            return self.graph.interpret(_RULES, map(inputs.__getitem__, range(len(rows))), constants)

        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Output seems independent of input")
            vjp, value = make_vjp(function)(rows)
            grad = vjp(np.ones_like(value)[()])  # points are independent, so each gets its own gradient
        return value, grad

    def __call__(self, x: Floats) -> tuple[Any, Floats]:
        return self.evaluate(x, self.constants)

    def batch(self, X: Floats) -> tuple[Floats, Floats]:
        constants = np.broadcast_to(self.constants[:, None], (len(self.constants), len(X)))
        values, grads = self.evaluate(X.T.copy(), constants)
        return values, grads.T.copy()


def compile(graph: gr.Graph, *, dtype: str, threads: int) -> Taped:
    return Taped(graph, dtype)
