"""Swing a pendulum up with the least effort: trapezoidal collocation, solved by `trust-constr` and by Ipopt.

Each constraint reads only two knots, so the solvers get a sparse Jacobian and a sparse Hessian of the Lagrangian.
Ipopt runs if cyipopt is installed.
"""

from importlib.util import find_spec

import numpy as np
from scipy.optimize import NonlinearConstraint, minimize

import gradrace as gr

STEPS, DURATION = 100, 4.0
START, END = np.array([0.0, 0.0]), np.array([np.pi, 0.0])


def effort(z):
    torque = z.reshape(3, -1)[2]
    return np.trapezoid(torque**2, dx=DURATION / STEPS)


def defects(z):
    """The rows of z are the angle, the spin and the torque at each knot."""
    angle, spin, torque = knots = z.reshape(3, -1)
    states, rates = knots[:2], np.stack([spin, torque - np.sin(angle)])
    missed = np.diff(states) - DURATION / STEPS * (rates[:, 1:] + rates[:, :-1]) / 2
    return np.concatenate([missed.ravel(), states[:, 0] - START, states[:, -1] - END])


def by_trust_constr(guess):
    f, g = gr.value_and_grad(effort), gr.value_and_grad(defects)
    held = NonlinearConstraint(g.value, 0, 0, jac=g.sparse_jacobian, hess=lambda z, v: g.sparse_hessian(z, weights=v))
    return minimize(f, guess, jac=True, hess=f.sparse_hessian, constraints=held, method="trust-constr").x


class ForIpopt:
    """Ipopt asks once where the entries are, and then for their numbers alone, with one triangle of the Hessian."""

    def __init__(self, guess):
        self.objective, self.gradient = effort, gr.grad(effort)
        self.g = gr.value_and_grad(defects)
        self.constraints, self.n_constraints = self.g.value, len(defects(guess))
        self.both = gr.value_and_grad(lambda z: np.append(effort(z), defects(z)))
        self.of_jacobian = self.g.sparse_jacobian(guess).tocoo().coords
        rows, columns = self.both.sparse_hessian(guess, weights=np.ones(1 + self.n_constraints)).tocoo().coords
        self.lower = rows >= columns
        self.of_hessian = rows[self.lower], columns[self.lower]

    def jacobianstructure(self):
        return self.of_jacobian

    def jacobian(self, z):
        return self.g.sparse_jacobian(z).data

    def hessianstructure(self):
        return self.of_hessian

    def hessian(self, z, multipliers, of_objective):
        return self.both.sparse_hessian(z, weights=np.append(of_objective, multipliers)).data[self.lower]


def by_ipopt(guess):
    import cyipopt

    zeros = np.zeros((callbacks := ForIpopt(guess)).n_constraints)
    problem = cyipopt.Problem(len(guess), len(zeros), callbacks, cl=zeros, cu=zeros)
    problem.add_option("print_level", 0)
    problem.add_option("sb", "yes")
    return problem.solve(guess)[0]


def main():
    guess = np.concatenate([np.linspace(0, np.pi, STEPS + 1), np.zeros(2 * STEPS + 2)])
    solvers = {"trust-constr": by_trust_constr} | ({"Ipopt": by_ipopt} if find_spec("cyipopt") else {})
    for name, solve in solvers.items():
        z = solve(guess)
        print(f"{name}: effort {effort(z):.4f}, largest defect {np.abs(defects(z)).max():.6f}")


if __name__ == "__main__":
    main()
