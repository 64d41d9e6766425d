"""A trainer of a recommender in eager PyTorch, on minibatches, against which `rust-hogwild` is measured.

It has the same loss, initial embeddings and step for each example. Users and items share one table, so a step is one
gather and one scatter. Autograd sees only the gathered rows, which keeps the update sparse and skips both
`nn.Embedding`'s sparse tensors and an optimiser's overhead. An epoch's order and negatives are drawn at once, with no
DataLoader. Threads are torch's own, inside each op.
"""

from time import perf_counter

import numpy as np
import torch

from gradrace.training.model import DECAY, EPOCHS, RATE, WIDTH, Fit, first_rows
from gradrace.training.ratings import Ratings

VERSION = str(torch.__version__)

#: The steps of a minibatch add up, so it is cut down if it would hold the busiest row more often than `_MOST_REPEATS`.
_MINIBATCH, _MOST_REPEATS = 4096, 64


def loss(rows: torch.Tensor) -> torch.Tensor:
    """The summed loss of a minibatch, from its users', items' and other items' rows, of shape (3, n, WIDTH)."""
    user, liked, other = rows.unbind()
    return torch.nn.functional.softplus(torch.linalg.vecdot(user, other - liked)).sum()


def train(ratings: Ratings, *, threads: int, seed: int) -> Fit:
    previous = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with torch.enable_grad():
            return _train(ratings, seed)
    finally:
        torch.set_num_threads(previous)


def _train(ratings: Ratings, seed: int) -> Fit:
    start = perf_counter()
    generator = torch.Generator().manual_seed(seed % 2**64)
    table = torch.from_numpy(np.concatenate(first_rows(ratings, seed)))
    pairs = torch.from_numpy(ratings.train + np.array([0, ratings.n_users]))
    minibatch = min(_MINIBATCH, _MOST_REPEATS * ratings.n_train // int(pairs.flatten().bincount().max()))
    compile_s, epoch_s = perf_counter() - start, []
    for _ in range(EPOCHS):
        start = perf_counter()
        order = torch.randperm(ratings.n_train, generator=generator)
        others = torch.randint(ratings.n_users, len(table), (1, ratings.n_train), generator=generator)
        for examples in torch.cat([pairs.index_select(0, order).T, others]).split(minibatch, dim=1):
            index = examples.flatten()
            rows = table.index_select(0, index).requires_grad_()
            (grad,) = torch.autograd.grad(loss(rows.view(3, -1, WIDTH)), rows)
            table.index_add_(0, index, grad.add_(rows.detach(), alpha=DECAY).mul_(-RATE))
        epoch_s.append(perf_counter() - start)
    return Fit(table[: ratings.n_users].numpy(), table[ratings.n_users :].numpy(), compile_s, epoch_s)
