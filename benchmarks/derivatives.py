"""What second and sparse derivatives cost beside a gradient, and how that grows with the graph. Prints Markdown."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial, reduce
from multiprocessing import get_context
from statistics import geometric_mean
from typing import Any
from unittest import mock

import cases
import numpy as np
import psutil
import warm

import gradrace as gr
from gradrace.compiled import sparse
from gradrace.graph.transforms import nonzeros
from gradrace.runs.process import peak_rss_bytes
from gradrace.scenarios import HESSIANS, Workload
from gradrace.scenarios.optimisation import valley

#: The calls of one turn.
CALLS = 20


def arrowhead(x: Any) -> Any:
    return np.append(np.sum(x**2), np.sin(x[1:]) * x[0])


def arrowhead_of_chains(x: Any) -> Any:
    """Its dense row is added up term by term, and its dense column passes through a long recurrence."""
    return np.append(sum(x**2), np.sin(x[1:]) * reduce(lambda s, _: np.cos(s), x, x[0]))


def random_effects(x: Any) -> Any:
    return np.sum(np.logaddexp(0, x[2:]) + ((x[2:] - x[0]) * np.exp(-x[1])) ** 2)


def _of(fn: Callable[[Any], Any], ops_per_input: float) -> Callable[[int, int], Workload]:
    return lambda size, seed: Workload(fn, np.linspace(0.1, 1, round(size / ops_per_input)), 0.1)


#: Each builds a workload, and says whether the derivative is its Hessian.
GROWING = {
    "Jacobian of `collocation`": (HESSIANS["collocation"].build, False),
    "Hessian of `ba-residuals`": (HESSIANS["ba-residuals"].build, True),
    "Hessian of `rosenbrock`": (HESSIANS["rosenbrock"].build, True),
    "Arrowhead Jacobian, by long chains": (_of(arrowhead_of_chains, 5), False),
    "Arrowhead Hessian": (_of(random_effects, 5.25), True),
}


def each_call(jobs: dict[str, Callable[[], Any]]) -> dict[str, float]:
    """The seconds of one call of each, once it is compiled."""

    def turn(job: Callable[[], Any]) -> None:
        for _ in range(CALLS):
            job()

    times = warm.fastest({name: partial(turn, job) for name, job in jobs.items()})
    return {name: seconds / CALLS for name, seconds in times.items()}


def derivative(f: Any, x: Any, is_hessian: bool) -> Callable[[], Any]:
    if not is_hessian:
        return partial(f.sparse_jacobian, x)
    shape = np.shape(f.value(x))
    return partial(f.sparse_hessian, x, weights=np.ones(shape) if shape else None)


def products(sets: dict[str, list[cases.Case]], size: int) -> None:
    print("\n| `f.hvp` over a gradient | Geometric mean | Most |\n| --- | ---: | --- |")
    for title, chosen in sets.items():
        ratios = {}
        for case in chosen:
            workload = case.build(size, 0)
            f, (x, v) = gr.value_and_grad(workload.fn), warm.draw(workload, 2)
            times = each_call({"gradient": partial(f, x), "hvp": partial(f.hvp, x, v)})
            ratios[case.name] = times["hvp"] / times["gradient"]
        worst = max(ratios, key=ratios.__getitem__)
        print(f"| {title} | {geometric_mean(ratios.values()):.2f} | {ratios[worst]:.2f} (`{worst}`) |")


def beside_a_sweep(n: int) -> None:
    print(f"\n| With {n:,} inputs | A sweep, µs | The sparse derivative over that | By seeds alone |")
    print("| --- | ---: | ---: | ---: |")
    x = np.linspace(0.1, 1, n)
    for name, fn in {"Hessian of Rosenbrock's function": valley, "Arrowhead Jacobian": arrowhead}.items():
        f, seeded = gr.value_and_grad(fn), gr.value_and_grad(fn)
        with mock.patch.object(sparse, "nonzeros", lambda *args: (*nonzeros(*args)[:2], None)):
            (by_seeds := derivative(seeded, x, fn is valley))()
        sweep = partial(f, x) if fn is valley else partial(f.vjp, x, x)
        one, *others = each_call({"sweep": sweep, "graph": derivative(f, x, fn is valley), "seeds": by_seeds}).values()
        print(f"| {name} | {1e6 * one:.1f} | {' | '.join(f'{other / one:.1f}' for other in others)} |")


def grown(name: str, size: int) -> str:
    """It runs in a process of its own, whose peak memory is then this work's."""
    build, is_hessian = GROWING[name]
    small, workload = build(100, 0), build(size, 0)
    derivative(gr.compile(small.trace()), small.centre, is_hessian)()
    f = gr.compile(graph := workload.trace())
    call = derivative(f, workload.centre, is_hessian)
    before, start = psutil.Process().memory_info().rss, time.perf_counter()
    stored = call().nnz
    build_s, peak = time.perf_counter() - start, peak_rss_bytes()
    eval_s, units = each_call({"": call})[""], graph.size + stored
    figures = f"{1e9 * build_s / units:,.0f} | {1e9 * eval_s / units:.2f} | {(peak - before) / units:,.0f}"
    return f"| {name} | {graph.size:,} | {stored:,} | {figures} |"


def main(argv: Sequence[str] | None = None) -> None:
    parser = cases.parser(__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000, 100_000, 1_000_000], help="in ops")
    args = parser.parse_args(argv)
    print("| For each op and nonzero | Ops | Nonzeros | Building, ns | A call, ns | Peak memory, bytes |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for name in GROWING:
            for size in args.sizes:
                print(pool.submit(grown, name, size).result(), flush=True)
    products(cases.chosen(args), args.sizes[0])
    beside_a_sweep(args.sizes[0])


if __name__ == "__main__":
    main()
