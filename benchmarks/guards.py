"""What `value_and_grad` pays to notice change: `python benchmarks/guards.py`.

For each function: the time to check that its trace holds, that of a whole call, and that of the first call.
"""

import timeit
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd

import gradrace as gr

PENALTY, CENTRE, WEIGHTS = 0.1, np.linspace(0, 1, 10), np.ones(10)


def penalty(w: Any) -> Any:
    return PENALTY * np.sum(w * w)


def ridge(w: Any) -> Any:
    return np.sum(WEIGHTS * (w - CENTRE) ** 2) + penalty(w)


class Model:
    def __init__(self) -> None:
        rng = np.random.default_rng(0)
        self.features, self.labels, self.rate, self.calls = rng.normal(size=(20, 10)), rng.normal(size=20), 0.1, 0

    def predict(self, w: Any) -> Any:
        return np.tanh(self.features @ w)

    def loss(self, w: Any) -> Any:
        self.calls += 1
        return np.mean((self.predict(w) - self.labels) ** 2) + self.rate * (w @ w)


class Node:
    def __init__(self, depth: int) -> None:
        self.weight, self.children = 0.5, (Node(depth - 1), Node(depth - 1)) if depth else ()

    def value(self, w: Any) -> Any:
        return self.weight * gr.tanh(sum(child.value(w) for child in self.children)) if self.children else w[0]


def reading(table: Any) -> Callable[[Any], Any]:
    return lambda w: w @ np.asarray(table).ravel()[:10]


FUNCTIONS: dict[str, Callable[[], Callable[[Any], Any]]] = {
    "A number and two arrays of 10, with a helper": lambda: ridge,
    "A method, on a number and arrays of 20 and 200": lambda: Model().loss,
    "A DataFrame of 100 by 3": lambda: reading(pd.DataFrame(np.ones((100, 3)))),
    "An array of 1 MB": lambda: reading(np.random.default_rng(0).random(10**6 // 8)),
    "An array of 100 MB": lambda: reading(np.random.default_rng(0).random(10**8 // 8)),
    "A tree of 1,023 objects": lambda: Node(9).value,
}


def median_seconds(work: Callable[[], Any]) -> float:
    timer = timeit.Timer(work)
    number = max(1, timer.autorange()[0] // 10)
    return float(np.median(timer.repeat(21, number))) / number


def main() -> None:
    x = np.linspace(0.2, 0.9, 10)
    gr.value_and_grad(gr.sum)(x)
    print("| The function reads | The check, µs | A call, µs | The first call, ms |\n|" + " --- |" * 4)
    for name, make in FUNCTIONS.items():
        f = gr.value_and_grad(make())
        start = perf_counter()
        f(x)
        first = perf_counter() - start
        arguments = f._call(x, (), {})
        check = median_seconds(partial(f._traced(arguments, ())[1].fits, arguments, ()))
        call = median_seconds(partial(f, x))
        print(f"| {name} | {check * 1e6:,.2f} | {call * 1e6:,.1f} | {first * 1e3:,.1f} |", flush=True)


if __name__ == "__main__":
    main()
