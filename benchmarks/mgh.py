"""`f.minimize` beside scipy's L-BFGS-B on the problems of Moré, Garbow and Hillstrom: `python benchmarks/mgh.py`.

Both have their default options and our gradients. A problem is solved if the value ends within 1e-4 of a known minimum,
relatively, or within 1e-6.
"""

import argparse
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from cases import print_table
from mgh_problems import PROBLEMS, Problem, from_nist
from scipy.optimize import minimize

import gradrace as gr


class Outcome(NamedTuple):
    evaluations: int
    solved: bool
    success: bool

    def __str__(self) -> str:
        ending = "" if self.solved == self.success else ", yet success" if self.success else ", yet no success"
        return f"{self.evaluations}, {'solved' if self.solved else 'unsolved'}{ending}"


def outcomes(problem: Problem) -> list[Outcome]:
    """Ours and scipy's."""
    f, start = gr.value_and_grad(lambda x: np.sum(problem.residuals(x) ** 2)), np.array(problem.start, float)
    return [
        Outcome(fit.nfev, any(abs(fit.fun - least) <= 1e-4 * least + 1e-6 for least in problem.minima), fit.success)
        for fit in (f.minimize(start), minimize(f, start, jac=True, method="L-BFGS-B"))
    ]


def rows(problems: Mapping[str, Problem]) -> Iterator[list[str]]:
    found = {name: outcomes(problem) for name, problem in problems.items()}
    yield from ([name, *map(str, both)] for name, both in found.items())
    sides = [*zip(*found.values(), strict=True)]
    yield ["**Evaluations**", *(str(sum(one.evaluations for one in side)) for side in sides)]
    yield [f"**Solved**, of {len(found)}", *(str(sum(one.solved for one in side)) for side in sides)]
    yield ["**Unsolved, yet success**", *(str(sum(one.success > one.solved for one in side)) for side in sides)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="as for nist.py; without it three problems are left out")
    folder = parser.parse_args().folder
    print_table(["Problem", "`f.minimize`", "L-BFGS-B"], rows(PROBLEMS | (from_nist(folder) if folder else {})))


if __name__ == "__main__":
    main()
