"""Training a recommender by Bayesian personalised ranking (BPR), the job that wyrm was built for.

A trainer is a module with `VERSION` and `train(ratings, *, threads, seed) -> Fit`. docs/training.md has the method.
"""

import importlib
import os
from dataclasses import replace
from typing import Any

from gradrace.compiled.loader import as_unavailable
from gradrace.errors import InputError, unknown
from gradrace.tables import read_pairs
from gradrace.training.model import DTYPE, Fit, auc, scorable
from gradrace.training.ratings import Ratings, generated, split

#: Ours, then the reference.
TRAINERS = ("rust-hogwild", "torch")

__all__ = ["DTYPE", "TRAINERS", "Fit", "Ratings", "auc", "generated", "load", "read"]


def read(path: str | os.PathLike[str]) -> Ratings:
    """The ratings in a delimited text file, with a split that depends on nothing but its pairs."""
    pairs = read_pairs(os.fspath(path))
    ratings = split(pairs.users, pairs.items, int(pairs.users.max()) + 1, int(pairs.items.max()) + 1, seed=0)
    if not len(scorable(ratings)):
        raise InputError(
            f"ratings file {os.fspath(path)!r}: too few ratings to hold any out; "
            "some users need several items, but not all of them"
        )
    return replace(ratings, about=pairs.about)


def load(trainer: str) -> Any:
    """Import a trainer. A missing library raises Unavailable."""
    if trainer not in TRAINERS:
        raise unknown("trainer", trainer, TRAINERS)
    try:
        return importlib.import_module(f"{__name__}.{trainer.replace('-', '_')}")
    except ImportError as error:
        raise as_unavailable(error) from error
