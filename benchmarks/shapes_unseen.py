"""Ten more models in the format of `shapes.py`. The engine was not tuned on them.

They were written with no look at how the engine schedules, and with no timing. Each graph is within a fifth of its size
from 1,000 to 100,000 ops.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import expit, gammaln, log_ndtr

from gradrace.scenarios.scenario import Workload, count, generator, of_arrays


def epidemic(size: int, seed: int) -> Workload:
    """SEIR in three age groups with a contact rate for each week, fitted to daily counts by Poisson's likelihood."""

    def loss(log_rates: Any, contacts: Any, onset: Any, recovery: Any, cases: Any) -> Any:
        s, e, i, expected = np.ones(3), np.full(3, 0.01), np.full(3, 0.01), []
        for day in range(len(cases)):
            infected = s * -np.expm1(-np.exp(log_rates[day // 7]) * (contacts @ i))
            s, e, i = s - infected + 0.02 * (1 - s), e + infected - onset * e, i + onset * e - recovery * i
            expected.append(1000 * onset * e.sum())
        mean = np.array(expected)
        return np.sum(mean - cases * np.log(mean))

    rng, days = generator(seed), count(size / 60)
    inputs = {"log_rates": rng.normal(-1, 0.1, (days + 6) // 7), "contacts": 0.3 + 0.5 * np.eye(3)}
    return of_arrays(loss, {**inputs, "onset": 0.3, "recovery": 0.2}, {"cases": rng.poisson(20, days)}, radius=0.05)


def catchment(size: int, seed: int) -> Workload:
    """Snow, soil and a reservoir turn rain into river flow: a scalar loop of thresholds, with six inputs."""

    def loss(p: Any, rain: Any, warmth: Any, flow: Any) -> Any:
        melt_rate, capacity, shape, drying, fast, slow = p
        snow, soil, store, error = 0.0, 1.0, 1.0, 0.0
        for wet, degrees, seen in zip(rain, warmth, flow, strict=True):
            if degrees < 0:
                snow, water = snow + wet, 0.0
            else:
                melt = np.minimum(snow, melt_rate * degrees)
                snow, water = snow - melt, wet + melt
            runoff = water * np.minimum(soil / capacity, 1) ** shape
            soil, store = soil + water - runoff - drying * soil, store + runoff
            out = slow * store + np.where(store > 1, fast * (store - 1), 0)
            store -= out
            error += (out - seen) ** 2
        return error / len(flow)

    rng, n = generator(seed), count(size / 21)
    data = {"rain": rng.exponential(0.6, n), "warmth": rng.normal(1, 2, n), "flow": rng.gamma(2, 0.2, n)}
    return of_arrays(loss, {"p": [0.3, 3.0, 1.7, 0.1, 0.3, 0.15]}, data, radius=0.04)


def robot_arm(size: int, seed: int) -> Workload:
    """Calibration of an arm with four joints from measured tip positions: short chains of 4 by 4 transforms."""

    def loss(links: Any, tool: Any, poses: Any, tips: Any) -> Any:
        errors = []
        for pose, tip in zip(poses, tips, strict=True):
            frame = np.eye(4)
            for angle, (offset, twist, a, d) in zip(pose, links, strict=True):
                c, s, ct, st = np.cos(angle + offset), np.sin(angle + offset), np.cos(twist), np.sin(twist)
                rows = [[c, -s * ct, s * st, a * c], [s, c * ct, -c * st, a * s], [0, st, ct, d], [0, 0, 0, 1]]
                frame = frame @ np.array(rows)
            errors.append(np.linalg.norm(frame[:3, :3] @ tool + frame[:3, 3] - tip))
        return np.mean(errors)

    rng, n = generator(seed), count(size / 470)
    inputs: dict[str, Any] = {"links": rng.uniform(0.2, 1, (4, 4)), "tool": [0.1, 0.2, 0.3]}
    return of_arrays(loss, inputs, {"poses": rng.uniform(-2, 2, (n, 4)), "tips": rng.normal(size=(n, 3))}, radius=0.1)


def pose_graph(size: int, seed: int) -> Workload:
    """Mapping in the plane: odometry and random loop closures under Huber's loss, with three inputs for each pose."""

    def loss(poses: Any, start: Any, end: Any, seen: Any) -> Any:
        dx, dy, turn = (poses[end] - poses[start]).T
        c, s = np.cos(poses[start, 2]), np.sin(poses[start, 2])
        slip = np.arctan2(np.sin(turn - seen[:, 2]), np.cos(turn - seen[:, 2]))
        squares = (c * dx + s * dy - seen[:, 0]) ** 2 + (c * dy - s * dx - seen[:, 1]) ** 2 + 4 * slip**2
        return np.sum(np.where(squares < 1, squares, 2 * np.sqrt(squares) - 1))

    rng, n = generator(seed), count(size / 42, 4)
    poses = np.cumsum(rng.normal(0, 0.2, (n, 3)), axis=0)
    start = np.concatenate([np.arange(n - 1), rng.randint(n, size=n // 2)])
    end = np.concatenate([np.arange(1, n), (start[n - 1 :] + rng.randint(1, n, n // 2)) % n])
    data = {"start": start, "end": end, "seen": rng.normal(0, 0.3, (len(start), 3))}
    return of_arrays(loss, {"poses": poses}, data, radius=0.1)


def ratings(size: int, seed: int) -> Workload:
    """Elo ratings, updated game by game, with a probit forecast of each: a recurrence over scattered entries."""

    def loss(initial: Any, step: Any, edge: Any, scale: Any, games: Any, won: Any) -> Any:
        rating, gaps = list(initial), []
        for (home, away), result in zip(games, won, strict=True):
            gaps.append(rating[home] - rating[away] + edge)
            change = step * (result - expit(gaps[-1]))
            rating[home], rating[away] = rating[home] + change, rating[away] - change
        return -np.sum(log_ndtr((2 * won - 1) * scale * np.array(gaps)))

    rng, n = generator(seed), count(size / 10)
    data: dict[str, Any] = {
        "games": [rng.choice(20, 2, replace=False) for _ in range(n)],
        "won": rng.randint(2, size=n),
    }
    return of_arrays(loss, {"initial": rng.normal(0, 0.5, 20), "step": 0.15, "edge": 0.2, "scale": 0.6}, data, 0.05)


def lens(size: int, seed: int) -> Workload:
    """The spot size of rays that are traced through four spherical surfaces by Snell's law: roots and quotients."""

    def loss(bends: Any, gaps: Any, glass: Any, entries: Any, directions: Any) -> Any:
        at, ray, index, axis = entries, directions, [1.0, glass[0], 1.0, glass[1], 1.0], np.array([0, 0, 1.0])
        for k, bend in enumerate(bends):
            f, g = bend * np.sum(at**2, axis=1) - 2 * at[:, 2], ray[:, 2] - bend * np.sum(at * ray, axis=1)
            cosine, ratio = np.sqrt(g**2 - bend * f), index[k] / index[k + 1]
            at = at + (f / (g + cosine))[:, None] * ray
            kick = np.sqrt(1 - ratio**2 * (1 - cosine**2)) - ratio * cosine
            ray, at = ratio * ray + kick[:, None] * (axis - bend * at), at - gaps[k] * axis
        return np.sqrt(np.var(at[:, :2] - ray[:, :2] * (at[:, 2] / ray[:, 2])[:, None], axis=0).sum())

    rng, n = generator(seed), count(size / 185, 2)
    directions = np.column_stack([rng.normal(0, 0.02, (n, 2)), np.ones(n)])
    entries = np.column_stack([rng.uniform(-0.5, 0.5, (n, 2)), -np.ones(n)])
    data = {"entries": entries, "directions": directions / np.linalg.norm(directions, axis=1, keepdims=True)}
    inputs = {"bends": [0.3, -0.2, -0.15, 0.1], "gaps": [0.4, 0.3, 0.2, 5.0], "glass": [1.5, 1.65]}
    return of_arrays(loss, inputs, data, radius=0.02)


def heat_rod(size: int, seed: int) -> Workload:
    """A rod's conductivities from its last temperatures, by implicit steps: tridiagonal sweeps that write in place."""

    def loss(log_k: Any, source: Any, start: Any, seen: Any) -> Any:
        u = start
        for _ in range(steps):
            k = np.exp(log_k) * (1 + 0.1 * np.mean(u))
            middle, u = 1 + k[:-1] + k[1:], u + source
            for i in range(1, n):
                factor = k[i] / middle[i - 1]
                middle[i] -= factor * k[i]
                u[i] += factor * u[i - 1]
            u[-1] /= middle[-1]
            for i in range(n - 2, -1, -1):
                u[i] = (u[i] + k[i + 1] * u[i + 1]) / middle[i]
        return np.sum((u - seen) ** 2) + 0.1 * np.sum(np.diff(log_k) ** 2)

    rng, steps = generator(seed), count(math.sqrt(size) / 8)
    n = count(size / (12 * steps + 6), 2)
    data = {"start": np.sin(np.linspace(0, np.pi, n)), "seen": rng.uniform(0, 1, n)}
    return of_arrays(loss, {"log_k": rng.normal(0, 0.3, n + 1), "source": 0.05}, data, radius=0.04)


def sinkhorn(size: int, seed: int) -> Workload:
    """The cost of moving one cloud of points onto another, by ten of Sinkhorn's scalings of one matrix."""

    def loss(points: Any, targets: Any) -> Any:
        cost = np.sum((points[:, None] - targets) ** 2, axis=-1)
        kernel, u, v = np.exp(-cost / 2), np.ones(len(points)), np.ones(len(targets))
        for _ in range(10):
            u = 1 / (kernel @ v) / len(points)
            v = 1 / (kernel.T @ u) / len(targets)
        return u @ (kernel * cost) @ v

    rng, n = generator(seed), count(math.sqrt(size / 20.5) - 1, 2)
    return of_arrays(loss, {"points": rng.normal(size=(n, 2))}, {"targets": rng.normal(size=(n + 1, 2))}, radius=0.2)


def topics(size: int, seed: int) -> Workload:
    """A mixture of five Dirichlet multinomials over documents of ragged lengths, which hold few of 40 words."""

    def loss(log_alpha: Any, logits: Any) -> Any:
        alpha, shares, total = np.exp(log_alpha), logits - np.logaddexp.reduce(logits), 0.0
        mass = alpha.sum(axis=1)
        for words, counts in documents:
            each = np.sum(gammaln(alpha[:, words] + counts) - gammaln(alpha[:, words]), axis=1)
            total -= np.logaddexp.reduce(shares + each + gammaln(mass) - gammaln(mass + counts.sum()))
        return total

    rng, n = generator(seed), count(size / 200 - 1)
    documents = [np.unique(rng.zipf(1.3, 6 + 5 * (i % 3)) % 40, return_counts=True) for i in range(n)]
    return of_arrays(loss, {"log_alpha": rng.normal(0, 0.5, (5, 40)), "logits": np.zeros(5)}, {}, radius=0.3)


def skew_flow(size: int, seed: int) -> Workload:
    """A normalising flow's likelihood in two dimensions: four layers of rotation, sinh-arcsinh and a leaky kink."""

    def loss(angles: Any, skews: Any, log_tails: Any, log_leaks: Any, samples: Any) -> Any:
        z, log_det = samples, 0.0
        for angle, skew, log_tail, log_leak in zip(angles, skews, log_tails, log_leaks, strict=True):
            z = z @ np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
            inner = np.exp(log_tail) * np.arcsinh(z) - skew
            log_det += np.sum(log_tail + np.log(np.cosh(inner)) - np.log1p(z**2) / 2 + np.where(inner < 0, log_leak, 0))
            z = np.sinh(inner) * np.where(inner < 0, np.exp(log_leak), 1)
        return (np.sum(z**2) / 2 - log_det) / len(samples)

    rng = generator(seed)
    inputs = {name: rng.normal(0, 0.1, (4, 2)) for name in ("skews", "log_tails", "log_leaks")}
    data = {"samples": rng.normal(size=(count(size / 145), 2))}
    return of_arrays(loss, {"angles": rng.uniform(-1, 1, 4), **inputs}, data, radius=0.1)


SHAPES: dict[str, Callable[[int, int], Workload]] = {
    build.__name__.replace("_", "-"): build
    for build in (epidemic, catchment, robot_arm, pose_graph, ratings, lens, heat_rod, sinkhorn, topics, skew_flow)
}
