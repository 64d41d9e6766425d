"""Problems for Newton's method and interior-point solvers, whose derivatives are large and banded."""

from typing import Any

import numpy as np

from gradrace.scenarios.scenario import Workload, count, generator, of_arrays

CART, POLE, LENGTH, GRAVITY = 1.0, 0.3, 0.5, 9.81  # kg, kg, m and m/s²
DURATION = 2.0  # of the swing, in seconds


def accelerations(sin: Any, cos: Any, spin: Any, force: Any) -> tuple[Any, Any]:
    """Of the cart and of the pole's angle, which is 0 where it hangs down."""
    cart = (force + POLE * sin * (LENGTH * spin**2 + GRAVITY * cos)) / (CART + POLE * sin**2)
    return cart, (cart * cos + GRAVITY * sin) * (-1 / LENGTH)


def defects(position: Any, angle: Any, speed: Any, spin: Any, force: Any, step: Any) -> Any:
    """By how much each step of each state misses the trapezoidal rule. An array has a number for each knot in time."""
    states = np.stack([position, angle, speed, spin])
    rates = np.stack([speed, spin, *accelerations(np.sin(angle), np.cos(angle), spin, force)])
    return (np.diff(states) - step / 2 * (rates[:, 1:] + rates[:, :-1])).ravel()


def collocation(size: int, seed: int) -> Workload:
    """The defects of a cart-pole's swing-up, by trapezoidal collocation."""
    rng, steps = generator(seed), count((size - 17) / 33)
    ends = {"position": 1, "angle": np.pi, "speed": 0, "spin": 0, "force": 0}
    guess = {name: np.linspace(0, end, steps + 1) + rng.uniform(-1, 1, steps + 1) for name, end in ends.items()}
    return of_arrays(defects, guess, {"step": DURATION / steps}, radius=0.5)


def valley(x: Any) -> Any:
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def rosenbrock(size: int, seed: int) -> Workload:
    """Rosenbrock's function, chained so that each input meets the next."""
    return of_arrays(valley, {"x": generator(seed).uniform(-1, 1, count(size / 7.25) + 1)}, {}, radius=0.5)
