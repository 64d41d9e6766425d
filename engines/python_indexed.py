"""Reverse-mode autograd in plain Python, on a tape that is built once and names each value by its index in a list.

This is the second of five engines that tell one idea, and `python_naive.py` defines the terms. That engine makes
objects and closures on every call. Here compiling looks up each op's rule once, and a call only fills flat lists of
values, slopes and adjoints. That saves the objects, but Python still interprets every step. `numba.py` is next.
"""

import platform
from operator import mul
from typing import Any

from gradrace import Graph, Unsupported
from gradrace.engines import _rules as rules

VERSION = platform.python_version()


class Tape:
    """Values are numbered: the inputs, then the constants, then each op's results. The first two are the leaves."""

    def __init__(self, graph: Graph) -> None:
        self.n_inputs = graph.n_inputs
        self.constants = graph.constants.tolist()
        self.output = graph.outputs[0]
        #: An op's kind, its rule, its operands' indices and its first result's. A binary rule is (value, pullback).
        self.steps: list[tuple[str, Any, tuple[int, ...], int]] = []
        for (op, args), result in zip(graph, graph.results.tolist(), strict=False):
            kind = "unary" if op in rules.UNARY else "binary" if op in rules.BINARY else op
            self.steps.append((kind, rules.UNARY.get(op) or rules.BINARY.get(op), args, result))

    def forward(self, x: list[float]) -> tuple[list[float], list[Any]]:
        """All values, and a stack of the slopes that the backward pass cannot get from them cheaply."""
        values = x + self.constants
        slopes: list[Any] = []
        for kind, rule, args, _ in self.steps:
            if kind == "binary":
                values.append(rule[0](values[args[0]], values[args[1]]))
            elif kind == "unary":
                y, slope = rule(values[args[0]])
                values.append(y)
                slopes.append(slope)
            elif kind == "sum":
                y = 0.0
                for arg in args:
                    y += values[arg]
                values.append(y)
            elif kind == "softmax":
                values += rules.softmax([values[arg] for arg in args])
            elif kind == "dot":
                terms = [values[arg] for arg in args]
                values.append(sum(map(mul, terms, terms[len(terms) // 2 :])))
            elif kind == "where":
                values.append(values[args[1] if values[args[0]] else args[2]])
            elif kind == "logsumexp":
                y, slope_of_each = rules.logsumexp([values[arg] for arg in args])
                values.append(y)
                slopes.append(slope_of_each)
            else:
                values.append(rules.FLAT[kind](values[args[0]]))
        return values, slopes

    def backward(self, values: list[float], slopes: list[Any]) -> list[float]:
        """An op whose adjoint is 0 is skipped, so a NaN or infinite slope in a branch not taken does no harm."""
        adjoints = [0.0] * len(values)
        adjoints[self.output] = 1.0
        for kind, rule, args, result in reversed(self.steps):
            g = adjoints[result]
            if kind == "unary":
                slope = slopes.pop()
                if g:
                    adjoints[args[0]] += g * slope
            elif kind == "softmax":
                end = result + len(args)
                if any(gs := adjoints[result:end]):
                    for arg, share in zip(args, rules.softmax_pullback(values[result:end], gs), strict=False):
                        adjoints[arg] += share
            elif kind == "logsumexp":
                for arg, slope in zip(args, slopes.pop(), strict=False):
                    if g:
                        adjoints[arg] += g * slope
            elif not g:
                continue
            elif kind == "binary":
                a, b = args
                to_a, to_b = rule[1](values[a], values[b], values[result], g)
                adjoints[a] += to_a
                adjoints[b] += to_b
            elif kind == "sum":
                for arg in args:
                    adjoints[arg] += g
            elif kind == "dot":
                for a, b in zip(args, args[len(args) // 2 :], strict=False):
                    adjoints[a] += g * values[b]
                    adjoints[b] += g * values[a]
            elif kind == "where":
                adjoints[args[1] if values[args[0]] else args[2]] += g
        return adjoints

    def __call__(self, x: Any) -> tuple[float, list[float]]:
        values, slopes = self.forward(x.tolist())
        return values[self.output], self.backward(values, slopes)[: self.n_inputs]


def compile(graph: Graph, *, dtype: str, threads: int) -> Tape:
    if dtype != "float64":
        raise Unsupported("Python's floats are float64")
    return Tape(graph)
