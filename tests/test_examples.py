"""The programs in examples/ run and find the right answer, and the library serves other processes and type checkers."""

import multiprocessing
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pytest
from scipy import optimize, sparse, special

import gradrace as gr

ROOT = Path(__file__).parent.parent


#: Loaded by every process of an example. It stops and records any use of a network address but the loopback.
GUARD = """
import sys

def guard(event, args):
    if event in ("socket.bind", "socket.connect") and isinstance(args[1], tuple) and args[1][0] != "127.0.0.1":
        with open("strayed", "a") as file:
            print(event, args[1], file=file)
        raise OSError("only the loopback may be used")

sys.addaudithook(guard)
"""


def python(*args, cwd, **environment):
    command = [sys.executable, *args]
    return subprocess.run(command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True, timeout=300)


@pytest.mark.parametrize(
    ("name", "answer"),
    [
        ("curve_fit", r"^amplitude 2.0, decay 0.4, frequency 3.0, phase 0.5$"),
        ("expression_search", r"^error 0.000: \(0.50 t\^2 \+ 1.00\) \+ 2.00 sin\(t\)$"),
        ("minibatch_training", r"^accuracy on new points: (0.9[5-9]|1.00)$"),
        ("dask_search", r"^degree 3: coefficients \[ 4\. +0\. +-3\. +0\. ?\]$"),
    ],
)
def test_an_example(tmp_path, name, answer):
    (tmp_path / "sitecustomize.py").write_text(GUARD)
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    # The last release's copy runs too, once the two differ.
    copies = [folder / f"{name}.py" for folder in (ROOT / "tests/data/release-0.1.0/examples", ROOT / "examples")]
    for program in {copy.read_bytes(): copy for copy in copies}.values():
        run = python(program, cwd=tmp_path, PYTHONPATH=path, DASK_TEMPORARY_DIRECTORY=str(tmp_path))
        assert [file.read_text() for file in tmp_path.glob("strayed")] == []
        assert run.returncode == 0, run.stderr
        assert re.search(answer, run.stdout, re.MULTILINE), run.stdout


def printed_numbers(name, folder):
    run = python(ROOT / "examples" / f"{name}.py", cwd=folder)
    assert run.returncode == 0, run.stderr
    return [float(number) for number in re.findall(r"-?\d+\.?\d*", run.stdout)]


def test_symbolic_regression_explains_nearly_all_the_variance(tmp_path):
    """Rounding decides the path of the search. A constant leaves an error of about 900."""
    assert printed_numbers("symbolic_regression", tmp_path)[0] < 20


def test_the_pendulum_swings_up_with_the_effort_that_slsqp_finds(tmp_path):
    """With cyipopt, there are the figures of two solvers."""
    example = runpy.run_path(str(ROOT / "examples" / "trajectory.py"))
    guess = np.concatenate([np.linspace(0, np.pi, 101), np.zeros(202)])
    best = optimize.minimize(example["effort"], guess, constraints={"type": "eq", "fun": example["defects"]})
    for effort, defect in np.reshape(printed_numbers("trajectory", tmp_path), (-1, 2)):
        assert effort == pytest.approx(best.fun, abs=1e-3) and defect == 0

    callbacks, z, v = example["ForIpopt"](guess), best.x, np.linspace(-1, 1, len(guess))
    multipliers = np.linspace(1, 2, callbacks.n_constraints)

    def slope(z):
        jacobian = sparse.coo_array((callbacks.jacobian(z), callbacks.jacobianstructure()))
        return 3 * callbacks.gradient(z) + multipliers @ jacobian

    lower = sparse.coo_array((callbacks.hessian(z, multipliers, 3), callbacks.hessianstructure()), 2 * z.shape)
    whole = lower + sparse.triu(lower.T, 1)
    assert whole @ v == pytest.approx((slope(z + 1e-6 * v) - slope(z - 1e-6 * v)) / 2e-6, abs=1e-7)


def test_the_bundle_is_adjusted_down_to_its_noise(tmp_path):
    before, after, nonzeros = printed_numbers("bundle_adjustment", tmp_path)
    left = 0.5 * np.sqrt(1 - (936 - 7) / 2400)  # by the degrees of freedom
    assert before > 3 and after == pytest.approx(left, rel=0.05) and nonzeros == 2400 * 8


def test_the_laplace_approximation_is_near_the_integral(tmp_path):
    rng = np.random.default_rng(0)
    counts, effects = rng.poisson(np.exp(1.5 + rng.normal(0, 0.7, (30, 1))), (30, 8)), np.linspace(-4, 4, 801)

    def exact(theta):
        log_rates = theta[0] + effects
        terms = counts.sum(axis=1)[:, None] * log_rates - 8 * np.exp(log_rates)
        return -special.logsumexp(terms - (effects / np.exp(theta[1])) ** 2 / 2 - theta[1], axis=1).sum()

    best = optimize.minimize(exact, [1.0, 0.0])
    mean, its_error, log_spread, _ = printed_numbers("laplace", tmp_path)
    assert [mean, log_spread] == pytest.approx(best.x, abs=0.005)
    assert its_error == pytest.approx(np.exp(log_spread) / np.sqrt(30), rel=0.1)


