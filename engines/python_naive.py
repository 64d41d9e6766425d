"""Reverse-mode autograd in plain Python, as it is first taught: an object for each value, taped anew on each call.

This is the first of five engines that tell one idea: `python-naive`, `python-indexed`, `numba`, `rust` and `c`.
They use the same names. `forward` computes each op's *value* `y` from its operands `a` and `b`, and the *tape* is the
list of those ops. `backward` walks the tape in reverse, and finds each value's *adjoint* `g`, which is the derivative
of the output with respect to that value. An op adds to each operand's adjoint a *share*: `g` times its *slope* in that
operand. The adjoints of the inputs are then the gradient. The calculus is in `_rules.py`.

Nothing is kept between calls. So compiling is free, and every call pays for an object and a closure per op.
"""

import platform
from collections.abc import Callable, Sequence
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


#: A flat op, such as `floor`, passes no gradient, and so leaves nothing on the tape.
_FLAT = {op: lambda a, rule=rule: Node(rule(a.value)) for op, rule in rules.FLAT.items()}


class Tape:
    """The ops as methods on Nodes. Each appends a step, which hands its result's adjoint back to its operands."""

    def __init__(self) -> None:
        self.steps: list[Callable[[], None]] = []

    def forward(self, graph: Graph, inputs: list[Node], constants: list[float]) -> Node:
        ops = {
            **{op: partial(self.unary, rule) for op, rule in rules.UNARY.items()},
            **{op: partial(self.binary, *rule) for op, rule in rules.BINARY.items()},
            **_FLAT,
            **{op: getattr(self, op) for op in ("where", "sum", "dot", "logsumexp", "softmax")},
        }
        return graph.interpret(ops, inputs, map(Node, constants))

    def backward(self, output: Node) -> None:
        output.adjoint = 1.0
        for step in reversed(self.steps):
            step()

    def weighted(self, y: float, args: tuple[Node, ...], slopes: Sequence[float]) -> Node:
        """A result whose adjoint goes to each operand, times that operand's slope."""
        result = Node(y)

        def step() -> None:
            if g := result.adjoint:
                for arg, slope in zip(args, slopes, strict=False):
                    arg.adjoint += g * slope

        self.steps.append(step)
        return result

    def unary(self, rule: Callable[[float], rules.Pair], a: Node) -> Node:
        y, slope = rule(a.value)
        return self.weighted(y, (a,), (slope,))

    def binary(self, rule: Callable[..., float], pullback: Callable[..., rules.Pair], a: Node, b: Node) -> Node:
        result = Node(rule(a.value, b.value))

        def step() -> None:
            if g := result.adjoint:
                to_a, to_b = pullback(a.value, b.value, result.value, g)
                a.adjoint += to_a
                b.adjoint += to_b

        self.steps.append(step)
        return result

    def where(self, condition: Node, then: Node, otherwise: Node) -> Node:
        return then if condition.value else otherwise

    def sum(self, *args: Node) -> Node:
        return self.weighted(sum([arg.value for arg in args]), args, (1.0,) * len(args))

    def dot(self, *args: Node) -> Node:
        values, half = [arg.value for arg in args], len(args) // 2
        y = sum([values[k] * values[half + k] for k in range(half)])
        return self.weighted(y, args, values[half:] + values[:half])

    def logsumexp(self, *args: Node) -> Node:
        y, slopes = rules.logsumexp([arg.value for arg in args])
        return self.weighted(y, args, slopes)

    def softmax(self, *args: Node) -> list[Node]:
        ys = rules.softmax([arg.value for arg in args])
        results = [Node(y) for y in ys]

        def step() -> None:
            if any(gs := [result.adjoint for result in results]):
                for arg, share in zip(args, rules.softmax_pullback(ys, gs), strict=False):
                    arg.adjoint += share

        self.steps.append(step)
        return results


def compile(graph: Graph, *, dtype: str, threads: int) -> Callable[[Any], tuple[float, list[float]]]:
    if dtype != "float64":
        raise Unsupported("Python's floats are float64")
    constants = graph.constants.tolist()

    def run(x: Any) -> tuple[float, list[float]]:
        tape, inputs = Tape(), [Node(value) for value in x.tolist()]
        output = tape.forward(graph, inputs, constants)
        tape.backward(output)
        return output.value, [node.adjoint for node in inputs]

    return run
