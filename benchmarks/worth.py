"""Prints the tables of docs/speed.md: `python benchmarks/worth.py`, on a quiet machine, in about a minute.

All variants of one graph take turns in one process, and the fastest turn counts, since the differences are smaller
than those between processes.
"""

import os
import timeit
from collections.abc import Callable
from functools import partial
from statistics import geometric_mean
from typing import Any

import numpy as np

import gradrace as gr
from gradrace import _rust
from gradrace.scenarios import SCENARIOS

SIZE, EVALS, TURNS = 10_000, 10_000, 9
#: `whole` is a switch for the tests, and no optimisation.
TECHNIQUES = [name for name in _rust.TECHNIQUES if name != "whole"]
POINTS = {"loop": 20, "batch": 640}


def fastest(jobs: dict[str, Callable[[], Any]]) -> dict[str, float]:
    turns = [[timeit.timeit(job, number=1) for job in jobs.values()] for _ in range(TURNS)]
    return dict(zip(jobs, np.min(turns, axis=0), strict=True))


def run(f: gr.Compiled, mode: str, points: Any) -> Any:
    return f.batch(points) if mode == "batch" else [f(x) for x in points]


def compiled(graph: gr.Graph, off: str, mode: str, points: Any) -> gr.Compiled:
    os.environ["GRADRACE_OFF"] = off
    f = gr.compile(graph)
    run(f, mode, points[:1])
    return f


def main() -> None:
    slowdowns: dict[tuple[str, str], dict[str, float]] = {}
    print("| Scenario | Trace | Compile, loop | Compile, batch | Run, loop | Run, batch |\n|" + " --- |" * 6)
    for name in (name for name, scenario in SCENARIOS.items() if scenario.ranked):
        workload = SCENARIOS[name].build(SIZE, 0)
        graph, compiling, running = workload.trace(), [], []
        for mode, n in POINTS.items():
            points = workload.centre + np.random.default_rng(0).uniform(-1, 1, (n, graph.n_inputs)) * workload.radius
            makers = {off: partial(compiled, graph, off, mode, points) for off in ["", *TECHNIQUES]}
            compile_s = fastest(dict(makers))
            run_s = fastest({off: partial(run, make(), mode, points) for off, make in makers.items()})
            total = {off: compile_s[off] + EVALS * run_s[off] / n for off in makers}
            for off in TECHNIQUES:
                slowdowns.setdefault((off, mode), {})[name] = total[off] / total[""]
            compiling.append(compile_s[""])
            running.append(run_s[""] / n)
        times = [1e9 * seconds / graph.size for seconds in (fastest({"": workload.trace})[""], *compiling, *running)]
        print(f"| `{name}` | " + " | ".join(f"{ns:.0f}" if ns >= 100 else f"{ns:.3g}" for ns in times) + " |")

    print("\n| Without | Loop | Most | Batch | Most |\n|" + " --- |" * 5)
    for off in TECHNIQUES:
        ratios = [slowdowns[off, mode] for mode in POINTS]
        cells = [f"{geometric_mean(r.values()):.2f} | {max(r.values()):.2f} (`{max(r, key=r.get)}`)" for r in ratios]
        print(f"| `{off}` | {' | '.join(cells)} |")

    f, x = compiled(gr.trace(lambda x: x[0] * x[1], 2), "", "loop", np.ones((1, 2))), np.ones(2)
    print(f"\nA call on a graph of one op: {min(timeit.repeat(partial(f, x), number=100_000)) * 10:.2f} µs")


if __name__ == "__main__":
    main()
