"""The likelihood of a Markov chain's transitions, whose matrix is the exponential of its rates.

This job is the gradient alone, of programs that are compiled already.
"""

import os
from typing import Any
from unittest import mock

import numpy as np

import gradrace as gr
from gradrace.scipy import linalg
from searches import Job

STATES = 4


def transitions(log_rates: Any) -> Any:
    rates = np.exp(log_rates) * (1 - np.eye(STATES))
    return linalg.expm(rates - np.diag(rates.sum(axis=1)))


def surprise(matrix: Any, before: Any, after: Any) -> Any:
    return -np.log(before @ matrix @ after)


def job(count: int = 20, n_rows: int = 10_000) -> Job:
    rng = np.random.default_rng(0)
    points, data = rng.normal(-1, 0.3, (count, STATES, STATES)), np.eye(STATES)[rng.integers(STATES, size=(2, n_rows))]
    whole, plain = (gr.value_and_grad(lambda x, *row: surprise(transitions(x), *row)) for _ in range(2))
    head, body = gr.value_and_grad(transitions), gr.value_and_grad(surprise)

    def split(x: Any, *data: Any) -> tuple[float, Any]:
        value, adjoint = body.sum(head.value(x), *data)
        return value, head.vjp(x, adjoint)[1]

    with mock.patch.dict(os.environ, GRADRACE_OFF="hoist"):
        wanted = plain.sum(points[0], *data)[1]
    for f in (whole.sum, split):
        np.testing.assert_allclose(f(points[0], *data)[1], wanted, rtol=1e-9, atol=1e-9)
    ways = {"`f.sum`": whole.sum, "split by hand": split, "`f.sum` with `GRADRACE_OFF=hoist`": plain.sum}
    runs: Any = {name: lambda f=f: [f(x, *data)[0] for x in points] for name, f in ways.items()}
    return Job(f"A Markov likelihood with `expm`: {n_rows:,} rows", "gradient", count, runs)
