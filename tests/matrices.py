"""Checking a function of matrices against its untraced self, with one graph at several points."""

import math

import numpy as np
import pytest

import gradrace as gr

rng = np.random.default_rng

#: An engine, a dtype, and the error that a well-conditioned problem may have in it.
WAYS = [
    ("rust-tuned", "float64", 1e-13),
    ("rust", "float64", 1e-13),
    ("c", "float64", 1e-13),
    ("rust-tuned", "float32", 2e-5),
    ("c", "float32", 2e-5),
]


def compiled(fn, shape, engine="rust-tuned", dtype="float64"):
    return gr.compile(gr.trace(lambda x: fn(x.reshape(shape)), math.prod(shape)), engine, dtype)


def agrees(shape, fn, ways=WAYS):
    """In shape and value, and with differences along a drawn direction."""
    draws = rng(0)
    graph = gr.trace(lambda x: fn(x.reshape(shape)), math.prod(shape))
    functions = [(gr.compile(graph, engine, dtype), tolerance) for engine, dtype, tolerance in ways]
    for _ in range(3):
        x, direction = draws.uniform(0.5, 2, shape) * draws.choice([-1, 1], shape), draws.normal(size=shape)
        expected = np.asarray(fn(x))
        weights, h = draws.normal(size=expected.shape), 1e-5
        near = [np.sum(weights * np.asarray(fn(x + k * h * direction))) for k in (-2, -1, 1, 2)]
        slope = np.dot(near, [1, -8, 8, -1]) / (12 * h)
        for f, tolerance in functions:
            value, grad = f.vjp(x.ravel(), weights)
            assert np.shape(value) == expected.shape
            assert value == pytest.approx(expected, abs=10 * tolerance * np.abs(expected).max())
            assert grad @ direction.ravel() == pytest.approx(
                slope, abs=max(1e-8, 10 * tolerance) * float(abs(grad).sum())
            )