def test_the_circuit_comes_near_the_ground_state(tmp_path):
    converged, best, exact = printed_numbers("circuit_starts", tmp_path)
    assert converged == 64 and exact <= best < 0.99 * exact


def test_the_tree_search_is_as_good_as_the_true_tree(tmp_path):
    first, last, truth = printed_numbers("tree_search", tmp_path)
    assert first + 100 < truth <= last + 0.1


def test_the_hierarchical_example_finds_the_posterior(tmp_path):
    """Given the spread and the noise, the model is Gaussian, so a grid over those two gives the exact moments."""
    program = ROOT / "examples" / "hierarchical_hmc.py"
    data = runpy.run_path(str(program))["simulate"](np.random.default_rng(0))
    y = np.array([data["y"][data["group"] == group] for group in np.unique(data["group"])])
    (n, each), averages = y.shape, y.mean(axis=1)
    spread, noise = np.meshgrid(np.linspace(-3, 3, 301), np.linspace(-1, 1, 301))
    between = np.exp(2 * spread) + np.exp(2 * noise) / each
    precision = n / between + 1 / 10**2
    mean = averages.sum() / between / precision
    squares = spread**2 + noise**2 + y.size * y.var(axis=1).mean() / np.exp(2 * noise)
    squares += averages @ averages / between - precision * mean**2
    weights = np.exp(-0.5 * (squares + n * np.log(between) + np.log(precision)) - (y.size - n) * noise)

    run = python(program, cwd=tmp_path)
    assert run.returncode == 0, run.stderr
    printed = dict(re.findall(r"(\w+): (.*)", run.stdout))
    for name, values, variance in [("mean", mean, 1 / precision), ("log_spread", spread, 0), ("log_noise", noise, 0)]:
        centre = np.average(values, weights=weights)
        deviation = np.sqrt(np.average((values - centre) ** 2 + variance, weights=weights))
        # With about 1,000 effective draws, each has a standard error of 0.03 deviations.
        assert [*map(float, printed[name].split("+-"))] == pytest.approx([centre, deviation], abs=0.12 * deviation)


@pytest.mark.parametrize("page", ["tracing", "graph-file", "arguments", "scipy", "fitting"])
def test_the_snippets_of_a_page(tmp_path, monkeypatch, page):
    monkeypatch.chdir(tmp_path)
    snippets = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / f"{page}.md").read_text(), re.DOTALL)
    assert snippets
    exec("\n".join(snippets), {})


def loss(x, data):
    return np.sum(np.sin(x) * data)


@gr.value_and_grad
def decorated(x, data):
    return loss(x, data)


def there(sent, x, data):
    """Runs in another process, and sends back what it was sent."""
    return os.getpid(), sent, (gr.compile(sent) if isinstance(sent, gr.Graph) else sent)(x, data)[1]


def through_multiprocessing(jobs):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.starmap_async(there, jobs).get(timeout=120)


def through_joblib(jobs):
    with joblib.parallel_config("loky", idle_worker_timeout=1):
        return joblib.Parallel(2, timeout=120)(joblib.delayed(there)(*job) for job in jobs)


@pytest.mark.parametrize("send", [through_multiprocessing, through_joblib])
def test_graphs_and_functions_go_to_another_process_and_back(send):
    x, data = np.array([0.5, 2.0]), np.array([3.0, -1.0])
    graph = gr.trace(loss, 2, n_data=2)
    functions = [gr.compile(graph), gr.compile(graph, "rust", "float32"), gr.value_and_grad(loss), decorated]
    if send is through_joblib:  # it pickles a lambda by value
        functions.append(gr.value_and_grad(lambda x, data: loss(x, data)))
    expected = [f(x, data)[1] for f in functions]

    (_, returned, grad), *rest = send([(sent, x, data) for sent in (graph, *functions)])
    assert returned == graph and grad == pytest.approx(np.cos(x) * data)
    for (pid, f, grad), here in zip(rest, expected, strict=True):
        assert pid != os.getpid() and grad.tobytes() == here.tobytes() == f(x, data)[1].tobytes()


TYPED = """
from pathlib import Path
from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray

import gradrace as gr


def loss(w: NDArray[np.float64], features: NDArray[np.float64]) -> Any:
    return gr.sum(gr.softplus(features @ w))


f: gr.ValueAndGrad = gr.value_and_grad(loss, dtype="float32")
value, grad = f([1.0, 2.0], np.eye(2))
assert_type(value, float)
assert_type(grad, NDArray[np.floating[Any]])
gr.gradcheck(f, grad, np.eye(2), rtol=1e-3)
f.graph(grad, np.eye(2)).save(Path("loss.graph"))
assert_type(gr.load("loss.graph"), gr.Graph)
assert_type(gr.compile(gr.trace(loss, 2, n_data=2)).sum(grad, np.eye(2))[0], float)
gr.compile(loss)  # type: ignore[arg-type]
"""


def test_a_users_program_passes_strict_type_checks(tmp_path):
    """mypy reads an installed package only if it has py.typed, and `--strict` fails on an ignore that is not needed."""
    pytest.importorskip("mypy")
    (tmp_path / "program.py").write_text(TYPED)
    run = python("-m", "mypy", "--strict", "program.py", cwd=tmp_path)
    assert run.returncode == 0, run.stdout + run.stderr
