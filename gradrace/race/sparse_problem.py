"""A sparse derivative to be raced, and its check.

A whole matrix from the oracle would take a sweep for each row. So a matrix is checked by its product with a drawn
vector, the *probe*, which takes one sweep for a Jacobian and two for a Hessian. No number in the probe is near 0, so
the product moves with any one entry that is wrong, missing or out of place.
"""

from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from gradrace.conformance.accuracy import TOLERANCE, relative_error
from gradrace.drivers import Model
from gradrace.race.gradient_check import WHEN, fault, worst
from gradrace.race.problem import Problem, remembered
from gradrace.race.protocol import N_CHECKS, Outcome
from gradrace.runs.results import Cell
from gradrace.scenarios import HESSIANS
from gradrace.scenarios.scenario import generator


class SparseProblem(Problem):
    def __init__(self, scenario: str, size: int, seed: int, hessian: bool) -> None:
        workload = HESSIANS[scenario].build(size, seed)
        super().__init__(workload, seed)
        rng, graph = generator(seed), self.graph
        weights = _drawn(rng, len(graph.outputs)) if hessian and graph.output_shape else None
        self.model = Model(scenario, graph, workload.shapes, workload.data, workload.centre, hessian, weights)
        #: A number for each row of the matrix.
        self.probe = _drawn(rng, graph.n_inputs if hessian else len(graph.outputs))

    @cached_property
    def products(self) -> list[list[float]]:
        """The probe times the true matrix, at each check point."""
        from gradrace.conformance import oracle  # as in `problem.answers`

        graph, hessian, probe = self.graph, self.model.hessian, self.probe.tolist()
        weights = [1.0] if self.model.weights is None else self.model.weights.tolist()

        def ask(x: list[float]) -> list[float]:
            return oracle.curvature(graph, x, weights, probe) if hessian else oracle.pullback(graph, x, probe)

        return remembered(oracle, ask, graph, self.checks, repr((hessian, weights, probe)))

    def judge(self, cell: Cell, outcomes: Sequence[Outcome]) -> None:
        """Sets the status to ok, or to wrong if any form is."""
        cell.tolerance = tolerance = TOLERANCE[cell.dtype]
        errors, faults = [], []
        for outcome in outcomes:
            for position, (k, _, product) in enumerate(outcome.checks):
                errors.append(error := relative_error(product, self.products[k]))
                if error > tolerance:
                    form = outcome.forms[position // N_CHECKS]
                    what = ("Hessian" if self.model.hessian else "Jacobian") + (f" from {form}" if form else "")
                    faults.append(fault(what, error, WHEN[k], tolerance))
        cell.error = worst(errors)
        cell.status, cell.reason = ("wrong", faults[0]) if faults else ("ok", None)


def _drawn(rng: np.random.RandomState, n: int) -> NDArray[np.float64]:
    """Numbers of either sign that are far from 0, and exact in float32."""
    return (rng.uniform(0.5, 1.5, n) * rng.choice([-1, 1], n)).astype(np.float32).astype(float)


@lru_cache(maxsize=1)
def of(scenario: str, size: int, seed: int, hessian: bool) -> SparseProblem:
    """Cells come matrix by matrix, so only the last is kept."""
    return SparseProblem(scenario, size, seed, hessian)
