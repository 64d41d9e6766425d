"""The graphs that engines race on, and the suites that say which engine meets which.

A scenario uses only the public tracer. docs/scenarios.md describes each.
"""

from gradrace.scenarios import gradbench, learning, matrices, mixes, mixture, simulation, synthetic
from gradrace.scenarios.scenario import MAX_SIZE, Scenario, Workload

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
    **{
        f"kinds-{kinds}{suffix}": Scenario(mixes.mix(kinds, shuffled), ranked=False)
        for suffix, shuffled in [("", True), ("-runs", False)]
        for kinds in (2, 8, 24)
    },
}

__all__ = ["MAX_SIZE", "SCENARIOS", "Scenario", "Workload"]
