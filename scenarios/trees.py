"""Rooted binary trees, and the move by which a search goes from one to the next.

A tree of n tips numbers them from 0, and its inner nodes from n. The last, 2n - 2, is the root. Any other node also
stands for the branch above it.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

#: A row for each inner node: its number and its two children's. Children come before their parents.
Joins = NDArray[np.int64]

#: With fewer tips, a walk of some hundred moves could run out of new trees.
LEAST_TIPS_TO_WALK = 8


def random_tree(tips: int, rng: np.random.RandomState) -> Joins:
    """Lineages are joined in pairs at random, as in the coalescent."""
    lineages, joins = list(range(tips)), []
    for node in range(tips, 2 * tips - 1):
        joins.append([node, *(lineages.pop(rng.randint(len(lineages))) for _ in range(2))])
        lineages.append(node)
    return np.array(joins, np.int64)


def walk(joins: Joins, rng: np.random.RandomState) -> Iterator[Joins]:
    """Tree after tree, each one move from the last. No topology comes twice, wherever its root is."""
    seen = {_splits(joins)}
    while True:
        moved = _prune_and_regraft(joins, rng)
        if (splits := _splits(moved)) not in seen:
            seen.add(splits)
            yield (joins := moved)


def _prune_and_regraft(joins: Joins, rng: np.random.RandomState) -> Joins:
    """Cuts a subtree off, with the node from which it hangs, and puts that node into a branch of the rest."""
    children = {node: pair for node, *pair in joins.tolist()}
    parent = {child: node for node, pair in children.items() for child in pair}
    root = 2 * len(joins)

    def hang(new: int, old: int) -> None:
        above = parent[new] = parent[old]
        children[above][children[above].index(old)] = new

    joint = rng.randint(len(joins) + 1, root)
    subtree, sibling = rng.permutation(children[joint]).tolist()
    hang(sibling, joint)
    branches = _upwards(children, root)[:-1]
    target = branches[rng.randint(len(branches))]
    hang(joint, target)
    children[joint] = [subtree, target]
    return np.array([[node, *children[node]] for node in _upwards(children, root) if node in children], np.int64)


def _upwards(children: dict[int, list[int]], root: int) -> list[int]:
    """The nodes in post-order."""
    order, waiting = [], [root]
    while waiting:
        order.append(node := waiting.pop())
        waiting += children.get(node, [])
    return order[::-1]


def _splits(joins: Joins) -> frozenset[int]:
    """The unrooted topology: for each branch, the tips on the side away from tip 0, as bits."""
    tips = len(joins) + 1
    below = {tip: 1 << tip for tip in range(tips)}
    for node, left, right in joins.tolist():
        below[node] = below[left] | below[right]
    return frozenset(side ^ ((1 << tips) - 1) if side & 1 else side for side in below.values())
