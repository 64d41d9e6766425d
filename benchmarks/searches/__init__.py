"""The jobs that `jobs.py` times. The models, and the ways that the manual advises, are those of the examples."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

sys.path.append(str(Path(__file__).parents[2] / "examples"))


class Job(NamedTuple):
    title: str
    #: What it does many of, and how many.
    unit: str
    count: int
    #: Each does the whole job, tracing and compiling too, and returns the value that it ends with for each unit.
    ways: dict[str, Callable[[], Sequence[float]]]


def by_scipy(value_and_grad: Callable[..., Any], start: Any, *args: Any, bounds: Any = None) -> float:
    return minimize(value_and_grad, start, args, jac=True, method="L-BFGS-B", bounds=bounds).fun


def in_numpy(jitted: Callable[..., Any]) -> Callable[..., tuple[float, Any]]:
    """scipy is slow to convert jax's results."""

    def converted(*args: Any) -> tuple[float, Any]:
        value, grad = jitted(*args)
        return float(value), np.asarray(grad)

    return converted


def load_jax() -> Any:
    """In float64, with nothing left compiled from an earlier turn."""
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.clear_caches()
    return jax
