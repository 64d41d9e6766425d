"""Models that are not among the ranked scenarios, to show whether speed carries over to other shapes of graph.

Each is a function from a size and a seed to a `Workload`, as a scenario is. Its graph is within a fifth of that size
from 1,000 to 100,000 ops. They are written as a numpy user would write them, with no thought for any engine.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import ndtr

import gradrace as gr
from gradrace.scenarios.scenario import Workload, count, generator, of_arrays
from gradrace.scipy import linalg


def kalman(size: int, seed: int) -> Workload:
    """A Kalman filter's likelihood, with three states and one observation: a recurrence of small matrices."""

    def loss(a: Any, h: Any, log_q: Any, log_r: Any, ys: Any) -> Any:
        mean, cov, q, r, total = np.zeros(3), np.eye(3), np.diag(np.exp(log_q)), np.exp(log_r), 0.0
        for y in ys:
            mean, cov = a @ mean, a @ cov @ a.T + q
            cross, error = cov @ h, y - h @ mean
            spread = h @ cross + r
            gain = cross / spread
            mean, cov = mean + gain * error, cov - np.outer(gain, cross)
            total += np.log(spread) + error**2 / spread
        return total / 2

    rng = generator(seed)
    inputs = {"a": 0.6 * np.eye(3) + rng.normal(0, 0.1, (3, 3)), "h": [1.0, 0.5, -0.5], "log_q": [-1.0] * 3}
    return of_arrays(loss, {**inputs, "log_r": 0.0}, {"ys": rng.normal(size=count(size / 95))}, radius=0.05)


def hmm(size: int, seed: int) -> Workload:
    """The forward pass of a hidden Markov model in log space, with four states and Gaussian emissions."""

    def loss(logits: Any, means: Any, log_scales: Any, ys: Any) -> Any:
        moves = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
        emissions = -0.5 * ((ys[:, None] - means) * np.exp(-log_scales)) ** 2 - log_scales
        alpha = emissions[0]
        for emission in emissions[1:]:
            alpha = np.logaddexp.reduce(alpha[:, None] + moves, axis=0) + emission
        return -np.logaddexp.reduce(alpha)

    inputs = {"logits": 2 * np.eye(4), "means": np.linspace(-1.5, 1.5, 4), "log_scales": np.zeros(4)}
    return of_arrays(loss, inputs, {"ys": generator(seed).normal(size=count(size / 44))}, radius=0.2)


def volatility(size: int, seed: int) -> Workload:
    """Stochastic volatility with Student's errors: a thin recurrence, with an exponential and a logarithm beside it."""

    def loss(level: Any, persistence: Any, scale: Any, shocks: Any, returns: Any) -> Any:
        path = [level]
        for shock in shocks:
            path.append(level + persistence * (path[-1] - level) + scale * shock)
        h = np.stack(path[1:])
        return np.sum(h / 2 + 3 * np.log1p(returns**2 * np.exp(-h) / 5)) + np.sum(shocks**2) / 2

    rng, n = generator(seed), count(size / 14.5)
    inputs = {"level": -0.5, "persistence": 0.9, "scale": 0.3, "shocks": rng.normal(size=n)}
    return of_arrays(loss, inputs, {"returns": rng.normal(size=n)}, radius=0.05)


def holt_winters(size: int, seed: int) -> Workload:
    """Exponential smoothing with a trend and a weekly factor: a scalar recurrence that divides in each step."""

    def loss(rates: Any, level: Any, trend: Any, week: Any, ys: Any) -> Any:
        (a, b, c), season, errors = rates, list(week), []
        for y in ys:
            factor, expected = season[-7], level + trend
            errors.append(np.log(y / (expected * factor)))
            level, before = a * y / factor + (1 - a) * expected, level
            trend = b * (level - before) + (1 - b) * trend
            season.append(c * y / level + (1 - c) * factor)
        return np.mean(np.square(errors))

    inputs = {"rates": [0.3, 0.1, 0.2], "level": 10.0, "trend": 0.0, "week": np.ones(7)}
    ys = generator(seed).lognormal(2.3, 0.1, count(size / 21))
    return of_arrays(loss, inputs, {"ys": ys}, radius=0.05)


