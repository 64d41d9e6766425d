"""A time series' likelihood and a regression's posterior. Each imports the part of scipy that it needs."""

import math
from itertools import pairwise
from typing import Any

import numpy as np

from gradrace.scenarios.tensor._hand import Gradient
from gradrace.scenarios.tensor.description import Array, Model, typed
from gradrace.scenarios.tensor.likelihoods import hierarchical_constants

#: A batch of this many points steps through the days together. In a smaller one, each point is filtered apart.
LEAST_TO_STEP = 64


def garch(model: Model, dtype: str) -> Gradient:
    """The variances are a linear filter of the squared shocks, and their adjoints are that filter run backwards."""
    from scipy.signal import lfilter

    returns, first, one = typed(model.data["returns"], dtype), model.data["first_variance"], np.ones(1, dtype)
    constant = len(returns) * math.log(2 * math.pi)

    def decayed_sums(terms: Array, beta: Array) -> Array:
        if terms.ndim == 1:
            return np.asarray(lfilter(one, np.array([1, -beta], dtype), terms))
        if len(terms) < LEAST_TO_STEP:
            return np.array(list(map(decayed_sums, terms, beta[:, 0])))
        days, beta = terms.T.copy(), beta[:, 0].copy()
        for before, day in pairwise(days):
            day += beta * before
        return days.T.copy()

    def gradient(x: Array) -> tuple[Any, Array]:
        mean, omega, alpha, beta = x if x.ndim == 1 else x.T[..., None]
        shocks = returns - mean
        squares, terms = shocks * shocks, np.empty_like(shocks)
        terms[..., 0] = first
        np.add(alpha * squares[..., :-1], omega, out=terms[..., 1:])
        variances = decayed_sums(terms, beta)
        precisions = 1 / variances
        ratios = squares * precisions
        value = 0.5 * (np.add.reduce(np.log(variances) + ratios, -1) + constant)

        adjoints = decayed_sums(((1 - ratios) * precisions)[..., :0:-1], beta)[..., ::-1].copy()  # doubled
        grad = np.empty_like(x)
        grad.T[0] = -2 * (np.vecdot(shocks, precisions) + x.T[2] * np.vecdot(adjoints, shocks[..., :-1]))
        grad.T[1] = np.add.reduce(adjoints, -1)
        grad.T[2] = np.vecdot(adjoints, squares[..., :-1])
        grad.T[3] = np.vecdot(adjoints, variances[..., :-1])
        grad *= 0.5
        return value, grad

    return gradient


def hierarchical(model: Model, dtype: str) -> Gradient:
    """With the shape r and p = r / (r + mean), a count y's log chance has the slope y - (y + r)(1 - p) in the log mean.

    Its slope in log r is r (digamma(y + r) - digamma(r) + log p), less that one. The observations are sorted by group.
    """
    from scipy.special import digamma, gammaln

    data = hierarchical_constants(model)
    order, sizes = np.argsort(data["group"], kind="stable"), np.bincount(data["group"])
    columns, counts = typed(data["columns"][:, order], dtype), typed(data["counts"][order], dtype)
    starts, factorials = sizes.cumsum() - sizes, float(data["factorials"])
    _, in_offsets, in_slopes = (span for span, _ in model.parts)
    precisions = typed(np.array([1 / 25, 1 / 25, 0] + [1] * (model.n_inputs - 3)), dtype)

    def gradient(x: Array) -> tuple[Any, Array]:
        offsets, spread = x[..., in_offsets], np.exp(x[..., 2:3])
        linear = x[..., in_slopes].reshape(*x.shape[:-1], -1, 2).mT @ columns + x[..., :2, None]
        shape = np.exp(linear[..., 1, :])
        odds = linear[..., 0, :] - linear[..., 1, :] + (spread * offsets).repeat(sizes, -1)  # log(mean / r)
        total, ratio = counts + shape, np.exp(odds)
        surprise = np.log1p(ratio)  # -log p
        likelihood = np.add.reduce(gammaln(total) - gammaln(shape), -1) + odds.dot(counts) - np.vecdot(total, surprise)

        to_mean = np.subtract(counts, total * ratio / (1 + ratio), out=linear[..., 0, :])
        np.subtract(shape * (digamma(total) - digamma(shape) - surprise), to_mean, out=linear[..., 1, :])
        to_offsets, grad, pull = spread * np.add.reduceat(to_mean, starts, -1), np.empty_like(x), precisions * x
        variance = spread[..., 0] ** 2
        grad[..., :2] = np.add.reduce(linear, -1)
        grad[..., 2] = np.vecdot(to_offsets, offsets) + 1 - variance
        grad[..., in_offsets] = to_offsets
        grad[..., in_slopes] = (columns @ linear.mT).reshape(*x.shape[:-1], -1)
        grad -= pull
        return likelihood - factorials + x[..., 2] - 0.5 * (np.vecdot(pull, x) + variance), grad

    return gradient
