"""The graphs that engines race on, and the suites that say which engine meets which.

A scenario uses only the public tracer. docs/scenarios.md describes each.
"""

from gradrace.scenarios import (
    churn,
    gradbench,
    inference,
    learning,
    matrices,
    mixes,
    mixture,
    optimisation,
    phylogenetics,
    simulation,
    synthetic,
)
from gradrace.scenarios.scenario import MAX_SIZE, Scenario, Stream, Workload

SCENARIOS: dict[str, Scenario] = {
    "original": Scenario(synthetic.original, ranked=False),
    "chain": Scenario(synthetic.chain),
    "random": Scenario(synthetic.random),
    "mlp": Scenario(learning.mlp),
    "lstm": Scenario(learning.lstm),
    "linreg": Scenario(learning.linreg),
    "bpr": Scenario(learning.bpr),
    "gmm": Scenario(mixture.gmm),
    "ode": Scenario(simulation.ode),
    "heston": Scenario(simulation.heston),
    "quadratic": Scenario(matrices.quadratic),
    "trace-matmul": Scenario(matrices.trace_matmul),
    "trace-chain": Scenario(matrices.trace_chain),
    "llsq": Scenario(gradbench.llsq),
    "lse": Scenario(gradbench.lse),
    "ba": Scenario(gradbench.ba),
    "kmeans": Scenario(gradbench.kmeans),
    "garch": Scenario(inference.garch),
    "phylogeny": Scenario(phylogenetics.phylogeny),
    "hierarchical": Scenario(inference.hierarchical),
    **{
        f"kinds-{kinds}{suffix}": Scenario(mixes.mix(kinds, shuffled), ranked=False)
        for suffix, shuffled in [("", True), ("-runs", False)]
        for kinds in (2, 8, 24)
    },
}

STREAMS: dict[str, Stream] = {
    "churn": Stream(churn.churn, graphs=1_000, evals=20),
    "search": Stream(phylogenetics.search, graphs=phylogenetics.MOVES, evals=200),
}

#: Those whose sparse derivatives are raced, and not their gradients. A Jacobian needs several outputs.
JACOBIANS: dict[str, Scenario] = {
    "collocation": Scenario(optimisation.collocation),
    "ba-residuals": Scenario(gradbench.ba_residuals),
}
HESSIANS: dict[str, Scenario] = {**JACOBIANS, "rosenbrock": Scenario(optimisation.rosenbrock)}

__all__ = ["HESSIANS", "JACOBIANS", "MAX_SIZE", "SCENARIOS", "STREAMS", "Scenario", "Stream", "Workload"]
