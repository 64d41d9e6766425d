"""Densities and masses of `scipy.stats`, with its arguments and its frozen forms.

They are 0 outside their supports, and NaN for invalid parameters. Each is written as a constant, which depends on the
parameters alone, less a cost for each point.
"""

from math import inf, log, nan, pi, sqrt
from typing import Any

import numpy as np
from scipy.special import betaln, gammaln, log_expit, log_ndtr, ndtr, ndtri

from gradrace.graph.ops import TABLE
from gradrace.scipy._distribution import (
    Function,
    Methods,
    bounded,
    continuous,
    counting,
    discrete,
    having,
    on_the_line,
    standard,
    with_exp,
)
from gradrace.scipy._operands import floats, is_traced, select
from gradrace.scipy.linalg import solve_triangular
from gradrace.tracing.advice import absent
from gradrace.tracing.notes import refused
from gradrace.tracing.untraced import PlainOps

__all__ = [
    "bernoulli",
    "beta",
    "binom",
    "cauchy",
    "chi2",
    "dirichlet",
    "expon",
    "gamma",
    "halfcauchy",
    "halfnorm",
    "invgamma",
    "laplace",
    "logistic",
    "lognorm",
    "multivariate_normal",
    "nbinom",
    "norm",
    "poisson",
    "t",
    "uniform",
    "weibull_min",
]

#: The logarithm of the standard normal density at 0.
_PEAK = -log(2 * pi) / 2
#: The log-density of Student's t at 0, less `_PEAK`, as a series in odd powers of 1 / df. The highest comes first.
_T_SERIES = (691 / 88, -31 / 36, 17 / 112, -1 / 20, 1 / 24, -1 / 4)


def _negative(z: Any) -> Any:
    return z < 0


def _not_positive(z: Any) -> Any:
    return z <= 0


def _off_the_unit(z: Any) -> Any:
    return (z < 0) | (z > 1)


def _betaln(a: Any, b: Any) -> Any:
    """Plain numbers get the graph's formula too, as scipy's loses up to five digits if one is far the larger."""
    formula: Any = TABLE["betaln"].decomposition
    return betaln(a, b) if is_traced(a) or is_traced(b) else formula(PlainOps(), a, b)


def _times(count: Any, logarithm: Any) -> Any:
    """`xlogy`, for a logarithm that many counts share."""
    return select(count, count * logarithm, 0.0)


def _raising_to(power: Any) -> Function:
    """From log(z) to log(z ** power), which is 0 for a power of 0. It is `xlogy`, with less to do for each z."""
    if not is_traced(power) and np.all(power):
        return lambda logarithm: power * logarithm
    # Beside an infinite logarithm, a power of 0 has an infinite slope, as a root has.
    never_or_inf, zero = select(power, nan, inf), -np.sqrt(select(power, 1.0, power))

    def raised(logarithm: Any) -> Any:
        if not is_traced(logarithm) and not np.isinf(logarithm).any():
            return power * logarithm
        return select(abs(logarithm) >= never_or_inf, zero, power * logarithm)

    return raised


@having("logpdf", "pdf", "cdf", "logcdf", "sf", "logsf", "ppf", "isf")
def norm(loc: Any = 0, scale: Any = 1) -> Methods:
    """The normal distribution, whose standard deviation is `scale`."""

    def width() -> Any:
        return select(scale > 0, scale, nan)

    return on_the_line(np.square, -log(pi) / 2, loc, sqrt(2) * scale) | {
        "cdf": lambda x: ndtr(standard(x, loc, width())),
        "logcdf": lambda x: log_ndtr(standard(x, loc, width())),
        "sf": lambda x: ndtr(standard(x, loc, -width())),
        "logsf": lambda x: log_ndtr(standard(x, loc, -width())),
        "ppf": lambda q: loc + width() * ndtri(q),
        "isf": lambda q: loc - width() * ndtri(q),
    }


@continuous
def t(df: Any, loc: Any = 0, scale: Any = 1) -> Methods:
    """Student's t. With `df=inf` it is the normal distribution."""
    half, power, r = df / 2, (df + 1) / 2, 1 / df
    # For a large df the gamma functions cancel, and their slopes do long before that.
    series = r * np.polyval(_T_SERIES, r * r) - log(pi) / 2
    constant = select(df > 30, series, gammaln(power) - gammaln(half) - np.log(pi * half) / 2)
    finite = df < inf

    def cost(z: Any) -> Any:
        return select(finite, power * np.log1p((square := z * z) / half), square)

    return on_the_line(cost, constant, loc, sqrt(2) * scale)


