"""Symbolic regression: drawn trees of 9 to 25 nodes, each fitted to 256 samples from constants of 1."""

from collections.abc import Callable
from functools import partial
from random import Random
from typing import Any

import numpy as np
from symbolic_regression import CONSTANT, draw, evaluate, fit, parts

import gradrace as gr
from searches import Job, by_scipy, in_numpy, load_jax

VARIABLES = 3
X = np.random.default_rng(0).uniform(-2, 2, (256, VARIABLES))
SAMPLES = np.column_stack([X, X[:, 0] * np.sin(2 * X[:, 1]) + 0.5 * X[:, 2] ** 2])
COLUMNS = SAMPLES.T.copy()

#: From an op's result and its operands to its partials.
PARTIALS: dict[str, Callable[..., tuple[Any, ...]]] = {
    "sin": lambda y, a: (np.cos(a),),
    "cos": lambda y, a: (-np.sin(a),),
    "exp": lambda y, a: (y,),
    "tanh": lambda y, a: (1 - y * y,),
    "add": lambda y, a, b: (1.0, 1.0),
    "subtract": lambda y, a, b: (1.0, -1.0),
    "multiply": lambda y, a, b: (b, a),
    "divide": lambda y, a, b: (1 / b, -y / b),
}
OPERON = {"subtract": "Sub", "multiply": "Mul", "divide": "Div"}


def start(tree: Any) -> Any:
    return np.ones(parts(tree).count(CONSTANT))


def residual(tree: Any, constants: Any, sample: Any, library: Any = np) -> Any:
    return evaluate(tree, iter(constants), sample, library) - sample[-1]


def compiled(tree: Any, power: int) -> gr.Compiled:
    def fn(constants: Any, sample: Any) -> Any:
        return residual(tree, constants, sample) ** power

    return gr.compile(gr.trace(fn, len(start(tree)), n_data=VARIABLES + 1))


def checked(tree: Any) -> float:
    f = gr.value_and_grad(lambda constants, sample: residual(tree, constants, sample) ** 2)
    return f.minimize(start(tree), SAMPLES, rows=1).fun


def by_hand(constants: Any, tree: Any) -> tuple[float, Any]:
    """Reverse mode on whole columns. A subtree with no constant gets no backward pass."""
    grad, numbers = np.zeros(len(constants)), iter(range(len(constants)))

    def forward(part: Any) -> tuple[Any, Any]:
        if part == CONSTANT:
            k = next(numbers)
            return constants[k], lambda adjoint: grad.__setitem__(k, adjoint.sum())
        if not isinstance(part, tuple):
            return COLUMNS[part], None
        operands, pullbacks = zip(*map(forward, part[1:]), strict=True)
        y = getattr(np, part[0])(*operands)

        def backward(adjoint: Any) -> None:
            for pullback, slope in zip(pullbacks, PARTIALS[part[0]](y, *operands), strict=True):
                if pullback:
                    pullback(adjoint * slope)

        return y, backward if any(pullbacks) else None

    y, backward = forward(tree)
    backward(2 * (errors := y - COLUMNS[-1]))
    return errors @ errors, grad


def by_jax(trees: list[Any]) -> list[float]:
    jax = load_jax()

    def error(tree: Any, constants: Any, columns: Any) -> Any:
        return jax.numpy.sum(residual(tree, constants, columns, jax.numpy) ** 2)

    columns = jax.numpy.asarray(COLUMNS)
    each = (in_numpy(jax.jit(jax.value_and_grad(partial(error, tree)))) for tree in trees)
    return [by_scipy(f, start(tree), columns) for f, tree in zip(each, trees, strict=True)]


def by_operon(trees: list[Any], *, weighted: bool) -> list[float]:
    """Its Levenberg-Marquardt, in float32. It gives each variable a weight, which may be held at 1."""
    import pyoperon as op

    dataset = op.Dataset(np.asfortranarray(SAMPLES))
    *variables, target = sorted(dataset.Variables, key=lambda variable: variable.Index)
    problem, table, rng = op.Problem(dataset), op.DispatchTable(), op.RandomGenerator(0)
    problem.TrainingRange = problem.TestRange = op.Range(0, len(SAMPLES))
    problem.Target, problem.InputHashes = target, [variable.Hash for variable in variables]
    method = op.LMOptimizer(table, problem, 100, 0)  # iterations, and all the rows
    optimise = op.CoefficientOptimizer(method)

    def node(part: Any) -> Any:
        if isinstance(part, tuple):
            return op.Node(getattr(op.NodeType, OPERON.get(part[0], part[0].title())))
        if part == CONSTANT:
            return op.Node.Constant(1.0)
        leaf = op.Node(op.NodeType.Variable, variables[part].Hash)
        leaf.Optimize = weighted
        return leaf

    fitted = (optimise(rng, op.Tree([*map(node, reversed(parts(tree)))]).UpdateNodes())[0] for tree in trees)
    errors = (op.Evaluate(table, tree, dataset, problem.TrainingRange) - COLUMNS[-1] for tree in fitted)
    return [float(error @ error) for error in errors]


def job(count: int = 200) -> Job:
    """Each tree has a constant to fit, and a finite error at its start."""
    rng, trees = Random(0), []
    while len(trees) < count:
        tree = draw(rng.randint(9, 25), VARIABLES, rng)
        if start(tree).size and np.isfinite(np.append(*by_hand(start(tree), tree))).all():
            trees.append(tree)

    def each(way: Callable[[Any], float]) -> Callable[[], list[float]]:
        return lambda: [*map(way, trees)]

    ways = {
        "`minimize`": each(lambda tree: fit(tree, SAMPLES).fun),
        "`minimize`, 10 steps": each(lambda tree: fit(tree, SAMPLES, {"maxiter": 10}).fun),
        "`least_squares`": each(lambda tree: 2 * compiled(tree, 1).least_squares(start(tree), SAMPLES).cost),
        "`minimize` of `value_and_grad`": each(checked),
        "scipy on `f.sum`": each(lambda tree: by_scipy(compiled(tree, 2).sum, start(tree), SAMPLES)),
        "scipy on numpy by hand": each(lambda tree: by_scipy(by_hand, start(tree), tree)),
        "scipy on jax": partial(by_jax, trees),
        "pyoperon": partial(by_operon, trees, weighted=False),
        "pyoperon, fitting a weight for each variable too": partial(by_operon, trees, weighted=True),
    }
    return Job(f"Symbolic regression: {count} trees, on {len(SAMPLES)} samples", "candidate", count, ways)
