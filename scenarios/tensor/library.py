"""What a model's tensor form is made of, and what it may ask of a library."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from gradrace.scenarios.tensor.description import Array, Model


@dataclass(frozen=True)
class Library:
    """What the models need beyond operators, `reshape`, `sum` and `mean`. Each is fused where the library can."""

    constant: Callable[[Array], Any]
    exp: Callable[[Any], Any]
    log: Callable[[Any], Any]
    sqrt: Callable[[Any], Any]
    sin: Callable[[Any], Any]
    cos: Callable[[Any], Any]
    stop_gradient: Callable[[Any], Any]  # its result also has `max` and `argmin`
    tanh: Callable[[Any], Any]
    log_sigmoid: Callable[[Any], Any]
    logsumexp: Callable[[Any, int], Any]
    concatenate: Callable[[list[Any], int], Any]
    rows: Callable[[Any, Any], Any]  # (table, indices)
    affine: Callable[[Any, Any, Any], Any]  # (x, w, b)
    cross_entropy: Callable[[Any, Any], Any]  # (logits, labels), the mean over rows
    mean_squared_error: Callable[[Any, Any], Any]
    gammaln: Callable[[Any], Any]
    prune: Callable[..., tuple[Any, Any]]  # as `likelihoods.prune_by_depth`
    decayed_sums: Callable[[Any, Any], Any]  # (terms, decay), giving s[i] = terms[i] + decay * s[i - 1]; decay > 0
    lstm: Callable[..., Any]  # (inputs, w_in, w_state, b, h, c), giving h after each step


@dataclass(frozen=True)
class Loss:
    compute: Callable[..., Any]  # takes a Library, the arrays of `Model.shapes` in order, and the constants by name
    widest: Callable[[Model], int]  # about the size of the largest array that it makes at one point
    constants: Callable[[Model], Mapping[str, Array]] = attrgetter("data")  # the data, laid out as `compute` needs