def soft_dtw(size: int, seed: int) -> Workload:
    """Soft dynamic time warping of two series: a grid in which each cell is a log-sum-exp of three neighbours."""

    def loss(x: Any, y: Any) -> Any:
        gains = -((x[:, None] - y) ** 2)
        above = list(np.cumsum(gains[0]))
        for gain in gains[1:]:
            row = [above[0] + gain[0]]
            for j in range(1, len(y)):
                row.append(gain[j] + gr.logsumexp([above[j - 1], above[j], row[-1]]))
            above = row
        return -above[-1]

    rng, n = generator(seed), count(math.sqrt(size / 5), 2)
    return of_arrays(loss, {"x": rng.normal(0, 0.5, n)}, {"y": rng.normal(0, 0.5, n)}, radius=0.2)


def reaction(size: int, seed: int) -> Workload:
    """Reaction and diffusion on a periodic square, by explicit steps of a five-point stencil."""

    def loss(u: Any, diffusion: Any, growth: Any, target: Any) -> Any:
        for _ in range(steps):
            laplacian = np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1) - 4 * u
            u = u + diffusion * laplacian + growth * u * (1 - u)
        return np.mean((u - target) ** 2)

    rng, n = generator(seed), count((size / 11) ** (1 / 3), 3)
    steps = count(size / 11 / n**2)
    inputs = {"u": rng.uniform(0.2, 0.8, (n, n)), "diffusion": 0.1, "growth": 0.05}
    return of_arrays(loss, inputs, {"target": rng.uniform(size=(n, n))}, radius=0.02)


def lennard_jones(size: int, seed: int) -> Workload:
    """The energy of a cluster of atoms, summed over all pairs."""

    def energy(positions: Any) -> Any:
        i, j = np.triu_indices(len(positions), 1)
        inverse6 = 1 / np.sum((positions[i] - positions[j]) ** 2, axis=1) ** 3
        return 4 * np.sum(inverse6**2 - inverse6)

    n = count(math.sqrt(2 * size / 11) + 0.5, 2)
    side = math.ceil(n ** (1 / 3))
    sites = generator(seed).permutation(np.indices((side,) * 3).reshape(3, -1).T)[:n]
    return of_arrays(energy, {"positions": 1.2 * sites}, {}, radius=0.05)


def gaussian_process(size: int, seed: int) -> Workload:
    """A Gaussian process's marginal likelihood: a kernel matrix, its Cholesky factor and a forward substitution."""

    def loss(log_length: Any, log_signal: Any, log_noise: Any, t: Any, y: Any) -> Any:
        kernel = np.exp(log_signal - (t[:, None] - t) ** 2 * np.exp(-2 * log_length) / 2)
        factor = np.linalg.cholesky(kernel + np.exp(log_noise) * np.eye(len(t)))
        z = linalg.solve_triangular(factor, y, lower=True)
        return z @ z / 2 + np.sum(np.log(np.diag(factor)))

    rng, n = generator(seed), min(range(2, 300), key=lambda n: abs(n**3 / 12 + 8 * n**2 - size))
    data = {"t": rng.uniform(0, 5, n), "y": rng.normal(size=n)}
    return of_arrays(loss, {"log_length": 0.0, "log_signal": 0.0, "log_noise": -1.0}, data, radius=0.2)


def logistic(size: int, seed: int) -> Workload:
    """Logistic regression on six features, with the loss added up by `+=` in a Python loop."""

    def loss(w: Any, b: Any, features: Any, labels: Any) -> Any:
        total = 0.0
        for row, label in zip(features, labels, strict=True):
            p = 1 / (1 + np.exp(-(row @ w + b)))
            total -= np.log(p if label else 1 - p)
        return total / len(labels)

    rng, n = generator(seed), count(size / 10.5)
    data = {"features": rng.normal(size=(n, 6)), "labels": rng.randint(0, 2, n)}
    return of_arrays(loss, {"w": rng.normal(0, 0.3, 6), "b": 0.0}, data, radius=0.2)


