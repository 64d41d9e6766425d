import numpy as np

from gradrace.scenarios.scenario import Workload, count, dot_size, generator, of_arrays


def poisson_loss(w, features, counts):
    rates = features @ w
    return np.mean(np.exp(rates) - counts * rates)


def poisson(size: int, seed: int) -> Workload:
    """Poisson regression on 8 features."""
    rng, n = generator(seed), count(size / (dot_size(8) + 3.25))
    data = {"features": rng.normal(0, 0.3, (n, 8)), "counts": 1.0 + rng.poisson(2, n)}
    return of_arrays(poisson_loss, {"w": rng.normal(0, 0.3, 8)}, data, radius=0.1)
