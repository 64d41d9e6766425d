"""Spread a search over a Dask cluster. Graphs and compiled functions are sent to the workers like any argument."""

import numpy as np
from dask.distributed import Client, LocalCluster
from scipy.optimize import minimize

import gradrace as gr


def squared_error(coefficients, sample):
    t, y = sample
    return (np.polyval(coefficients, t) - y) ** 2


def fit(graph, samples):
    """Runs on a worker, and sends back the compiled function with the best coefficients."""
    f = gr.compile(graph)
    return f, minimize(f.sum, np.zeros(graph.n_inputs), args=(samples,), jac=True).x


def main():
    t = np.linspace(-1, 1, 200)
    samples = np.column_stack([t, 4 * t**3 - 3 * t + np.random.default_rng(0).normal(0, 0.05, t.shape)])
    graphs = [gr.trace(squared_error, degree + 1, n_data=2) for degree in range(7)]

    # For a cluster of many machines, give Client its scheduler's address instead.
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **local) as cluster, Client(cluster) as client:
        fits = client.gather(client.map(fit, graphs, samples=samples))

    # The Bayesian information criterion charges for each coefficient.
    scores = [len(t) * np.log(f.sum(x, samples)[0]) + len(x) * np.log(len(t)) for f, x in fits]
    degree = np.argmin(scores)
    print(f"degree {degree}: coefficients {fits[degree][1].round(1) + 0}")


if __name__ == "__main__":
    main()
