"""The likelihood of DNA sequences on a tree, by Felsenstein's pruning, and a search that tries tree after tree.

Bases change under the model of Hasegawa, Kishino and Yano (1985). They are in the order A, G, C, T, so the first two
are the purines and the others the pyrimidines. A change within one of those classes is a transition, and is `kappa`
times as fast as a transversion. A branch's length is the expected number of changes at a site.
"""

import math
from functools import lru_cache
from itertools import islice
from typing import Any

import numpy as np

import gradrace as gr
from gradrace.scenarios import trees
from gradrace.scenarios.scenario import MAX_INPUTS, Workload, count, generator, of_arrays

MOVES = 200  # of `search`
CLASS = np.array([0, 0, 1, 1])  # of each base
#: From one base to another: 0 for a transversion, 1 for a transition and 2 for no change.
CHANGE = (CLASS[:, None] == CLASS) + np.eye(4, dtype=int)

_Arrays = dict[str, Any]


def transition_matrices(lengths: Any, kappa: Any, frequencies: Any) -> Any:
    """For each branch, the chance that the row's base at its top is the column's at its foot."""
    pairs = frequencies.reshape(2, 2)
    classes = pairs.sum(axis=1)
    rate = -0.5 / (classes[0] * classes[1] + kappa * (pairs[:, 0] @ pairs[:, 1]))
    between = np.exp(rate * lengths)[:, None]
    within = np.exp(np.outer(lengths, rate * (1 + (kappa - 1) * classes)))
    transversion = (1 - between) * frequencies
    transition = transversion + (between - within)[:, CLASS] * (frequencies / classes[CLASS])
    chances = np.stack([transversion, transition, transition + within[:, CLASS]], axis=1)
    return chances[:, CHANGE, np.arange(4)]


def log_likelihood(lengths: Any, kappa: Any, logits: Any, tips: Any, joins: Any) -> Any:
    """`tips` has the chance of what was read, for each tip, site and true base."""
    frequencies = gr.softmax(logits)
    matrices = transition_matrices(lengths, kappa, frequencies)
    partials, total = dict(enumerate(tips)), 0.0
    for node, left, right in joins:
        partial = (partials[left] @ matrices[left].T) * (partials[right] @ matrices[right].T)
        scale = partial.sum(axis=1, keepdims=True)  # taken out, or a large tree's likelihood would underflow
        partials[node] = partial / scale
        total += np.log(scale).sum()
    return total + np.log(partials[joins[-1, 0]] @ frequencies).sum()


def phylogeny(size: int, seed: int) -> Workload:
    """A tree's log-likelihood by Felsenstein's pruning, of its branch lengths and substitution model."""
    return _workload(*_simulate(size, 2, generator(seed)))


def search(size: int, seed: int, index: int = 0) -> Workload:
    """A phylogeny changed by a tree move 200 times, with each tree traced, compiled, run and dropped."""
    guess, tips, visited = _searched(size, seed)
    return _workload(guess, tips, visited[index])


@lru_cache(maxsize=1)
def _searched(size: int, seed: int) -> tuple[_Arrays, Any, list[trees.Joins]]:
    """All trees are drawn at once, so that the stream's own memory does not grow as it goes."""
    rng = generator(seed)
    guess, tips, joins = _simulate(size, trees.LEAST_TIPS_TO_WALK, rng)
    return guess, tips, list(islice(trees.walk(joins, rng), MOVES))


def _workload(guess: _Arrays, tips: Any, joins: trees.Joins) -> Workload:
    return of_arrays(log_likelihood, guess, {"tips": tips, "joins": joins}, radius=0.02)


def _simulate(size: int, least_tips: int, rng: np.random.RandomState) -> tuple[_Arrays, Any, trees.Joins]:
    """A guess at the parameters, the reads of sequences that evolved down a random tree, and that tree."""
    n = count(max(math.sqrt(size) / 8, size / 1000) + 0.25, least_tips, (MAX_INPUTS - 3) // 2)
    sites = count((size - 20 - 51 * (n - 1)) / (26.25 * (n - 1) + 3.25))
    joins, frequencies = trees.random_tree(n, rng), np.array([0.3, 0.2, 0.2, 0.3])
    matrices = transition_matrices(0.01 + rng.exponential(0.1, 2 * n - 2), 4.0, frequencies)

    bases = {2 * n - 2: _draw(np.tile(frequencies, (sites, 1)), rng)}
    for node, *children in joins[::-1].tolist():
        bases |= {child: _draw(matrices[child][bases[node]], rng) for child in children}
    # Each base is read with an error rate of its own: a Phred score from 15 to 40.
    errors = 10 ** -rng.uniform(1.5, 4, (n, sites, 1))

    def chances(base: Any) -> Any:
        return np.where(base[..., None] == np.arange(4), 1 - errors, errors / 3)

    reads = _draw(chances(np.array([bases[tip] for tip in range(n)])), rng)
    guess = {"lengths": rng.uniform(0.05, 0.2, 2 * n - 2), "kappa": 2.0, "logits": np.zeros(4)}
    return guess, chances(reads), joins


def _draw(chances: Any, rng: np.random.RandomState) -> Any:
    """A base for each row of four chances."""
    return (rng.random_sample((*chances.shape[:-1], 1)) > chances.cumsum(axis=-1)[..., :3]).sum(axis=-1)
