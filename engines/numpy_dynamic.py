"""A small define-by-run autograd library on numpy arrays, after the design of Xiu-Zhe Luo's YAAD.

Each op computes its value at once and notes its operands. Its derivative is in a table of rules, and nothing is kept
between calls. The design is meant for arrays, where an op's arithmetic outweighs its note. A scalar graph is its worst
case: a value is a numpy scalar, or in a batch an array with an entry for each point. It runs on one thread.

The module is also a library for arrays: `Variable`, its functions, and `register`, which adds a rule.
docs/engines.md has an example.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from gradrace import Graph
from gradrace.compiled.backend import Floats
from gradrace.engines._chunks import chunk
from gradrace.engines._dynamic import elementwise
from gradrace.engines._dynamic.arrays import concatenate, logsumexp, matmul, softmax, stack, trace
from gradrace.engines._dynamic.elementwise import *  # noqa: F403
from gradrace.engines._dynamic.table import MissingRule
from gradrace.engines._dynamic.variable import Variable, apply, register
from gradrace.engines._names import namesakes

__all__ = ["MissingRule", "Variable", "apply", "register"]
__all__ += ["concatenate", "logsumexp", "matmul", "softmax", "stack", "trace"]
__all__ += elementwise.__all__

VERSION = np.__version__


def _sum(*terms: Any) -> Any:
    return reduce(operator.add, terms)


def _dot(*args: Any) -> Any:
    return _sum(*map(operator.mul, args[: len(args) // 2], args[len(args) // 2 :]))


def _dot_pullback(g: Any, y: Any, *args: Any) -> list[Any]:
    return [g * other for other in args[len(args) // 2 :] + args[: len(args) // 2]]


def _dot_careful(g: Any, y: Any, *args: Any) -> list[Any]:
    return [np.where(g == 0, 0, share) for share in _dot_pullback(g, y, *args)]


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: compare(a, b).astype(a.dtype)


_OPS: dict[str, Callable[..., Any]] = {
    **namesakes(elementwise),
    **{op: partial(apply, getattr(operator, op)) for op in ("add", "sub", "mul", "neg", "abs")},
    "div": partial(apply, operator.truediv),
    "pow": partial(apply, np.power),
    "lt": _comparison(operator.lt),
    "le": _comparison(operator.le),
    "sum": register(_sum, lambda g, y, *terms: (g,) * len(terms), variadic=True),
    "dot": register(_dot, _dot_pullback, careful=[_dot_careful], variadic=True),
    "logsumexp": lambda *terms: logsumexp(stack(terms), 0),
    "softmax": lambda *terms: softmax(stack(terms), 0),
}


class Dynamic:
    def __init__(self, graph: Graph, dtype: str) -> None:
        self.graph = graph
        self.chunk = chunk(graph, dtype)
        with np.errstate(over="ignore"):
            self.constants = graph.constants.astype(dtype)

    def evaluate(self, rows: Floats, constants: Sequence[Any] | Floats) -> tuple[Any, Floats]:
        """`rows` has an entry for each input: a number, or one for each point."""
        inputs, grad = [Variable(row) for row in rows], np.zeros_like(rows)
        with np.errstate(all="ignore"):
            output = self.graph.interpret(_OPS, inputs, constants)
        if not isinstance(output, Variable):
            return output, grad
        output.backward(np.ones_like(output.value))  # points are independent, so each gets its own gradient
        for k, leaf in enumerate(inputs):
            if leaf.grad is not None:
                grad[k] = leaf.grad
        return output.value, grad

    def __call__(self, x: Floats) -> tuple[Any, Floats]:
        return self.evaluate(x, self.constants)

    def batch(self, X: Floats) -> tuple[Floats, Floats]:
        constants = np.broadcast_to(self.constants[:, None], (len(self.constants), len(X)))
        values, grads = self.evaluate(X.T.copy(), constants)
        return values, grads.T.copy()


def compile(graph: Graph, *, dtype: str, threads: int) -> Dynamic:
    return Dynamic(graph, dtype)
