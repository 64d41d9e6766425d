"""Find a formula for some samples: trace and compile each candidate, fit its constants, and keep the best."""

from itertools import product

import numpy as np

import gradrace as gr

TERMS = {"t": lambda t: t, "t^2": np.square, "sin(t)": np.sin, "cos(t)": np.cos, "tanh(t)": np.tanh, "exp(t)": np.exp}
JOINS = {"+": np.add, "*": np.multiply}


def candidates():
    """Each formula's text, and the graph of its squared error on one sample."""
    for left, join, right in product(TERMS, JOINS, TERMS):

        def error(c, sample, left=left, join=join, right=right):
            t, y = sample
            return (JOINS[join](c[0] * TERMS[left](t) + c[1], c[2] * TERMS[right](t)) - y) ** 2

        yield f"({{:.2f}} {left} + {{:.2f}}) {join} {{:.2f}} {right}", gr.trace(error, 3, n_data=2)


def fit(graph, samples):
    """The least total error, and the constants that give it."""
    best = gr.compile(graph).minimize(np.ones(graph.n_inputs), samples)
    return best.fun, best.x


def main():
    t = np.linspace(-2, 2, 100)
    samples = np.column_stack([t, 0.5 * t**2 + 1 + 2 * np.sin(t)])
    fits = {text: fit(graph, samples) for text, graph in candidates()}
    for text in sorted(fits, key=lambda text: fits[text][0])[:3]:
        error, constants = fits[text]
        print(f"error {error:.3f}: {text.format(*constants)}")


if __name__ == "__main__":
    main()
