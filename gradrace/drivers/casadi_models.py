"""The scenarios in CasADi's symbols, SX or MX alike.

Each quantity is one long column. On MX that is up to a third faster than a matrix with a row for each, and several
times faster than `map`.
"""

import math
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import casadi as ca

from gradrace.drivers.model import Model
from gradrace.scenarios.optimisation import accelerations


def collocation(position: Any, angle: Any, speed: Any, spin: Any, force: Any, step: Any) -> Any:
    states = [position, angle, speed, spin]
    rates = [speed, spin, *accelerations(ca.sin(angle), ca.cos(angle), spin, force)]
    half = float(step) / 2
    return ca.vcat([s[1:] - s[:-1] - half * (r[1:] + r[:-1]) for s, r in zip(states, rates, strict=True)])


def ba_residuals(cameras: Any, points: Any, weights: Any, camera: Any, point: Any, features: Any) -> Any:
    columns, seen_by, seen = ca.horzsplit(cameras), camera.tolist(), point.tolist()
    angle = ca.sqrt(columns[0] ** 2 + columns[1] ** 2 + columns[2] ** 2)
    axis = [(column / angle)[seen_by, 0] for column in columns[:3]]
    cos, sin = ca.cos(angle)[seen_by, 0], ca.sin(angle)[seen_by, 0]
    *centre, focal, u0, v0, k1, k2 = (column[seen_by, 0] for column in columns[3:])
    offset = [column[seen, 0] - start for column, start in zip(ca.horzsplit(points), centre, strict=True)]
    along = (1 - cos) * (axis[0] * offset[0] + axis[1] * offset[1] + axis[2] * offset[2])
    cross = [axis[i - 2] * offset[i - 1] - axis[i - 1] * offset[i - 2] for i in range(3)]
    x, y, z = (cos * offset[i] + sin * cross[i] + along * axis[i] for i in range(3))
    u, v = x / z, y / z
    r2 = u**2 + v**2
    scale = focal * (1 + r2 * (k1 + k2 * r2))
    errors = ca.horzcat(weights * (scale * u + u0 - features[:, 0]), weights * (scale * v + v0 - features[:, 1]))
    return ca.vertcat(ca.vec(errors.T), 1 - weights**2)


def rosenbrock(x: Any) -> Any:
    head = x[:-1]
    return 100 * ca.sumsqr(x[1:] - head**2) + ca.sumsqr(1 - head)


_MODELS: dict[str, Callable[..., Any]] = {
    "collocation": collocation,
    "ba-residuals": ba_residuals,
    "rosenbrock": rosenbrock,
}


def expression(model: Model, x: Any) -> Any:
    """The graph's outputs as a column, from its inputs as one."""
    parts = ca.vertsplit(x, list(accumulate(map(math.prod, model.shapes.values()), initial=0)))
    arrays = {
        name: ca.reshape(part, *shape[::-1]).T if len(shape) == 2 else part  # CasADi's matrices are column-major
        for (name, shape), part in zip(model.shapes.items(), parts, strict=True)
    }
    return _MODELS[model.scenario](**arrays, **model.data)
