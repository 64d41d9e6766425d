"""Who liked what, split into examples to train on and examples to score."""

import hashlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

HELD_OUT = 0.2
_TASTES = 8  # the rank of the planted structure
_FEWEST = 20  # interactions of a generated user, as in MovieLens 100K


@dataclass(frozen=True, eq=False)
class Ratings:
    """Each row of `train` and `held_out` is a user's number and an item's. No pair comes twice."""

    n_users: int
    n_items: int
    train: NDArray[np.uint32]
    held_out: NDArray[np.uint32]
    about: str = ""  # how a user's file was read

    @property
    def n_train(self) -> int:
        return len(self.train)

    @property
    def digest(self) -> str:
        sizes = np.array([self.n_users, self.n_items, self.n_train])
        parts = (part.astype("<u4").tobytes() for part in (sizes, self.train, self.held_out))
        return hashlib.sha256(b"".join(parts)).hexdigest()[:16]


def split(users: NDArray[np.integer], items: NDArray[np.integer], n_users: int, n_items: int, seed: int) -> Ratings:
    """Hold out a fifth of the distinct pairs at random, but leave each user one to train on."""
    keys = np.unique(users.astype(np.int64) * n_items + items)
    pairs = np.column_stack(np.divmod(_random(seed).permutation(keys), n_items)).astype(np.uint32)
    spare = np.delete(np.arange(len(pairs)), np.unique(pairs[:, 0], return_index=True)[1])
    held_out = spare[::-1][: int(HELD_OUT * len(pairs))]
    return Ratings(n_users, n_items, np.delete(pairs, held_out, axis=0), pairs[held_out])


def generated(seed: int, *, n_users: int = 943, n_items: int = 1682, n_pairs: int = 100_000) -> Ratings:
    """Data of MovieLens 100K's shape. Users pick items by a popularity that all share, and by tastes of their own."""
    if not _FEWEST * n_users <= n_pairs <= n_users * (n_items // 4):
        raise ValueError(f"a user must have from {_FEWEST} items to a quarter of them, on average")
    rng = _random(seed)
    counts = np.full(n_users, _FEWEST)
    activity = rng.lognormal(size=n_users)
    while missing := n_pairs - counts.sum():
        weights = activity * (counts < n_items // 2)
        counts = np.minimum(counts + rng.multinomial(missing, weights / weights.sum()), n_items // 2)

    tastes, traits = rng.normal(size=(n_users, _TASTES)), rng.normal(size=(n_items, _TASTES))
    appeal = 0.6 * np.einsum("uk,ik->ui", tastes, traits) + 1.2 * rng.normal(size=n_items)
    # The best of the scores with Gumbel noise are a draw without replacement from their softmax.
    favourites = np.argsort(-(appeal + rng.gumbel(size=appeal.shape)), axis=1)
    users, ranks = np.nonzero(np.arange(n_items) < counts[:, None])
    return split(users, favourites[users, ranks], n_users, n_items, seed)


def _random(seed: int) -> np.random.RandomState:
    """The one generator whose numbers numpy promises to keep."""
    return np.random.RandomState(seed % 2**32)
