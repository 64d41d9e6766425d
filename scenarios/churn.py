"""A stream of graphs of different structure, each of which is traced, compiled, run a few times and dropped.

They are like `random`'s, but a whole structure is drawn at once with numpy, before tracing starts. So the time to
trace is the tracer's alone. numpy promises to keep `RandomState`'s sequence, so a seed gives the same stream anywhere.
"""

from typing import Any

import numpy as np

import gradrace as gr
from gradrace.scenarios.scenario import Workload, sum_tree

N_INPUTS = 100
RECENT = 200
DRAWN_SHARE = 0.81  # of a graph's size; the closing sums are the rest

#: In this order, an op that reads only earlier kinds cannot compound its own growth.
INPUT, SOFTMAX, PRODUCT, SUM, SOFTPLUS = range(5)
_ARITY = np.array([0, 4, 2, 4, 1])
#: The last kind that each may read. So a product stays under 2.25 and a sum under 9, and nothing nears 0.
_READS = {SOFTMAX: SOFTPLUS, PRODUCT: SOFTMAX, SUM: PRODUCT, SOFTPLUS: SOFTPLUS}


def churn(size: int, seed: int, index: int = 0) -> Workload:
    """1,000 different graphs in one process, each traced, compiled, run and dropped."""
    steps, loose = _structure(max(1, round(DRAWN_SHARE * size)), np.random.RandomState([seed, index]))

    def fn(x: Any) -> Any:
        nodes = list(x)
        for kind, a, b, c, d in steps:
            if kind == SOFTMAX:
                nodes += gr.softmax([nodes[a], nodes[b], nodes[c], nodes[d]]).tolist()
            elif kind == PRODUCT:
                nodes.append(nodes[a] * nodes[b])
            elif kind == SUM:
                nodes.append(gr.sum([nodes[a], nodes[b], nodes[c], nodes[d]]))
            else:
                nodes.append(gr.softplus(nodes[a]))
        return sum_tree([nodes[i] for i in loose])

    return Workload(fn, np.ones(N_INPUTS), radius=0.5)


def _structure(n_ops: int, rng: np.random.RandomState) -> tuple[list[tuple[int, ...]], list[int]]:
    """Each op's kind and four operands, of which it may use fewer, and the nodes that the closing sums take."""
    kinds = rng.randint(SOFTMAX, SOFTPLUS + 1, n_ops)
    widths = np.where(kinds == SOFTMAX, 4, 1)
    firsts = N_INPUTS + np.cumsum(widths) - widths
    made_by = np.concatenate([np.full(N_INPUTS, INPUT), np.repeat(kinds, widths)])

    operands = rng.randint(0, N_INPUTS, (n_ops, 4))
    for kind, last in _READS.items():
        readable, ops = np.flatnonzero(made_by <= last), kinds == kind
        before = np.searchsorted(readable, firsts[ops])[:, None]
        back = rng.random_sample((len(before), 4)) * np.minimum(before, RECENT)
        recent = readable[before - 1 - back.astype(int)]
        operands[ops] = np.where(rng.random_sample(recent.shape) < 0.5, recent, operands[ops])

    unread = np.ones(len(made_by), bool)
    unread[operands[np.arange(4) < _ARITY[kinds, None]]] = False
    # `sum_tree` needs one result twice of each softmax whose four results it takes.
    softmaxes = firsts[kinds == SOFTMAX]
    twice = softmaxes[unread[softmaxes[:, None] + np.arange(4)].all(axis=1)]
    steps = list(zip(kinds.tolist(), *operands.T.tolist(), strict=True))
    return steps, [*np.flatnonzero(unread).tolist(), *twice.tolist()]
