"""Whether a difference from the plain engine is a fault.

Each number is judged by itself, so a small slope cannot hide behind a large one. One that is not close to the plain
engine's is a fault unless one of these explains it:

1. Rounding. The plain engine runs again in float64, with each use of each operand off by a few ulp. That shows how far
   rounding can move the number, be it through cancellation or across a kink.
2. The plain engine is no better. Where it overflows, underflows or meets a pole, the oracle decides.
3. The terms of a slope cancel, by a symmetry that no shake breaks, as in `x / (x - x / 3)`. The oracle has their size.
4. A sum overflows in some orders of its terms and not in others.
"""

from functools import cache, cached_property, lru_cache, partial
from types import SimpleNamespace
from unittest import mock

import numpy as np

import gradrace as gr
from gradrace.compiled import compile_with, loader
from gradrace.conformance import oracle
from gradrace.graph.ops import OPCODE
from gradrace.tracing import untraced

CLOSE = {"float64": 1e-12, "float32": 2e-4}
SHAKE_ULP, MOST_SHAKES = 16, 40
#: How far past the largest of the shakes a number may lie. In a chaotic map they have a long tail.
SPREAD = 8
#: For the seeds and the weights.
MORE_FACTORS = 100
PLAIN = loader.load(loader.resolve("rust"))


def shaken(graph):
    """The graph with more data: a factor for each operand of each op."""
    n_given, n, counts = graph.n_inputs + graph.n_data, len(graph.operands), np.diff(graph.offsets)
    products_before = np.repeat(graph.offsets[1:], np.diff(graph.results))
    number = np.arange(graph.n_values) + n * (np.arange(graph.n_values) >= n_given)
    number[graph.results[0] :] += products_before
    opcodes, lengths, operands = [], [], []
    for opcode, start, count, result in zip(graph.opcodes, graph.offsets, counts, graph.results, strict=False):
        uses = np.arange(start, start + count)
        operands += [np.stack([number[graph.operands[uses]], n_given + uses], 1).ravel()]
        operands += [number[result] - count + np.arange(count)]
        opcodes += [OPCODE["mul"]] * count + [opcode]
        lengths += [2] * count + [count]
    return gr.Graph(
        n_inputs=graph.n_inputs,
        n_data=graph.n_data + n,
        constants=graph.constants,
        opcodes=np.array(opcodes, np.uint8),
        offsets=np.cumsum([0, *lengths]),
        operands=np.concatenate([np.zeros(0, int), *operands]),
        outputs=tuple(number[list(graph.outputs)]),
        output_shape=graph.output_shape,
    )


def _capped(rule):
    """mpmath would work for ever on `exp(exp(1e300))`, so no value is let past 2^4,000."""

    def capped(*operands):
        value, partials = rule(*operands)
        return (oracle.mp.sign(value) * _CAP if abs(value) > _CAP else value), partials

    return capped


_CAP = oracle.mp.mpf(2) ** 4_000
_RULES = {op: _capped(rule) for op, rule in oracle.RULES.items()}


def _sizes(graph, x):
    return oracle.Answer(0.0, oracle.magnitudes(graph, x))


def _oracle_nearby(n_inputs, ask):
    """An engine that asks the oracle a hair off the point, where no computed zero meets a pole."""

    def compile(graph, **settings):
        @cache
        def at(point):
            x = np.array(point)
            x[:n_inputs] += (x[:n_inputs] == 0) * np.linspace(1e-300, 2e-300, n_inputs)
            with mock.patch.dict(oracle.RULES, _RULES):
                answer = ask(graph, x)
            return answer.value, answer.grad

        return lambda x: at(tuple(x))

    return SimpleNamespace(compile=compile)


@lru_cache(maxsize=5)
def _compiled(graph, what):
    if ask := {"oracle": partial(oracle.evaluate, digits=170), "sizes": _sizes}.get(what):
        return compile_with(_oracle_nearby(graph.n_inputs, ask), graph, "float64", 1)
    return compile_with(PLAIN, shaken(graph), "float64", 1) if what == "shaken" else compile_with(PLAIN, graph, what, 1)


