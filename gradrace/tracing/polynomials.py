"""Polynomials."""

from itertools import dropwhile
from typing import Any

import numpy as np

from gradrace.tracing.array import are_floats, array, cast, plain, prefixed, running, stand_in
from gradrace.tracing.registry import traces
from gradrace.tracing.sequences import convolve


@traces(np.vander)
def vander(x: Any, N: int | None = None, increasing: bool = False) -> Any:
    n_points, n_powers = np.vander(stand_in(x), N).shape
    x = cast(sort := "f" if are_floats(x) else "i", x)
    repeated = np.broadcast_to(x[:, None], (n_points, max(n_powers - 1, 0)))
    powers = prefixed(cast(sort, 1), running("mul", repeated))[:, :n_powers]
    return (powers if increasing else powers[:, ::-1]).copy()


@traces(np.polymul)
def polymul(a1: Any, a2: Any) -> Any:
    """numpy drops leading zeros. A traced coefficient stays, whatever its number."""
    factors = ([*dropwhile(lambda c: plain(c) == 0, np.atleast_1d(array(a)))] or [0.0] for a in (a1, a2))
    return convolve(*factors)
