"""The 35 problems of Moré, Garbow and Hillstrom, "Testing unconstrained optimization software" (ACM TOMS 7, 1981).

Each is a sum of squares. NIST publishes the data of three, so those are read from its files.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from nist import MODELS, read


class Problem(NamedTuple):
    residuals: Callable[[Any], Any]
    start: Any
    #: The sum of squares at each minimum that the paper lists.
    minima: tuple[float, ...] = (0.0,)


def upto(n: int) -> Any:
    return np.arange(1.0, n + 1)


def joined(*parts: Any) -> Any:
    return np.concatenate([np.ravel(part) for part in parts])


def neighbours(x: Any) -> tuple[Any, Any]:
    return joined(0.0, x[:-1]), joined(x[1:], 0.0)


def rosenbrock(x: Any) -> Any:
    return joined(10 * (x[1::2] - x[::2] ** 2), 1 - x[::2])


def freudenstein(x: Any) -> Any:
    return joined(x[0] - 13 + ((5 - x[1]) * x[1] - 2) * x[1], x[0] - 29 + ((x[1] + 1) * x[1] - 14) * x[1])


def helix(x: Any) -> Any:
    turns = np.arctan(x[1] / x[0]) / (2 * np.pi) + np.where(x[0] < 0, 0.5, 0.0)
    return joined(10 * (x[2] - 10 * turns), 10 * (np.hypot(x[0], x[1]) - 1), x[2])


def bard(x: Any) -> Any:
    u, y = upto(15), np.array([14, 18, 22, 25, 29, 32, 35, 39, 37, 58, 73, 96, 134, 210, 439]) / 100
    return y - x[0] - u / ((16 - u) * x[1] + np.minimum(u, 16 - u) * x[2])


def gaussian(x: Any) -> Any:
    half = np.array([9, 44, 175, 540, 1295, 2420, 3521]) / 1e4
    return x[0] * np.exp(-x[1] * ((8 - upto(15)) / 2 - x[2]) ** 2 / 2) - joined(half, 0.3989, half[::-1])


def gulf(x: Any) -> Any:
    t = upto(99) / 100
    return np.exp(-(np.abs(25 + (-50 * np.log(t)) ** (2 / 3) - x[1]) ** x[2]) / x[0]) - t


def box(x: Any) -> Any:
    t = upto(10) / 10
    return np.exp(-t * x[0]) - np.exp(-t * x[1]) - x[2] * (np.exp(-t) - np.exp(-10 * t))


def powell_singular(x: Any) -> Any:
    a, b, c, d = x.reshape(-1, 4).T
    return joined(a + 10 * b, 5**0.5 * (c - d), (b - 2 * c) ** 2, 10**0.5 * (a - d) ** 2)


def wood(x: Any) -> Any:
    a, b, c, d = x
    return joined(10 * (b - a**2), 1 - a, 90**0.5 * (d - c**2), 1 - c, 10**0.5 * (b + d - 2), (b - d) / 10**0.5)


def brown_dennis(x: Any) -> Any:
    t = upto(20) / 5
    return (x[0] + t * x[1] - np.exp(t)) ** 2 + (x[2] + x[3] * np.sin(t) - np.cos(t)) ** 2


def biggs(x: Any) -> Any:
    t = upto(13) / 10
    y = np.exp(-t) - 5 * np.exp(-10 * t) + 3 * np.exp(-4 * t)
    return x[2] * np.exp(-t * x[0]) - x[3] * np.exp(-t * x[1]) + x[5] * np.exp(-t * x[4]) - y


OSBORNE = """
1366 1191 1112 1013 991 885 831 847 786 725 746 679 608 655 616 606 602 626 651 724 649 649 694 644 624 661 612 558 533
495 500 423 395 375 372 391 396 405 428 429 523 562 607 653 672 708 633 668 645 632 591 559 597 625 739 710 729 720 636
581 428 292 162 98 54
"""


def osborne(x: Any) -> Any:
    t, y = np.arange(65) / 10, np.array(OSBORNE.split(), float) / 1000
    return y - x[0] * np.exp(-t * x[4]) - np.exp(-((t[:, None] - x[8:]) ** 2) * x[5:8]) @ x[1:4]


def watson(x: Any) -> Any:
    powers = (upto(29) / 29)[:, None] ** np.arange(len(x))
    return joined(powers[:, :-1] @ (upto(len(x) - 1) * x[1:]) - (powers @ x) ** 2 - 1, x[0], x[1] - x[0] ** 2 - 1)


def penalty(x: Any) -> Any:
    i, e, a = upto(len(x)), np.exp(x / 10), 1e-5**0.5
    pairs = e[1:] + e[:-1] - np.exp(i[1:] / 10) - np.exp(i[:-1] / 10)
    return joined(x[0] - 0.2, a * pairs, a * (e[1:] - np.exp(-0.1)), i[::-1] @ x**2 - 1)


def variable(x: Any) -> Any:
    total = upto(len(x)) @ (x - 1)
    return joined(x - 1, total, total**2)


def boundary(x: Any) -> Any:
    h = 1 / (len(x) + 1)
    return 2 * x - sum(neighbours(x)) + h**2 * (x + h * upto(len(x)) + 1) ** 3 / 2


def integral(x: Any) -> Any:
    t = upto(len(x)) / (len(x) + 1)
    return x + t[0] / 2 * (np.minimum.outer(t, t) * (1 - np.maximum.outer(t, t))) @ (x + t + 1) ** 3


def tridiagonal(x: Any) -> Any:
    before, after = neighbours(x)
    return (3 - 2 * x) * x - before - 2 * after + 1


def banded(x: Any) -> Any:
    n = len(x)
    return x * (2 + 5 * x**2) + 1 - (np.tri(n, k=1) - np.tri(n, k=-6) - np.eye(n)) @ (x * (1 + x))


def chebyquad(x: Any) -> Any:
    terms = [1 + 0 * x, 2 * x - 1]
    while len(terms) <= len(x):
        terms.append(2 * terms[1] * terms[-1] - terms[-2])
    return joined(*(np.mean(terms[i]) + (0 if i % 2 else 1 / (i * i - 1)) for i in range(1, len(terms))))


TEN, GRID = upto(10), upto(10) / 11
PROBLEMS = {
    "Rosenbrock": Problem(rosenbrock, [-1.2, 1]),
    "Freudenstein and Roth": Problem(freudenstein, [0.5, -2], (0, 48.9842)),
    "Powell, badly scaled": Problem(lambda x: joined(1e4 * x[0] * x[1] - 1, np.exp(-x).sum() - 1.0001), [0, 1]),
    "Brown, badly scaled": Problem(lambda x: joined(x[0] - 1e6, x[1] - 2e-6, x[0] * x[1] - 2), [1, 1]),
    "Beale": Problem(lambda x: np.array([1.5, 2.25, 2.625]) - x[0] * (1 - x[1] ** upto(3)), [1, 1]),
    "Jennrich and Sampson": Problem(lambda x: 2 + 2 * TEN - np.exp(np.outer(TEN, x)).sum(1), [0.3, 0.4], (124.362,)),
    "Helical valley": Problem(helix, [-1, 0, 0]),
    "Bard": Problem(bard, [1, 1, 1], (8.21487e-3, 17.4286)),
    "Gaussian": Problem(gaussian, [0.4, 1, 0], (1.12793e-8,)),
    "Gulf": Problem(gulf, [5, 2.5, 0.15]),
    "Box": Problem(box, [0, 10, 20]),
    "Powell, singular": Problem(powell_singular, [3, -1, 0, 1]),
    "Wood": Problem(wood, [-3, -1, -3, -1]),
    "Brown and Dennis": Problem(brown_dennis, [25, 5, -5, -1], (85822.2,)),
    "Biggs": Problem(biggs, [1, 2, 1, 1, 1, 1], (0, 5.65565e-3)),
    "Osborne 2": Problem(osborne, [1.3, 0.65, 0.65, 0.7, 0.6, 3, 5, 7, 2, 4.5, 5.5], (4.01377e-2,)),
    "Watson": Problem(watson, np.zeros(6), (2.28767e-3,)),
    "Rosenbrock, extended": Problem(rosenbrock, [-1.2, 1] * 5),
    "Powell, extended": Problem(powell_singular, [3, -1, 0, 1] * 3),
    "Penalty 1": Problem(lambda x: joined(1e-5**0.5 * (x - 1), x @ x - 0.25), TEN, (7.08765e-5,)),
    "Penalty 2": Problem(penalty, np.full(10, 0.5), (2.93660e-4,)),
    "Variably dimensioned": Problem(variable, 1 - TEN / 10),
    # Descent from this start ends in a local minimum that the paper does not list.
    "Trigonometric": Problem(
        lambda x: 10 - np.cos(x).sum() + TEN * (1 - np.cos(x)) - np.sin(x), np.full(10, 0.1), (0, 2.79506e-5)
    ),
    "Brown, almost linear": Problem(lambda x: joined(x[:-1] + x.sum() - 11, x.prod() - 1), np.full(10, 0.5), (0, 1)),
    "Boundary value": Problem(boundary, GRID * (GRID - 1)),
    "Integral equation": Problem(integral, GRID * (GRID - 1)),
    "Broyden, tridiagonal": Problem(tridiagonal, -np.ones(10)),
    "Broyden, banded": Problem(banded, -np.ones(10)),
    "Linear, full rank": Problem(lambda x: joined(x, np.zeros(10)) - x.sum() / 10 - 1, np.ones(10), (10,)),
    "Linear, rank 1": Problem(lambda x: upto(20) * (TEN @ x) - 1, np.ones(10), (380 / 82,)),
    "Linear, with zeros": Problem(
        lambda x: joined(0, upto(18), 0) * (TEN @ x - x[0] - 10 * x[-1]) - 1, np.ones(10), (454 / 74,)
    ),
    "Chebyquad": Problem(chebyquad, upto(8) / 9, (3.51687e-3,)),
}
#: NIST's name for each of the other three, whose second start is the paper's, and the minimum.
AT_NIST = {
    "Kowalik and Osborne": ("MGH09", 3.07505e-4),
    "Meyer": ("MGH10", 87.9458),
    "Osborne 1": ("MGH17", 5.46489e-5),
}


def from_nist(folder: Path) -> dict[str, Problem]:
    def problem(name: str, least: float) -> Problem:
        starts, _, (y, t) = read(folder / f"{name}.dat")
        return Problem(lambda x: MODELS[name](x, t) - y, starts[1], (least,))

    return {title: problem(*known) for title, known in AT_NIST.items()}
