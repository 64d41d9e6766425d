"""What it costs when `rust-tuned` has to run a point again, and what `+=` costs beside `np.sum`. Prints Markdown."""

import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import gradrace as gr

ROWS, BATCH = 2000, 128
rng = np.random.default_rng(0)
FEATURES, TIMES = rng.normal(size=(ROWS, 8)), np.linspace(0, 6, ROWS)


def logistic(x: Any) -> Any:
    return gr.softplus(FEATURES @ x[:8])


def deep_branch(x: Any) -> Any:
    z = FEATURES @ x[:8]
    return np.where(z > 0, (((np.log(z) * x[0] + 1) * x[1] + 2) * x[2] + 3) * x[3], 0).sum()


#: The last input is 0 at every point.
MODELS: dict[str, Callable[[Any], Any]] = {
    "Logistic loss by `np.sum`": lambda x: logistic(x).sum(),
    "The same by `+=`": lambda x: sum(logistic(x)),
    "A NaN deep in a branch not taken": deep_branch,
    "Weibull curve, with a time of 0": lambda x: np.exp(-((TIMES / (2 + x[0] ** 2)) ** gr.sigmoid(x[1]))).sum(),
    "Logistic loss + `x * sqrt(x)` at 0": lambda x: logistic(x).sum() + x[8] * np.sqrt(x[8]),
    "Mixture with a weight of 0": lambda x: np.logaddexp(np.log(x[8]) - (TIMES - x[0]) ** 2, -(TIMES * x[1])).sum(),
}


def fastest(call: Callable[[], Any]) -> float:
    call()
    return min(timeit.repeat(call, number=1, repeat=7))


def main() -> None:
    points = np.append(rng.normal(size=(BATCH, 8)), np.zeros((BATCH, 1)), axis=1)
    print("| Model | Loop | Batch |\n| --- | ---: | ---: |")
    for name, model in MODELS.items():
        tuned, plain = (gr.compile(gr.trace(model, 9), engine) for engine in ("rust-tuned", "c"))
        loop = fastest(partial(tuned, points[0])) / fastest(partial(plain, points[0]))
        batch = fastest(partial(tuned.batch, points)) / fastest(partial(plain.batch, points))
        print(f"| {name} | {loop:.2f} | {batch:.2f} |")

    f = gr.value_and_grad(lambda p, t: np.sqrt(np.maximum(p[0] * t - p[1], 0)))
    print("\n| Jacobian's rows | None clipped | Half clipped |\n| ---: | ---: | ---: |")
    for rows in (2_000, 20_000, 200_000):
        times = [fastest(partial(f.jacobian, p, np.linspace(0, 4, rows))) for p in ([1, -1], [1, 2])]
        print(f"| {rows:,} | {1e3 * times[0]:.2f} ms | {1e3 * times[1]:.2f} ms |")


if __name__ == "__main__":
    main()