@np.errstate(all="ignore")
def may_overflow_by_order(program, n_points):
    """Whether some sum has finite terms of both signs, and those of one sign alone overflow."""
    found, largest = [], np.finfo(program.dtype).max

    def rule(op, *operands):
        if op in ("sum", "dot"):
            terms = np.prod(np.reshape(operands, (2 if op == "dot" else 1, -1)) / 1.0, axis=0)
            above, below = terms[terms > 0].sum(), -terms[terms < 0].sum()
            found.append(np.isfinite(operands).all() and min(above, below) > 0 and max(above, below) > largest)
        return untraced.evaluate(op, *operands)

    for point in range(n_points):
        x = [*program.flat("input", point), *program.flat("data", point)]
        program.graph.interpret({op: partial(rule, op) for op in gr.OPS}, x)
    return any(found)


class Judge:
    """Of what one method returns for one graph."""

    def __init__(self, graph, dtype, method, has_slopes):
        self.graph, self.dtype, self.method = graph, dtype, method
        with np.errstate(all="ignore"):
            self.plain = method(_compiled(graph, dtype))
        self.noise, self.shakes = np.zeros_like(self.plain), 0
        self.undefined = has_slopes and np.isnan(self.plain).any()

    @cached_property
    def double(self):
        return self.method(_compiled(self.graph, "float64"))

    @cached_property
    def exact(self):
        return self.method(_compiled(self.graph, "oracle"))

    @cached_property
    def sizes(self):
        return np.nan_to_num(np.abs(self.method(_compiled(self.graph, "sizes"))), posinf=0)

    def shake(self):
        self.shakes += 1
        errors = np.random.default_rng(self.shakes).uniform(-1, 1, len(self.graph.operands) + MORE_FACTORS)
        factors = 1 + errors * SHAKE_ULP * float(np.finfo(self.dtype).eps)
        moved = np.abs(self.method(_compiled(self.graph, "shaken"), factors) - self.double)
        self.noise = np.maximum(self.noise, np.nan_to_num(moved, nan=np.inf, posinf=np.inf))

    def near(self, got, want, spread=1):
        floor = 4 * float(np.finfo(self.dtype).smallest_normal)
        room = CLOSE[self.dtype] * np.abs(want) + floor + spread * self.noise
        got = np.clip(got, -np.finfo(self.dtype).max, np.finfo(self.dtype).max)
        return np.isfinite(want) & ((np.abs(got - want) <= room) | np.isinf(self.noise))

    @np.errstate(all="ignore")
    def fault(self, got, tally):
        tally.numbers += len(got)
        # A NaN or an infinity is no promise, as `rust-tuned` may know the limit.
        odd = np.isfinite(self.plain) & ~(np.abs(got - self.plain) <= CLOSE[self.dtype] * np.abs(self.plain))
        tally.excused += int(np.sum(odd | ~np.isfinite(self.plain) & np.isfinite(got)))
        while (odd := odd & ~self.near(got, self.plain, SPREAD)).any() and self.shakes < MOST_SHAKES:
            odd &= self.near(self.plain, self.double) & ~self.near(got, self.double)
            self.shake()
        if self.undefined:  # the plain engine has finite slopes for some NaN values, which prove nothing
            odd &= ~np.isnan(got)
        if odd.any():
            odd &= self.near(self.plain, self.double) & self.near(self.plain, self.exact) & ~self.near(got, self.exact)
        if odd.any():
            odd &= ~(np.abs(got - self.exact) <= SHAKE_ULP * np.finfo(self.dtype).eps * self.sizes)
        for k in np.flatnonzero(odd)[:1]:
            return f"number {k} of {len(got)} is {got[k].item()!r}, not {self.plain[k].item()!r}"
        return None
