"""gradrace's trainer of a recommender, in Rust, whose threads share the embeddings without locks, as in Hogwild.

`rust-tuned` differentiates the traced loss of one example. The loop is in rust_engine/src/baselines/hogwild.rs.
"""

from time import perf_counter
from typing import Any

import gradrace as gr
from gradrace._rust import Trainer
from gradrace.engines import rust_tuned
from gradrace.training.model import DECAY, EPOCHS, RATE, WIDTH, Fit, first_rows
from gradrace.training.ratings import Ratings

VERSION = rust_tuned.VERSION


def loss(x: Any) -> Any:
    """The loss of one example, from the rows of its user, its item and a random other item."""
    user, liked, other = x.reshape(3, WIDTH)
    return gr.softplus(gr.dot(user, other) - gr.dot(user, liked))


def train(ratings: Ratings, *, threads: int, seed: int) -> Fit:
    start = perf_counter()
    graph = gr.trace(loss, 3 * WIDTH)
    isa = rust_tuned.chosen_isa()
    trainer = Trainer(graph, *first_rows(ratings, seed), ratings.train, threads, seed % 2**64, isa)
    compile_s, epoch_s = perf_counter() - start, []
    for _ in range(EPOCHS):
        start = perf_counter()
        trainer.epoch(RATE, DECAY)
        epoch_s.append(perf_counter() - start)
    return Fit(*trainer.embeddings(), compile_s, epoch_s)
