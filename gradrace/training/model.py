"""What every trainer shares: the model's settings, its initial embeddings, and how a fit is scored."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gradrace.training.ratings import Ratings

DTYPE = "float32"
WIDTH = 32  # of a row, which is one embedding; rust_engine/src/baselines/hogwild/rows.rs is built for it
EPOCHS = 40
RATE = 0.05  # the step on one example
DECAY = 0.01  # the optimiser's weight decay, on the three rows that a step touches

#: `auc` takes a random sample of the users if all would need over `_MOST_SCORES`, but at least `_FEWEST_USERS`.
_MOST_SCORES, _FEWEST_USERS = 30_000_000, 100

Table = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class Fit:
    """A user's score for an item is the dot product of their rows."""

    users: Table
    items: Table
    compile_s: float  # all that comes before the first epoch
    epoch_s: list[float]


def first_rows(ratings: Ratings, seed: int) -> tuple[Table, Table]:
    """The users' and the items' rows before training."""
    rows = np.random.default_rng(seed % 2**64).standard_normal((ratings.n_users + ratings.n_items, WIDTH), np.float32)
    rows /= WIDTH
    return rows[: ratings.n_users], rows[ratings.n_users :]


def auc(ratings: Ratings, fit: Fit) -> float:
    """The chance that a held-out item outscores one that its user never had, as a mean over users. Ties count half."""
    if not (np.isfinite(fit.users).all() and np.isfinite(fit.items).all()):
        raise FloatingPointError("the training diverged: its embeddings are not finite")
    trained, held_out = _by_user(ratings.train, ratings.n_users), _by_user(ratings.held_out, ratings.n_users)
    users = np.random.default_rng(0).permutation(scorable(ratings))
    areas = []
    for user in users[: max(_FEWEST_USERS, _MOST_SCORES // ratings.n_items)]:
        scores = fit.items @ fit.users[user]
        liked = scores[held_out(user)]
        others = np.sort(np.delete(scores, np.concatenate([trained(user), held_out(user)])))
        beaten = (others.searchsorted(liked, "left") + others.searchsorted(liked, "right")) / 2
        areas.append(beaten.mean() / len(others))
    return float(np.mean(areas))


def scorable(ratings: Ratings) -> NDArray[np.intp]:
    """The users who have a held-out item, and an item that they never had."""
    trained, held_out = (np.bincount(p[:, 0], minlength=ratings.n_users) for p in (ratings.train, ratings.held_out))
    return np.flatnonzero((held_out > 0) & (trained + held_out < ratings.n_items))


def _by_user(pairs: NDArray[np.uint32], n_users: int) -> Callable[[int], NDArray[np.uint32]]:
    users, items = pairs[np.argsort(pairs[:, 0])].T
    starts = users.searchsorted(np.arange(n_users + 1))
    return lambda user: items[starts[user] : starts[user + 1]]
