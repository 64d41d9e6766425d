"""A tree search: each candidate is one move from the true tree, and has its branch lengths fitted."""

from typing import Any

import numpy as np
from tree_search import LENGTHS, draw, neighbour, simulate, surprise

import gradrace as gr
from searches import Job, by_scipy, in_numpy, load_jax


def by_hand(lengths: Any, tips: Any, joins: Any) -> tuple[float, Any]:
    """Pruning, and then a pass back down the tree. `tips` has a taxon's sites for each base."""
    kept, partials, arms = np.exp(-4 / 3 * lengths), list(tips), {}
    for pair in joins:
        for node in pair:
            mean = partials[node].sum(axis=0) / 4
            arms[node] = mean + kept[node] * (excess := partials[node] - mean), excess
        partials.append(arms[pair[0]][0] * arms[pair[1]][0])
    total, grad = partials[-1].sum(axis=0), np.empty(len(lengths))
    adjoints = {len(lengths): -1 / total}
    for parent, pair in reversed([*enumerate(joins, len(tips))]):
        for node, other in (pair, pair[::-1]):
            adjoint = adjoints[parent] * arms[other][0]
            grad[node] = np.vdot(adjoint, arms[node][1])
            if node >= len(tips):
                adjoints[node] = kept[node] * adjoint + (1 - kept[node]) / 4 * adjoint.sum(axis=0)
    return -np.log(total / 4).sum(), -4 / 3 * kept * grad


def by_jax(trees: list[Any], start: Any, sites: Any) -> list[float]:
    """The tree is data of a `scan`, so that it compiles once for the whole search."""
    jax, taxa = load_jax(), sites.shape[1]
    tips = np.concatenate([sites.swapaxes(0, 1), np.zeros((taxa - 1, len(sites), 4))])

    def loss(lengths: Any, joins: Any) -> Any:
        def join(partials: Any, step: Any) -> tuple[Any, None]:
            parent, pair = step
            kept, both = jax.numpy.exp(-4 / 3 * lengths[pair])[:, None, None], partials[pair]
            arms = kept * both + (1 - kept) * both.mean(axis=-1, keepdims=True)
            return partials.at[parent].set(arms[0] * arms[1]), None

        partials = jax.lax.scan(join, tips, (taxa + np.arange(taxa - 1), joins))[0]
        return -jax.numpy.log(partials[-1].mean(axis=-1)).sum()

    f = in_numpy(jax.jit(jax.value_and_grad(loss)))
    return [by_scipy(f, start, jax.numpy.array(joins), bounds=[LENGTHS]) for joins in trees]


def job(count: int = 50, taxa: int = 32, n_sites: int = 40) -> Job:
    rng = np.random.default_rng(0)
    truth, start = draw(taxa, rng), np.full(2 * taxa - 2, 0.1)
    sites, trees = simulate(truth, n_sites, rng), [neighbour(truth, rng) for _ in range(count)]
    tips = sites.transpose(1, 2, 0).copy()

    def each(way: Any) -> list[float]:
        f = gr.value_and_grad(surprise, static="joins")
        return [way(f, joins) for joins in trees]

    ways = {
        "`minimize`": lambda: each(lambda f, joins: f.minimize(start, sites, joins, rows=1, bounds=LENGTHS).fun),
        "scipy on `f.sum`": lambda: each(lambda f, joins: by_scipy(f.sum, start, sites, joins, bounds=[LENGTHS])),
        "scipy on numpy by hand": lambda: [by_scipy(by_hand, start, tips, joins, bounds=[LENGTHS]) for joins in trees],
        "scipy on jax": lambda: by_jax(trees, start, sites),
    }
    return Job(f"Tree search: {count} trees of {taxa} taxa, on {n_sites} sites", "candidate", count, ways)
