"""Losses from machine learning, as functions of the weights. The data are constants of the graph."""

import math
from typing import Any

import numpy as np

import gradrace as gr
from gradrace.scenarios.scenario import MAX_INPUTS, Workload, count, dot_size, generator, of_arrays

#: What `lstm` reads, from an offset that the seed picks. It is longer than the longest run.
TEXT = (
    "the tape is a list of small steps and each step knows only its own slope we walk it once from the start to "
    "find the value and once from the end to find how much each input mattered a quick engine does no more sums "
    "than a lazy one it just wastes less time between them it keeps its numbers close at hand takes eight of them "
    "in one stride and never asks twice what kind of step comes next some graphs are wide like a field of barley "
    "and can be cut in rows some are deep like a well and must be climbed one rung after another the judge of the "
    "race is slow and exact and cares nothing for speed it works every figure to thirty places and turns away any "
    "runner whose answer has drifted when the race is over the times are set out in a table with the cost of "
    "getting ready beside the cost of running for a runner who needs an hour to lace his shoes is of little use "
    "on a short errand and the prize goes to whoever is home first with the right answer in his pocket then a new "
    "graph is drawn the clock is wound again and all the engines go back to the line to see whether the winner "
    "was good or only lucky on the day "
)


def _cross_entropy(logits: Any, labels: Any) -> Any:
    return gr.sum(gr.logsumexp(logits, axis=1) - logits[np.arange(len(labels)), labels]) / len(labels)


def _weights(rng: np.random.RandomState, n_in: int, n_out: int) -> Any:
    return rng.normal(0, n_in**-0.5, (n_in, n_out))


def mlp_loss(w1: Any, b1: Any, w2: Any, b2: Any, w3: Any, b3: Any, features: Any, labels: Any) -> Any:
    hidden = gr.tanh(features @ w1 + b1)
    hidden = gr.tanh(hidden @ w2 + b2)
    return _cross_entropy(hidden @ w3 + b3, labels)


def mlp(size: int, seed: int) -> Workload:
    """The cross-entropy of a classifier with two hidden layers of tanh."""
    rng = generator(seed)
    width = count(math.sqrt(size) / 6, 2, 28)
    classes = count(width / 3, 2)
    per_example = 2 * width * (dot_size(width) + 2) + classes * (dot_size(width) + 1.25) + 1.25
    features = rng.normal(size=(count(size / per_example), width))
    labels = (features @ _weights(rng, width, classes)).argmax(axis=1)
    inputs: dict[str, Any] = {}
    for layer, n_out in enumerate([width, width, classes], 1):
        inputs |= {f"w{layer}": _weights(rng, width, n_out), f"b{layer}": rng.normal(0, 0.1, n_out)}
    return of_arrays(mlp_loss, inputs, {"features": features, "labels": labels}, radius=0.1)


def lstm_loss(embedding: Any, w: Any, b: Any, h: Any, c: Any, w_out: Any, b_out: Any, text: Any) -> Any:
    states = []
    for character in text[:-1]:
        admit, keep, new, emit = (np.concatenate([embedding[character], h]) @ w + b).reshape(4, -1)
        c = gr.sigmoid(keep) * c + gr.sigmoid(admit) * gr.tanh(new)
        h = gr.sigmoid(emit) * gr.tanh(c)
        states.append(h)
    return _cross_entropy(np.stack(states) @ w_out + b_out, text[1:])


def lstm(size: int, seed: int) -> Workload:
    """An unrolled LSTM's cross-entropy in predicting each next character of a text."""
    rng = generator(seed)
    width = count(math.sqrt(size) / 14, 1, 12)
    start = rng.randint(len(TEXT))
    passage = TEXT[start:] + TEXT[:start]

    def size_at(steps: int) -> float:
        letters = len(set(passage[: steps + 1]))
        return steps * (width * (4 * width + 13) + letters * (dot_size(width) + 1.25) + 1.5)

    steps = min(range(1, len(passage)), key=lambda steps: abs(size_at(steps) - size))
    alphabet, text = np.unique(list(passage[: steps + 1]), return_inverse=True)
    inputs = {
        "embedding": rng.normal(size=(len(alphabet), width)),
        "w": _weights(rng, 2 * width, 4 * width),
        "b": np.repeat([0.0, 1.0, 0.0, 0.0], width),  # the usual start: a forget gate that is mostly open
        "h": rng.normal(0, 0.5, width),
        "c": rng.normal(0, 0.5, width),
        "w_out": _weights(rng, width, len(alphabet)),
        "b_out": np.zeros(len(alphabet)),
    }
    return of_arrays(lstm_loss, inputs, {"text": text}, radius=0.1)


def linreg_loss(slopes: Any, intercept: Any, features: Any, targets: Any) -> Any:
    return gr.sum((targets - (features @ slopes + intercept)) ** 2) / len(targets)


def linreg(size: int, seed: int) -> Workload:
    """The mean squared error of a linear regression."""
    rng = generator(seed)
    width = count(math.sqrt(size) / 5, 1, 100)
    features = rng.normal(size=(count(size / (dot_size(width) + 3.25)), width))
    targets = features @ rng.normal(size=width) + 2 + rng.normal(0, 0.1, len(features))
    inputs = {"slopes": np.zeros(width), "intercept": np.zeros(())}
    return of_arrays(linreg_loss, inputs, {"features": features, "targets": targets}, radius=0.5)


def bpr_loss(users: Any, items: Any, user: Any, liked: Any, other: Any) -> Any:
    margins = [gr.dot(users[u], items[i] - items[j]) for u, i, j in zip(user, liked, other, strict=True)]
    return gr.sum([gr.softplus(-margin) for margin in margins]) / len(margins)


def bpr(size: int, seed: int) -> Workload:
    """The Bayesian personalised ranking loss of user and item embeddings, looked up for each example."""
    rng = generator(seed)
    # No pair of items comes twice, so the largest sizes need many items, which leaves room for only short rows.
    rank = 16 if 2000 <= size <= 200_000 else 4
    n = count(size / (rank + dot_size(rank) + 2.25))
    rows = count(n / 2, 5, MAX_INPUTS // rank)
    n_users, n_items = rows // 5, rows - rows // 5
    liked, other = rng.permutation(np.argwhere(~np.eye(n_items, dtype=bool)))[:n].T
    inputs = {"users": _weights(rng, rank, n_users).T, "items": _weights(rng, rank, n_items).T}
    data = {"user": rng.randint(n_users, size=len(liked)), "liked": liked, "other": other}
    return of_arrays(bpr_loss, inputs, data, radius=0.1)
