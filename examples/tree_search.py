"""Search for the tree that best explains some DNA. Each candidate is the likelihood of one site, summed over all."""

import numpy as np

import gradrace as gr

#: Of a branch, in expected changes at a site.
LENGTHS = (1e-6, 10.0)


def surprise(lengths, site, joins):
    """Minus the log-likelihood of a site, by Felsenstein's pruning in the model of Jukes and Cantor.

    `site` has a row for each taxon, with a 1 for its base. Join k makes node `taxa + k` of two earlier ones.
    """
    kept = np.exp(-4 / 3 * lengths)
    mixed, partials = (1 - kept) / 4, list(site)
    for pair in joins:
        left, right = (kept[node] * partials[node] + mixed[node] * partials[node].sum() for node in pair)
        partials.append(left * right)
    return -np.log(partials[-1].sum() / 4)


f = gr.value_and_grad(surprise, static="joins")


def fit(joins, sites):
    return f.minimize(np.full(2 * len(joins), 0.1), sites, joins, rows="site", bounds=LENGTHS)


def draw(taxa, rng):
    roots, joins = list(range(taxa)), []
    while len(roots) > 1:
        joins.append(tuple(roots.pop(rng.integers(len(roots))) for _ in range(2)))
        roots.append(taxa + len(joins) - 1)
    return tuple(joins)


def neighbour(joins, rng):
    """Two subtrees change places. Each must be made before its new parent."""
    taxa, nodes = len(joins) + 1, np.ravel(joins)
    while True:
        i, j = np.sort(rng.choice(len(nodes), 2, replace=False))
        if i // 2 != j // 2 and nodes[j] < taxa + i // 2:
            nodes[[i, j]] = nodes[[j, i]]
            return tuple(map(tuple, nodes.reshape(-1, 2).tolist()))


def simulate(joins, n_sites, rng, length=0.1):
    taxa = len(joins) + 1
    bases = {2 * taxa - 2: rng.integers(4, size=n_sites)}
    for k in reversed(range(len(joins))):
        for child in joins[k]:
            stays = rng.random(n_sites) < np.exp(-4 / 3 * length)
            bases[child] = np.where(stays, bases[taxa + k], rng.integers(4, size=n_sites))
    return np.eye(4)[np.transpose([bases[taxon] for taxon in range(taxa)])]


def main():
    rng = np.random.default_rng(0)
    truth, joins = draw(8, rng), draw(8, rng)
    sites = simulate(truth, 300, rng)
    first = best = fit(joins, sites).fun
    for _ in range(600):
        candidate = neighbour(joins, rng)
        if (score := fit(candidate, sites).fun) < best + 0.01:  # a move between equal trees leads to new ones
            joins, best = candidate, score
    print(f"log-likelihood from {-first:.1f} to {-best:.1f}, and {-fit(truth, sites).fun:.1f} for the true tree")


if __name__ == "__main__":
    main()