def expression(size: int, seed: int) -> Workload:
    """A random expression tree on five rows of data, as in symbolic regression. Its constants are the inputs."""
    joins: list[Callable[[Any, Any], Any]] = [
        lambda a, b: np.sin(a + b),
        lambda a, b: np.tanh(a - b),
        lambda a, b: a * np.cos(b) + b,
        lambda a, b: a / (1 + b * b),
        lambda a, b: np.log(1 + a * a) - b,
        lambda a, b: a + np.exp(-b * b),
    ]

    def loss(constants: Any, columns: Any, y: Any) -> Any:
        draw = generator(seed)

        def tree(leaves: int) -> Any:
            if leaves == 1:
                return constants[draw.randint(len(constants))] * columns[draw.randint(len(columns))]
            left = count(leaves * draw.uniform(0.2, 0.8), most=leaves - 1)
            return joins[draw.randint(len(joins))](tree(left), tree(leaves - left))

        return np.mean((tree(n) - y) ** 2)

    rng, n = generator(seed), count(size / 20, 2)
    data = {"columns": rng.normal(size=(16, 5)), "y": rng.normal(size=5)}
    return of_arrays(loss, {"constants": rng.uniform(0.5, 1, count(n / 8, most=200))}, data, radius=0.1)


def attention(size: int, seed: int) -> Workload:
    """One head of self-attention over tokens of eight numbers, with the softmax spelt out and a layer norm."""

    def loss(wq: Any, wk: Any, wv: Any, tokens: Any, target: Any) -> Any:
        scores = (tokens @ wq) @ (tokens @ wk).T / math.sqrt(8)
        weights = np.exp(scores - scores.max(axis=1, keepdims=True))
        out = tokens + weights / weights.sum(axis=1, keepdims=True) @ (tokens @ wv)
        out = (out - out.mean(axis=1, keepdims=True)) / np.sqrt(out.var(axis=1, keepdims=True) + 1e-5)
        return np.mean((out - target) ** 2)

    rng, n = generator(seed), min(range(2, 400), key=lambda n: abs(12 * n**2 + 180 * n - size))
    inputs = {name: rng.normal(0, 0.3, (8, 8)) for name in ("wq", "wk", "wv")}
    return of_arrays(loss, inputs, {"tokens": rng.normal(size=(n, 8)), "target": rng.normal(size=(n, 8))}, radius=0.1)


def convolution(size: int, seed: int) -> Workload:
    """Four 3 by 3 filters over an image, then ReLU, 2 by 2 max pooling and a linear read-out."""

    def loss(filters: Any, bias: Any, readout: Any, image: Any) -> Any:
        maps = np.maximum(np.einsum("ijkl,fkl->ijf", sliding_window_view(image, (3, 3)), filters) + bias, 0)
        pooled = maps.reshape(rows, 2, columns, 2, 4).max(axis=(1, 3))
        return np.mean((pooled @ readout - 1) ** 2)

    rng, rows = generator(seed), count(math.sqrt(size / 120))
    columns = count(size / 120 / rows)
    inputs = {"filters": rng.normal(0, 0.3, (4, 3, 3)), "bias": np.zeros(4), "readout": rng.normal(0, 0.5, 4)}
    return of_arrays(loss, inputs, {"image": rng.normal(size=(2 * rows + 2, 2 * columns + 2))}, radius=0.1)


def graph_network(size: int, seed: int) -> Workload:
    """Two rounds of message passing along random edges, which gather from and add to scattered nodes."""

    def loss(own: Any, others: Any, nodes: Any, senders: Any, receivers: Any, y: Any) -> Any:
        for w_own, w_others in zip(own, others, strict=True):
            messages = (nodes @ w_others)[senders]
            received = np.stack([np.bincount(receivers, column, len(y)) for column in messages.T], axis=1)
            nodes = np.tanh(nodes @ w_own + received)
        return np.mean((nodes.sum(axis=1) - y) ** 2)

    rng, n = generator(seed), count(size / 62, 2)
    senders, receivers = rng.randint(0, n, (2, 4 * n))
    data = {"nodes": rng.normal(size=(n, 4)), "senders": senders, "receivers": receivers, "y": rng.normal(size=n)}
    inputs = {"own": rng.normal(0, 0.4, (2, 4, 4)), "others": rng.normal(0, 0.2, (2, 4, 4))}
    return of_arrays(loss, inputs, data, radius=0.1)


