"""`garch`, `phylogeny` and `hierarchical` as tensor code."""

import math
from typing import Any

import numpy as np

from gradrace.scenarios.phylogenetics import CLASS
from gradrace.scenarios.tensor.description import Array, Model
from gradrace.scenarios.tensor.library import Library, Loss


def garch(xp: Library, mean: Any, omega: Any, alpha: Any, beta: Any, *, returns: Any, first_variance: Any) -> Any:
    """The variance is a linear filter, so all that is left to do in order is one product and one sum a day."""
    shocks = returns - mean
    squares = shocks * shocks
    variances = xp.decayed_sums(xp.concatenate([first_variance[None], omega + alpha * squares[:-1]], 0), beta)
    return 0.5 * (xp.log(variances) + squares / variances).sum() + len(returns) * math.log(2 * math.pi) / 2


def phylogeny(xp: Library, lengths: Any, kappa: Any, logits: Any, *, alike: Any, identity: Any, **tree: Any) -> Any:
    frequencies = xp.exp(logits - xp.logsumexp(logits, 0))
    classes = alike @ frequencies
    rate = frequencies @ (classes - 1 + kappa * (frequencies - classes))
    times, settled = (xp.rows(lengths, tree["branches"]) / rate)[:, None, None], alike * (frequencies / classes)
    between, within = xp.exp(times), xp.exp(times * (1 + (kappa - 1) * classes))
    matrices = frequencies + between * (settled - frequencies) + within * (identity - settled)
    root, scales = xp.prune(xp, matrices, tree)
    return xp.log(scales).sum() + xp.log(frequencies @ root).sum()


def prune_by_depth(xp: Library, matrices: Any, tree: dict[str, Any]) -> tuple[Any, Any]:
    """The root's partial likelihoods, and the scales taken out on the way. Sites are the last axis.

    The branches at one depth go together, so the calls grow only with the tree's height.
    """
    partials: Any = None
    scales: list[Any] = []
    for start, stop, first_tip, last_tip in tree["depths"].tolist():
        tips = tree["tips"][first_tip:last_tip]
        above = matrices[start:stop] @ (xp.concatenate([partials, tips], 0) if scales else tips)
        pairs = xp.rows(above, tree["pairing"][start:stop]).reshape(2, -1, *above.shape[1:])
        partials = pairs[0] * pairs[1]
        scales.append(partials.sum(1))
        partials = partials / scales[-1][:, None]
    return partials[0], xp.concatenate(scales, 0)


def _phylogeny_constants(model: Model) -> dict[str, Array]:
    """The branches from the deepest up. At each depth the inner nodes' come first, and then the tips'.

    `pairing` puts a depth's branches in the order of their parents: all the left children, then all the right.
    `depths` has each depth's span among the branches and among the tips. `joins` numbers the nodes in this order.
    """
    children = {node: pair for node, *pair in model.data["joins"].tolist()}
    levels, parents = [], [max(children)]
    while parents:
        paired = [children[parent][side] for side in (0, 1) for parent in parents]
        parents = [node for node in paired if node in children]
        levels.append((paired, parents, [node for node in paired if node not in children]))

    branches: list[int] = []
    tips: list[int] = []
    pairing, depths = [], []
    for paired, inner, outer in reversed(levels):
        positions = {node: k for k, node in enumerate(inner + outer)}
        pairing += [positions[node] for node in paired]
        depths.append([len(branches), len(branches) + len(paired), len(tips), len(tips) + len(outer)])
        branches += inner + outer
        tips += outer
    numbers = np.argsort([*branches, max(children)])
    indices = {"branches": np.array(branches), "pairing": np.array(pairing), "depths": np.array(depths)}
    indices |= {"joins": numbers[model.data["joins"]], "tip_numbers": numbers[tips]}
    alike = (CLASS[:, None] == CLASS).astype(float)
    return {"alike": alike, "identity": np.eye(4), "tips": model.data["tips"][tips].mT, **indices}


def hierarchical(xp: Library, population: Any, offsets: Any, slopes: Any, **data: Any) -> Any:
    """Both logarithms of the negative binomial come from one `log_sigmoid`, of the log odds."""
    intercepts, log_spread, counts = population[:2], population[2], data["counts"]
    spread, linear = xp.exp(log_spread), xp.affine(slopes.T, data["columns"], intercepts[:, None])
    shape = xp.exp(log_shape := linear[1])
    odds, total = log_shape - linear[0] - xp.rows(spread * offsets, data["group"]), counts + shape
    likelihood = (xp.gammaln(total) - xp.gammaln(shape)).sum() + total @ xp.log_sigmoid(odds) - counts @ odds
    squares = offsets @ offsets + (slopes * slopes).sum() + spread * spread + intercepts @ intercepts / 25
    return likelihood - 0.5 * squares + log_spread - data["factorials"]


def hierarchical_constants(model: Model) -> dict[str, Array]:
    data = model.data
    values, repeats = np.unique(data["counts"], return_counts=True)
    factorials = np.array(repeats @ [math.lgamma(value + 1) for value in values.tolist()])
    return {"columns": data["features"].T, "group": data["group"], "counts": data["counts"], "factorials": factorials}


LOSSES = {
    "garch": Loss(garch, lambda m: len(m.data["returns"])),
    "phylogeny": Loss(phylogeny, lambda m: m.data["tips"].size // 2, _phylogeny_constants),
    "hierarchical": Loss(hierarchical, lambda m: 2 * len(m.data["counts"]), hierarchical_constants),
}
