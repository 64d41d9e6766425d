"""Statistical models of simulated data, as functions of their parameters. Each starts from a guess, off its optimum."""

import math
from functools import partial
from typing import Any

import numpy as np

from gradrace.scenarios.scenario import MAX_INPUTS, Workload, count, generator, of_arrays

COVARIATES = 4  # of `hierarchical`


def garch_loss(mean: Any, omega: Any, alpha: Any, beta: Any, returns: Any, first_variance: Any) -> Any:
    squares = (returns - mean) ** 2
    path = [float(first_variance)]
    for square in squares[:-1]:
        path.append(omega + alpha * square + beta * path[-1])
    variances = np.stack(path)
    return 0.5 * (np.sum(np.log(variances) + squares / variances) + len(returns) * math.log(2 * math.pi))


def garch(size: int, seed: int) -> Workload:
    """The negative log-likelihood of GARCH(1,1): a recurrence with a logarithm and a division beside each step."""
    rng, days = generator(seed), count((size + 2) / 9.25, 2)
    returns: dict[float, None] = {}  # in percent, and all different, so that no op repeats another
    variance = 1.0
    while len(returns) < days:
        shock = math.sqrt(variance) * rng.normal()
        returns[float(np.float32(0.05 + shock))] = None
        variance = 0.05 + 0.1 * shock**2 + 0.85 * variance
    guess = {"mean": 0.0, "omega": 0.2, "alpha": 0.15, "beta": 0.8}
    return of_arrays(garch_loss, guess, {"returns": list(returns), "first_variance": 1.0}, radius=0.02)


def log_posterior(
    gammaln: Any, population: Any, offsets: Any, slopes: Any, features: Any, group: Any, counts: Any
) -> Any:
    """Without the priors' constants. The first column of `slopes` is the mean's, and the second the shape's."""
    intercept, shape_intercept, log_spread = population
    spread = np.exp(log_spread)
    effects = intercept + spread * offsets
    log_mean = effects[group] + features @ slopes[:, 0]
    log_shape = shape_intercept + features @ slopes[:, 1]
    shape, log_total = np.exp(log_shape), np.logaddexp(log_mean, log_shape)
    coefficients = gammaln(counts + shape) - gammaln(shape) - gammaln(counts + 1)
    likelihood = np.sum(coefficients + shape * (log_shape - log_total) + counts * (log_mean - log_total))
    squares = np.sum(offsets**2) + np.sum(slopes**2) + spread**2 + (intercept**2 + shape_intercept**2) / 25
    return likelihood - 0.5 * squares + log_spread


def hierarchical(size: int, seed: int) -> Workload:
    """The log posterior of a negative binomial regression with an effect for each group, which needs gammaln."""
    from scipy.special import gammaln  # every worker imports this module, and scipy would count in its memory

    rng = generator(seed)
    groups = count(size / 400, 2, MAX_INPUTS - 3 - 2 * COVARIATES)
    n = count((size - 22 - 3.25 * groups) / 19.25, groups)
    features, group = rng.normal(size=(n, COVARIATES)), rng.permutation(np.arange(n) % groups)
    mean = np.exp(rng.normal(2.0, 0.5, groups)[group] + features @ rng.normal(0, 0.3, COVARIATES))
    shape = np.exp(1.5 + features @ rng.normal(0, 0.2, COVARIATES))
    counts = rng.negative_binomial(shape, shape / (shape + mean)).astype(float)
    guess: dict[str, Any] = {
        "population": [1.5, 1.0, -1.0],
        "offsets": rng.normal(0, 0.5, groups),
        "slopes": rng.normal(0, 0.1, (COVARIATES, 2)),
    }
    data = {"features": features, "group": group, "counts": counts}
    return of_arrays(partial(log_posterior, gammaln), guess, data, radius=0.1)