@continuous
def cauchy(loc: Any = 0, scale: Any = 1) -> Methods:
    """The Cauchy distribution."""
    return on_the_line(lambda z: np.log1p(z * z), -log(pi), loc, scale)


@continuous
def laplace(loc: Any = 0, scale: Any = 1) -> Methods:
    """The Laplace distribution. At `loc` its slope takes the middle, 0."""
    return on_the_line(abs, -log(2), loc, scale)


@continuous
def logistic(loc: Any = 0, scale: Any = 1) -> Methods:
    """The logistic distribution."""
    return on_the_line(lambda z: -(log_expit(z) + log_expit(-z)), 0.0, loc, scale)


@continuous
def expon(loc: Any = 0, scale: Any = 1) -> Methods:
    """The exponential distribution, whose rate is `1 / scale`."""
    return bounded(lambda z: z, 0.0, _negative, loc, scale)


@continuous
def halfnorm(loc: Any = 0, scale: Any = 1) -> Methods:
    """The half of a normal distribution from `loc` up."""
    return bounded(np.square, log(2) - log(pi) / 2, _negative, loc, sqrt(2) * scale)


@continuous
def halfcauchy(loc: Any = 0, scale: Any = 1) -> Methods:
    """The half of a Cauchy distribution from `loc` up."""
    return bounded(lambda z: np.log1p(z * z), log(2 / pi), _negative, loc, scale)


@continuous
def gamma(a: Any, loc: Any = 0, scale: Any = 1) -> Methods:
    """The gamma distribution of shape `a`, whose rate is `1 / scale`."""
    raised = _raising_to(a - 1)
    return bounded(lambda z: z - raised(np.log(z)), -gammaln(a), _negative, loc, scale, a)


@continuous
def chi2(df: Any, loc: Any = 0, scale: Any = 1) -> Methods:
    """The chi-squared distribution."""
    return gamma._define(df / 2, loc, 2 * scale)


@continuous
def invgamma(a: Any, loc: Any = 0, scale: Any = 1) -> Methods:
    """The inverse gamma distribution of shape `a`."""
    power = a + 1
    return bounded(lambda z: power * np.log(z) + 1 / z, -gammaln(a), _not_positive, loc, scale, a)


@continuous
def lognorm(s: Any, loc: Any = 0, scale: Any = 1) -> Methods:
    """The distribution of `loc + exp(y)`, where y is normal with the mean `log(scale)` and the deviation `s`."""
    width = sqrt(2) * s
    return bounded(lambda z: (y := np.log(z)) + np.square(y / width), _PEAK - np.log(s), _not_positive, loc, scale, s)


@continuous
def weibull_min(c: Any, loc: Any = 0, scale: Any = 1) -> Methods:
    """The Weibull distribution of shape `c`."""
    raised = _raising_to(c - 1)
    return bounded(lambda z: z**c - raised(np.log(z)), np.log(c), _negative, loc, scale, c)


@continuous
def beta(a: Any, b: Any, loc: Any = 0, scale: Any = 1) -> Methods:
    """The beta distribution, from `loc` to `loc + scale`."""
    left, right = _raising_to(1 - a), _raising_to(1 - b)
    return bounded(lambda z: left(np.log(z)) + right(np.log1p(-z)), -_betaln(a, b), _off_the_unit, loc, scale, a, b)


@continuous
def uniform(loc: Any = 0, scale: Any = 1) -> Methods:
    """The uniform distribution, from `loc` to `loc + scale`."""
    return bounded(lambda z: select(z <= 1, 0.0, nan), 0.0, _off_the_unit, loc, scale)


@discrete
def poisson(mu: Any, loc: Any = 0) -> Methods:
    """The Poisson distribution of mean `mu`."""
    log_mu = np.log(mu)
    return counting(lambda k: gammaln(k + 1) - _times(k, log_mu), -mu, inf, loc, mu >= 0)


@discrete
def bernoulli(p: Any, loc: Any = 0) -> Methods:
    """1 with the probability `p`, and else 0."""
    success, failure = -np.log(p), -np.log1p(-p)
    return counting(lambda k: select(k, k * success, failure), 0.0, 1, loc, p >= 0, p <= 1)


@discrete
def binom(n: Any, p: Any, loc: Any = 0) -> Methods:
    """The number of successes in `n` trials, each of probability `p`."""
    trials, log_p, log_q = np.floor(n), np.log(p), np.log1p(-p)
    log_n = np.log1p(trials)

    def cost(k: Any) -> Any:
        rest = trials - k
        return select(k * rest, log_n + _betaln(k + 1, rest + 1), 0.0) - (_times(k, log_p) + _times(rest, log_q))

    return counting(cost, 0.0, trials, loc, trials >= abs(n), p >= 0, p <= 1)


