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
from gradrace.graph.core_ops import other_factors
from gradrace.graph.ops import ARITY, CORE_OPS, TABLE
from gradrace.tracing.array import apply
from gradrace.tracing.untraced import evaluate

_KINK = 1e-2  # about how far operands stay from a kink, which is a point where an op or its derivative jumps
_BEND = 0.2  # the most that a slope may change over that distance, relative to its size
_LARGEST = 30.0  # the largest size of an op's result
MOST_SHOWN = 500  # a graph of more ops is not printed whole
#: The ops whose operands come in pairs.
PAIRED = {op.name for op in TABLE.values() if op.partials is other_factors}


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
    number, core = partial(_number, rng), [op for op in ops if op in CORE_OPS] or ops
    x = tuple(number() for _ in range(rng.randint(1, 6)))

    def fn(inputs: Any) -> Any:
        nodes = list(zip(inputs, x, strict=True))  # each traced value, with what it is at x
        further_left = 2 + max_ops // 75  # ops outside the core are kept few, as one may decompose into a hundred
        for _ in range(rng.randint(1, max_ops)):
            op = rng.choice(ops if further_left else core)
            further_left -= op not in core
            count = ARITY[op] or rng.randint(1, 10) * (2 if op in PAIRED else 1)
            operands = [nodes[-rng.randint(1, len(nodes))] for _ in range(count)]
            if count > 1 and rng.randint(0, 3) == 3:
                constant = float(rng.randint(-3, 3)) if rng.randint(0, 1) else number()
                operands[rng.randrange(count)] = (constant, constant)
            traced, at_x = zip(*operands, strict=True)
            if _smooth(op, [id(one) if isinstance(one, gr.Var) else None for one in traced], at_x):
                made, results = apply(op, *traced), np.atleast_1d(evaluate(op, *at_x))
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
            # Every other point has its first operand's sign changed, so that each side of a kink is met.
            if len(points) % 2 and all(low <= 0 for low, _ in TABLE[op].domain[:1]):
                x[0] = 0.0 if op == "where" else -x[0] / 4
            if _smooth(op, range(count), x):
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


def _smooth(op: str, names: Sequence[int | None], at_x: Sequence[float]) -> bool:
    """Whether the result is moderate, and no kink, jump or pole is near: the slope is about the same on each side.

    `names` identifies the operands: those with equal names are the same value, and None marks a constant.
    """
    y = np.asarray(evaluate(op, *at_x))
    inside = all(low < v < high for v, (low, high) in zip(at_x, TABLE[op].domain, strict=False))
    inside |= op == "pow" and names[1] is None  # a whole exponent suits any base
    if not inside or not np.all(np.abs(y) <= _LARGEST):
        return False
    if op == "where":
        return not 0 < abs(at_x[0]) <= _KINK
    for name in set(names) - {None}:
        step = _KINK * np.array([other == name for other in names])
        # Equal steps would find the same slope on each side of a jump, from its middle.
        right, left = ((evaluate(op, *at_x + k * step) - y) / (k * _KINK) for k in (1, -2))
        if not np.all(abs(right - left) < _BEND * (1 + np.minimum(abs(right), abs(left)))):
            return False
    return True


def is_smooth(drawn: Drawn) -> bool:
    """Whether every op is as far from a kink, and its result as moderate, as `draw` keeps them."""
    constants, at_x = range(len(drawn.x), drawn.graph.results[0]), all_values(drawn)
    return all(
        _smooth(op, [None if arg in constants else arg for arg in args], [at_x[arg] for arg in args])
        for op, args in drawn.graph
    )


def all_values(drawn: Drawn) -> list[float]:
    """Every value of the graph, by its number."""
    known = [*drawn.x, *drawn.graph.constants.tolist()]
    for op, args in drawn.graph:
        known += np.atleast_1d(evaluate(op, *(known[arg] for arg in args))).tolist()
    return known


def well_conditioned(drawn: Drawn) -> bool:
    """Whether the textbook formulas still agree when rounded about as float32 is. If not, draw again."""
    rough = oracle.evaluate(drawn.graph, drawn.x, digits=6)
    sizes = np.abs([rough.value, *rough.grad])
    subnormal = ((sizes > 0) & (sizes < np.finfo(np.float32).tiny)).any()
    return not subnormal and error(drawn, rough.value, rough.grad) < TOLERANCE["float32"] / 100


def error(drawn: Drawn, value: float, grad: Any) -> float:
    """The error of a result. Terms cancel in drawn graphs, so it is relative to the size of the terms."""
    exact = oracle.evaluate(drawn.graph, drawn.x)
    value_error = relative_error(value, exact.value)
    return max(value_error, relative_error(grad, exact.grad, oracle.magnitudes(drawn.graph, drawn.x)))
