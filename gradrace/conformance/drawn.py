"""Arbitrary graphs over the whole op set, on which a right engine agrees with the oracle."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Any

import numpy as np

import gradrace as gr
from gradrace.conformance import oracle
from gradrace.conformance.accuracy import TOLERANCE, relative_error
from gradrace.graph.ops import ARITY
from gradrace.tracing.array import apply
from gradrace.tracing.untraced import evaluate

_KINK = 1e-2  # the least distance from a point where an op or its derivative jumps
_LARGEST = 30.0
MOST_SHOWN = 500  # the ops of a graph that is printed whole


@dataclass(frozen=True)
class Drawn:
    graph: gr.Graph
    x: tuple[float, ...]

    def __str__(self) -> str:
        if len(self.graph) > MOST_SHOWN:
            return f"a graph of {len(self.graph):,} ops and {self.graph.n_values:,} values"
        lines = [f"v{i} = {leaf!r}" for i, leaf in enumerate((*self.x, *self.graph.constants.tolist()))]
        for (op, args), result in zip(self.graph, self.graph.results, strict=False):
            lines.append(f"v{result} = {op}({', '.join(f'v{arg}' for arg in args)})")
        return "\n".join([*lines, f"return v{self.graph.outputs[0]}"])


def draw(rng: Random, max_ops: int, ops: Sequence[str] = gr.OPS) -> Drawn:
    """A graph of about `max_ops` ops at most, and a point that float32 holds and that is far from any kink."""
    number = partial(_number, rng)
    x = tuple(number() for _ in range(rng.randint(1, 6)))

    def fn(inputs: Any) -> Any:
        nodes = list(zip(inputs, x, strict=True))  # each traced value, with what it is at x
        for _ in range(rng.randint(1, max_ops)):
            op = rng.choice(ops)
            count = ARITY[op] or rng.randint(1, 10) * (2 if op.endswith("dot") else 1)
            operands = [nodes[-rng.randint(1, len(nodes))] for _ in range(count)]
            if count > 1 and rng.randint(0, 3) == 3:
                constant = float(rng.randint(-3, 3)) if rng.randint(0, 1) else number()
                operands[rng.randrange(count)] = (constant, constant)
            traced, at_x = zip(*operands, strict=True)
            results = np.atleast_1d(evaluate(op, *at_x))
            if _smooth(op, traced, at_x) and np.all(np.abs(results) <= _LARGEST):
                made = apply(op, *traced)
                nodes += zip(made if op == "softmax" else [made], results.tolist(), strict=True)
        used = [node for node, _ in nodes[len(x) : -1] if rng.randint(0, 2)]
        return gr.dot([*used, nodes[-1][0]], [number() for _ in range(len(used) + 1)]) if used else nodes[-1][0]

    return Drawn(gr.trace(fn, len(x)), x)


def lone(rng: Random, op: str, n_points: int) -> list[Drawn]:
    """One op of distinct inputs, at several points that are far from any kink."""
    count = ARITY[op] or 4
    points: list[tuple[float, ...]] = []

    def fn(inputs: Any) -> Any:
        while len(points) < n_points:
            x = [_number(rng) for _ in range(count)]
            if len(points) % 2:  # so that each side of a kink is met
                x[0] = 0.0 if op == "where" else -x[0] / 4
            if _smooth(op, list(inputs), x) and np.all(np.abs(evaluate(op, *x)) <= _LARGEST):
                points.append(tuple(x))
        return apply(op, *inputs)[1] if op == "softmax" else apply(op, *inputs)

    graph = gr.trace(fn, count)
    return [Drawn(graph, x) for x in points]


def large(n_ops: int) -> Drawn:
    """Products and sums whose operands lie far apart. Every value counts, and nothing cancels."""
    rng, width = np.random.default_rng(0), max(1, n_ops // 8)

    def fn(x: Any) -> Any:
        before, now = x, x * rng.uniform(0.5, 1, width).astype(np.float32)
        for _ in range(3):
            before, now = now, now * rng.permutation(x.tolist()) + rng.permutation(before.tolist())
        now = now * before
        while len(now) > 1:
            now = np.append(now[:-1:2] + now[1::2], now[len(now) // 2 * 2 :])
        return now[0]

    return Drawn(gr.trace(fn, width), tuple((rng.integers(32, 64, width) / 64).tolist()))


def _number(rng: Random) -> float:
    return rng.randint(1, 192) / 64 * rng.choice((1, 1, -1))


def _smooth(op: str, traced: Sequence[Any], at_x: Sequence[float]) -> bool:
    if op in ("maximum", "minimum", "lt", "le"):
        return traced[0] is traced[1] or abs(at_x[0] - at_x[1]) > _KINK
    if op == "pow" and isinstance(traced[1], gr.Var):
        return at_x[0] > _KINK
    if op == "where" and at_x[0] == 0:
        return True
    singular = {"abs": at_x[0], "where": at_x[0], "log": at_x[0], "sqrt": at_x[0], "pow": at_x[0]}
    singular |= {"log1p": 1 + at_x[0], "div": at_x[-1]}
    return abs(singular.get(op, 1.0)) > _KINK


def is_smooth(drawn: Drawn) -> bool:
    """Whether every op is as far from a kink, and its result as moderate, as `draw` keeps them."""
    verdicts = []

    def fn(inputs: Any) -> Any:
        constants = drawn.graph.constants.tolist()
        traced, at_x = [*inputs, *constants], [*drawn.x, *constants]
        for op, args in drawn.graph:
            operands = [at_x[arg] for arg in args]
            results = np.atleast_1d(evaluate(op, *operands))
            verdicts.append(_smooth(op, [traced[arg] for arg in args], operands) and max(abs(results)) <= _LARGEST)
            traced += [-inputs[0] for _ in results]  # `_smooth` asks only which operands are traced, or the same
            at_x += results.tolist()
        return 0.0

    gr.trace(fn, len(drawn.x))
    return all(verdicts)


def well_conditioned(drawn: Drawn) -> bool:
    """Whether the textbook formulas still agree when rounded about as float32 is. If not, draw again."""
    rough = oracle.evaluate(drawn.graph, drawn.x, digits=6)
    return error(drawn, rough.value, rough.grad) < TOLERANCE["float32"] / 100


def error(drawn: Drawn, value: float, grad: Any) -> float:
    """The error of a result. Terms cancel in drawn graphs, so it is relative to the size of the terms."""
    exact = oracle.evaluate(drawn.graph, drawn.x)
    value_error = relative_error(value, exact.value)
    return max(value_error, relative_error(grad, exact.grad, oracle.magnitudes(drawn.graph, drawn.x)))