def pendulum(size: int, seed: int) -> Workload:
    """The cost of steering a damped pendulum with a torque for each ten steps: every step waits for a sine."""

    def cost(torques: Any, damping: Any) -> Any:
        angle, speed, total = 0.5, 0.0, 0.0
        for step in range(steps):
            speed += 0.05 * (torques[step // 10] - damping * speed - 9.81 * np.sin(angle))
            angle += 0.05 * speed
            total += 1 - np.cos(angle - 1) + 0.1 * speed**2
        return total + 0.01 * np.sum(torques**2)

    steps = count(size / 16)
    inputs = {"torques": generator(seed).normal(size=math.ceil(steps / 10)), "damping": 0.5}
    return of_arrays(cost, inputs, {}, radius=0.1)


def survival(size: int, seed: int) -> Workload:
    """Weibull regression with censoring and a share that is cured: powers, and a `where` on the data."""

    def loss(w: Any, shape: Any, cured: Any, features: Any, times: Any, died: Any) -> Any:
        hazard = (times / np.exp(features @ w)) ** shape
        alive = (1 - cured) * np.exp(-hazard)
        return -np.sum(np.log(np.where(died, alive * hazard * shape / times, cured + alive)))

    rng, n = generator(seed), count(size / 15.25)
    data = {"features": rng.normal(size=(n, 5)), "times": 0.05 + rng.weibull(1.5, n), "died": rng.rand(n) < 0.7}
    return of_arrays(loss, {"w": rng.normal(0, 0.1, 5), "shape": 1.3, "cured": 0.2}, data, radius=0.1)


def options(size: int, seed: int) -> Workload:
    """A book of calls on ten stocks by Black and Scholes, with a smile and a yield curve. Its gradient is its risk."""

    def value(spots: Any, vols: Any, smile: Any, curve: Any, stock: Any, strikes: Any, years: Any, held: Any) -> Any:
        discount = np.exp(-years * np.interp(years, [0, 0.5, 1, 2, 5], curve))
        moneyness = np.log(spots[stock] / (strikes * discount))
        spread = (vols[stock] + smile * moneyness**2) * np.sqrt(years)
        d1 = moneyness / spread + spread / 2
        return held @ (spots[stock] * ndtr(d1) - strikes * discount * ndtr(d1 - spread))

    rng, n = generator(seed), count(size / 25, 10)
    inputs = {"spots": np.ones(10), "vols": rng.uniform(0.2, 0.4, 10), "smile": 0.1, "curve": np.full(5, 0.03)}
    terms = {"strikes": rng.uniform(0.7, 1.3, n), "years": rng.uniform(0.1, 5, n), "held": rng.normal(size=n)}
    return of_arrays(value, inputs, {"stock": rng.permutation(np.arange(n) % 10), **terms}, radius=0.02)


def rosenbrock(size: int, seed: int) -> Workload:
    """Rosenbrock's function: many inputs, and a few cheap ops on each."""

    def loss(x: Any) -> Any:
        return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    return of_arrays(loss, {"x": generator(seed).uniform(-1, 1, count(size / 7.25, 2))}, {}, radius=0.5)


SHAPES: dict[str, Callable[[int, int], Workload]] = {
    build.__name__.replace("_", "-"): build
    for build in (
        kalman,
        hmm,
        volatility,
        holt_winters,
        soft_dtw,
        reaction,
        lennard_jones,
        gaussian_process,
        logistic,
        expression,
        attention,
        convolution,
        graph_network,
        pendulum,
        survival,
        options,
        rosenbrock,
    )
}
