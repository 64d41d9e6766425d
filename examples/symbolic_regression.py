"""Evolve a formula for some samples. Each candidate is the graph of one sample, fitted natively over all of them."""

from itertools import count
from random import Random

import numpy as np

import gradrace as gr

UNARY, BINARY = ["sin", "cos", "exp", "tanh"], ["add", "subtract", "multiply", "divide"]
#: A tree is a tuple of a name and its subtrees. A leaf is the column of a variable, or this.
CONSTANT = "c"


def draw(nodes, variables, rng):
    if nodes == 1:
        return CONSTANT if rng.random() < 0.5 else rng.randrange(variables)
    if nodes == 2 or rng.random() < 0.25:
        return rng.choice(UNARY), draw(nodes - 1, variables, rng)
    left = rng.randint(1, nodes - 2)
    return rng.choice(BINARY), draw(left, variables, rng), draw(nodes - 1 - left, variables, rng)


def parts(tree):
    return [tree, *(part for subtree in tree[1:] for part in parts(subtree))] if isinstance(tree, tuple) else [tree]


def evaluate(tree, constants, sample, library=np):
    """`constants` is an iterator, which gives them from left to right."""
    if isinstance(tree, tuple):
        return getattr(library, tree[0])(*(evaluate(subtree, constants, sample, library) for subtree in tree[1:]))
    return next(constants) if tree == CONSTANT else sample[tree]


def fit(tree, samples, options=None):
    """The constants with the least squared error. The last column of the samples is the target."""

    def error(constants, sample):
        return (evaluate(tree, iter(constants), sample) - sample[-1]) ** 2

    start = np.ones(parts(tree).count(CONSTANT))
    return gr.compile(gr.trace(error, len(start), n_data=samples.shape[1])).minimize(start, samples, options=options)


def mutate(tree, variables, rng):
    """One subtree is drawn anew, or becomes an operand."""
    chosen, numbers = rng.randrange(len(parts(tree))), count()

    def copy(part):
        if next(numbers) == chosen:
            new = draw(rng.randint(1, 4), variables, rng)
            return rng.choice([new, (rng.choice(BINARY), part, new)])
        return (part[0], *map(copy, part[1:])) if isinstance(part, tuple) else part

    return copy(tree)


def text(tree, constants):
    if isinstance(tree, tuple):
        return f"{tree[0]}({', '.join(text(subtree, constants) for subtree in tree[1:])})"
    return f"{next(constants):.2f}" if tree == CONSTANT else f"x{tree}"


def main():
    rng, x = Random(0), np.random.default_rng(0).uniform(-2, 2, (256, 2))
    samples = np.column_stack([x, 2.5 * np.sin(1.3 * x[:, 0]) + 0.5 * x[:, 1] ** 2])
    fits, scores, offspring = {}, {}, [draw(7, 2, rng) for _ in range(100)]
    for _ in range(40):
        for tree in offspring:
            if tree not in fits and len(parts(tree)) <= 20:
                fits[tree] = fit(tree, samples, {"maxiter": 50})
                # A formula may be NaN at its start. Each node must take a tenth off the error.
                scores[tree] = np.log(np.nan_to_num(fits[tree].fun, nan=np.inf) + 1e-6) + 0.1 * len(parts(tree))
        best = sorted(scores, key=scores.get)[:25]
        offspring = [mutate(tree, 2, rng) for tree in best * 4]
    winner = fits[best[0]]
    print(f"error {winner.fun:.3f} after {len(fits)} candidates: {text(best[0], iter(winner.x))}")


if __name__ == "__main__":
    main()
