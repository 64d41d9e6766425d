"""Graphs of four ops (softplus, sum, product, softmax), after Alex Rogozhnikov's "Fastest Autograd in the West".

Each draws its structure before it is traced, and from `Random.random` alone: that is the one method whose
sequence Python promises to keep, so a seed gives the same graph everywhere.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import chain as chained
from itertools import islice
from operator import itemgetter
from random import Random
from typing import Any

import numpy as np

import gradrace as gr
from gradrace.scenarios.scenario import FAN_IN, Workload, sum_tree

N_INPUTS = 100
LOW, HIGH = 0.5, 1.5  # the inputs of `chain` and `random`

Interval = tuple[float, float]
#: An op, which returns its results, and what picks its operands from the nodes: one, or a tuple of several.
Step = tuple[Callable[[Any], list[Any]], Callable[[list[Any]], Any]]


def original(size: int, seed: int) -> Workload:
    """The article's graph, whose gradient dies out with depth."""

    def fn(x: Any) -> Any:
        nodes = list(x)
        for i in range(size):
            match i % 4:
                case 0:
                    nodes.append(gr.softplus(nodes[-10]))
                case 1:
                    nodes.append(gr.sum(nodes[-30:-10:5]))
                case 2:
                    nodes.append(nodes[-20] * nodes[-10])
                case 3:
                    nodes += gr.softmax(nodes[-4:]).tolist()
        return nodes[-1]

    return Workload(fn, np.arange(float(N_INPUTS)), radius=2**-6)


def chain(size: int, seed: int) -> Workload:
    """One deep, narrow chain of the article's four ops, with a live gradient."""
    cycles = 1
    while 4 * cycles + _tree_size(3 * cycles + 3, 3 + 4 * cycles) < size:
        cycles += 1
    dealt = list(islice(_deal(Random(seed)), max(N_INPUTS, 3 + 4 * cycles)))

    def fn(x: Any) -> Any:
        deck = iter(np.asanyarray(x)[dealt])
        p, m0, m1 = next(deck), next(deck), next(deck)  # each cycle hands on a product and two results of a softmax
        loose: list[Any] = []  # the results that the closing sums take
        for _ in range(cycles):
            a = gr.softplus(p)
            s = gr.sum([a, m0, next(deck), next(deck)])
            p = s * m1
            m0, m1, m2, m3 = gr.softmax([s, a, next(deck), next(deck)]).tolist()
            loose += [p, m2, m3]
        return sum_tree([*loose, m0, m0, m1, *deck])

    return _on_unit_inputs(fn)


def random(size: int, seed: int) -> Workload:
    """The article's four ops in random order, on operands from the last 200 nodes or the inputs."""
    steps, terms = _draw(size, seed)

    def fn(x: Any) -> Any:
        nodes = list(x)
        for op, pick in steps:
            nodes += op(pick(nodes))
        return sum_tree([nodes[i] for i in terms])

    return _on_unit_inputs(fn)


def _draw(size: int, seed: int) -> tuple[list[Step], list[int]]:
    """The ops of `random`, and the numbers of the nodes that its closing sums add up."""
    rng = Random(seed)
    deck = _deal(rng)
    steps: list[Step] = []
    bounds = [(LOW, HIGH)] * N_INPUTS
    loose: set[int] = set()  # the results that nothing reads yet
    whole: set[int] = set()  # the first result of each softmax that nothing reads at all
    first: dict[int, int] = {}  # for a softmax's result, the first one
    dealt: deque[int] = deque()  # inputs that a rejected draw gave back
    n_dealt = 0
    while not steps or len(steps) + _tree_size(len(loose) + len(whole), n_dealt) < size:
        op, count, interval = _KINDS[int(rng.random() * len(_KINDS))]
        while True:
            recent = min(200, len(bounds) - N_INPUTS)
            args = [
                len(bounds) - 1 - int(rng.random() * recent)
                if recent and rng.random() < 0.5
                else (dealt.popleft() if dealt else next(deck))
                for _ in range(count)
            ]
            made = interval([bounds[arg] for arg in args])
            if all(low >= 1e-4 and high <= 8 for low, high in made):
                break
            dealt += [arg for arg in args if arg < N_INPUTS]
        loose.difference_update(args)
        whole.difference_update(first.get(arg) for arg in args)
        results = range(len(bounds), len(bounds) + len(made))
        loose.update(results)
        if len(results) > 1:
            whole.add(results[0])
            first.update(dict.fromkeys(results, results[0]))
        steps.append((op, itemgetter(*args)))
        bounds += made
        n_dealt += sum(arg < N_INPUTS for arg in args)
    return steps, [*sorted([*loose, *whole]), *islice(chained(dealt, deck), max(0, N_INPUTS - n_dealt))]


def _softmax_bounds(terms: Sequence[Interval]) -> list[Interval]:
    lows, highs = [math.exp(low) for low, _ in terms], [math.exp(high) for _, high in terms]
    least, most = sum(lows), sum(highs)
    return [(low / (low + most - high), high / (high + least - low)) for low, high in zip(lows, highs, strict=True)]


#: Each kind of op, its number of operands, and the range of its results given the ranges of positive operands.
_KINDS: list[tuple[Any, int, Any]] = [
    (lambda v: [gr.softplus(v)], 1, lambda b: [tuple(math.log1p(math.exp(end)) for end in b[0])]),
    (lambda v: [gr.sum(v)], 4, lambda b: [(sum(low for low, _ in b), sum(high for _, high in b))]),
    (lambda v: [v[0] * v[1]], 2, lambda b: [(b[0][0] * b[1][0], b[0][1] * b[1][1])]),
    (lambda v: gr.softmax(v).tolist(), 4, _softmax_bounds),
]


def _on_unit_inputs(fn: Any) -> Workload:
    return Workload(fn, np.full(N_INPUTS, (LOW + HIGH) / 2), radius=(HIGH - LOW) / 2)


def _deal(rng: Random) -> Iterator[int]:
    """Input numbers from a deck that is shuffled when it runs out, so that all are used equally."""
    while True:
        yield from sorted(range(N_INPUTS), key=lambda _: rng.random())


def _tree_size(n_terms: int, n_dealt: int) -> int:
    """About the size of `sum_tree`: each full sum counts as two ops, and leaves one term in place of eight.

    The inputs that a tiny graph left unread are summed too, so that each has a path to the output.
    """
    return 2 * (n_terms + max(0, N_INPUTS - n_dealt)) // (FAN_IN - 1)