@discrete
def nbinom(n: Any, p: Any, loc: Any = 0) -> Methods:
    """The number of failures before `n` successes, each of probability `p`. `n` need not be whole."""
    log_q = np.log1p(-p)

    def cost(k: Any) -> Any:
        return select(k, np.log(n + k) + _betaln(n, k + 1) - k * log_q, 0.0)

    return counting(cost, n * np.log(p), inf, loc, n > 0, p > 0, p <= 1)


@continuous
def dirichlet(alpha: Any) -> Methods:
    """The Dirichlet distribution. The components of `x` are on its first axis, and the last one may be left out.

    A point off the simplex gives NaN, and so does a component of 0 whose `alpha` is under 1.
    """
    if np.ndim(alpha) != 1 or not len(alpha):
        raise ValueError(f"alpha must be a vector of one or more entries, not of shape {np.shape(alpha)}")
    constant = select(np.all(alpha > 0), gammaln(np.sum(alpha)) - np.sum(gammaln(alpha)), nan)
    raised, least = _raising_to(alpha - 1), select(alpha < 1, np.nextafter(0, 1), 0.0)

    def logpdf(x: Any) -> Any:
        if not np.ndim(x) or len(alpha) - len(x) not in (0, 1):
            raise ValueError(
                f"the first axis of x must have as many entries as alpha, {len(alpha)}, or one fewer, but x has shape "
                f"{np.shape(x)}"
            )
        x = np.moveaxis(x, 0, -1)
        total = np.sum(x, -1, keepdims=True)
        if x.shape[-1] < len(alpha):
            x, level = np.concatenate([x, 1 - total], -1), constant
        else:
            tolerance = select(total + 1e-10 > total, 1e-9, 1e-5)  # scipy's, unless the engine runs in float32
            level = select((abs(total - 1) <= tolerance)[..., 0][()], constant, nan)
        return _squeezed(select(np.sum(x < least, -1), nan, level + np.sum(raised(np.log(x)), -1)))

    return with_exp("pdf", logpdf)


@continuous
def multivariate_normal(mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Methods:
    """The normal distribution of vectors, whose components are on the last axis of `x`.

    `cov` is one variance, a vector of them, or a matrix, of which the lower triangle is read. If it is not positive
    definite, the result is NaN.
    """
    if allow_singular:
        raise refused(
            "multivariate_normal cannot take allow_singular=True, which needs eigenvalues: leave it out, and add a "
            "small multiple of np.eye(n) to cov"
        )
    cov = floats(1 if cov is None else cov)
    n = np.size(mean) if mean is not None else len(cov) if np.ndim(cov) > 1 else 1
    if n > 1 and np.ndim(mean) != (mean is not None):
        raise ValueError(f"mean must be a vector, not of shape {np.shape(mean)}")
    if np.shape(cov) not in ((), (n,), (n, n)):
        raise ValueError(f"cov must be a scalar, or have the shape {(n,)} or {(n, n)} to fit mean, not {np.shape(cov)}")
    centre, is_matrix = 0 if mean is None else np.ravel(mean), np.ndim(cov) == 2
    root = _cholesky(cov) if is_matrix else np.sqrt(cov)
    deviations = np.diagonal(root) if is_matrix else root
    log_root = np.sum(np.log(deviations)) if np.ndim(cov) else n * np.log(root)
    constant = select(log_root > -inf, n * _PEAK - log_root, nan)

    def logpdf(x: Any) -> Any:
        x = np.expand_dims(x, -1) if np.ndim(x) == 0 or (n == 1 and np.ndim(x) == 1) else x
        if x.shape[-1] not in (1, n):
            raise ValueError(f"the last axis of x must have the {n} entries of mean, but x has shape {x.shape}")
        gaps = np.broadcast_to(standard(x, centre), (*x.shape[:-1], n)).reshape(-1, n)
        z = solve_triangular(root, gaps.T, lower=True, check_finite=False).T if is_matrix else standard(gaps, 0, root)
        return _squeezed((constant - np.vecdot(z, z) / 2).reshape(x.shape[:-1]))

    return with_exp("pdf", logpdf)


def _cholesky(cov: Any) -> Any:
    """The Cholesky factor. If there is none, it is NaN for plain numbers, just as it is in a graph."""
    try:
        return np.linalg.cholesky(cov)
    except np.linalg.LinAlgError:
        return np.full(cov.shape, nan)


def _squeezed(a: Any) -> Any:
    return np.ravel(a)[0] if np.size(a) == 1 else np.squeeze(a)


def __getattr__(name: str) -> Any:
    raise absent(__name__, name)
