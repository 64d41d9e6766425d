"""Reverse-mode autograd in plain Python, as it is first taught: an object for each value, taped anew on each call.

This is the first of five engines that tell one idea: `python-naive`, `python-indexed`, `numba`, `rust` and `c`.
They use the same names. `forward` computes each op's *value* `y` from its operands `a` and `b`, and the *tape* is the
list of those ops. `backward` walks the tape in reverse, and finds each value's *adjoint* `g`, which is the derivative
of the output with respect to that value. An op adds to each operand's adjoint a *share*: `g` times its *slope* in that
operand. The adjoints of the inputs are then the gradient. The calculus is in `_rules.py`.

Nothing is kept between calls. So compiling is free, and every call pays for an object and a closure per op.
"""

import platform
from collections.abc import Callable
from functools import partial
from typing import Any

from gradrace import Graph, Unsupported
from gradrace.engines import _rules as rules

VERSION = platform.python_version()


class Node:
    __slots__ = ("adjoint", "value")

    def __init__(self, value: float) -> None:
        self.value = value
        self.adjoint = 0.0


#: These leave nothing on the tape.
_FLAT = {op: lambda a, rule=rule: Node(rule(a.value)) for op, rule in rules.FLAT.items()}


class Tape:
    """The ops as methods on Nodes. Each appends the step that undoes it."""

    def __init__(self) -> None:
        self.steps: list[Callable[[], None]] = []

    def weighted(self, value: float, operands: tuple[Node, ...], slopes: Any) -> Node:
        """A result whose adjoint goes to each operand, times that operand's slope."""
        result = Node(value)

        def backward() -> None:
            if g := result.adjoint:
                for operand, slope in zip(operands, slopes, strict=False):
                    operand.adjoint += g * slope

        self.steps.append(backward)
        return result

    def unary(self, rule: Callable[[float], rules.Pair], a: Node) -> Node:
        value, slope = rule(a.value)
        return self.weighted(value, (a,), (slope,))

    def binary(self, rule: Callable[..., float], pullback: Callable[..., rules.Pair], a: Node, b: Node) -> Node:
        result = Node(rule(a.value, b.value))

        def backward() -> None:
            if g := result.adjoint:
                to_a, to_b = pullback(a.value, b.value, result.value, g)
                a.adjoint += to_a
                b.adjoint += to_b

        self.steps.append(backward)
        return result

    def where(self, condition: Node, then: Node, otherwise: Node) -> Node:
        return then if condition.value else otherwise

    def sum(self, *terms: Node) -> Node:
        return self.weighted(sum([term.value for term in terms]), terms, (1.0,) * len(terms))

    def dot(self, *terms: Node) -> Node:
        values, n = [term.value for term in terms], len(terms) // 2
        value = sum([values[k] * values[n + k] for k in range(n)])
        return self.weighted(value, terms, values[n:] + values[:n])

    def logsumexp(self, *terms: Node) -> Node:
        value, slopes = rules.logsumexp([term.value for term in terms])
        return self.weighted(value, terms, slopes)

    def softmax(self, *terms: Node) -> list[Node]:
        values = rules.softmax([term.value for term in terms])
        results = [Node(value) for value in values]

        def backward() -> None:
            if any(gs := [result.adjoint for result in results]):
                for term, share in zip(terms, rules.softmax_pullback(values, gs), strict=False):
                    term.adjoint += share

        self.steps.append(backward)
        return results

    def ops(self) -> dict[str, Callable[..., Any]]:
        return {
            **{op: partial(self.unary, rule) for op, rule in rules.UNARY.items()},
            **{op: partial(self.binary, *rule) for op, rule in rules.BINARY.items()},
            **_FLAT,
            **{op: getattr(self, op) for op in ("where", "sum", "dot", "logsumexp", "softmax")},
        }


def compile(graph: Graph, *, dtype: str, threads: int) -> Callable[[Any], tuple[float, list[float]]]:
    if dtype != "float64":
        raise Unsupported("Python's floats are float64")
    constants = graph.constants.tolist()

    def gradient(x: Any) -> tuple[float, list[float]]:
        tape, inputs = Tape(), [Node(value) for value in x.tolist()]
        output = graph.interpret(tape.ops(), inputs, map(Node, constants))
        output.adjoint = 1.0
        for backward in reversed(tape.steps):
            backward()
        return output.value, [node.adjoint for node in inputs]

    return gradient
