"""The examples that make a gradrace function an op of torch or jax agree with those libraries' own derivatives."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import gradrace as gr

EXAMPLES = Path(__file__).parent.parent / "examples"
POINTS = np.random.default_rng(0).uniform(0.1, 0.6, (3, 2))
TOLERANCES = {"float64": 1e-12, "float32": 1e-5}


def mixed(x, weights):
    """A scalar of a matrix, in operators that every library has."""
    return (x * x * weights).sum() * x[0, 1]


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def jax():
    """A callback runs on another thread, which a `with jax.enable_x64` does not reach."""
    jax = pytest.importorskip("jax")
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    yield jax
    jax.config.update("jax_enable_x64", before)


def example(library):
    """Its wrapper, and its model as our op and in the library's own."""
    names = runpy.run_path(str(EXAMPLES / f"inside_{library.__name__}.py"))
    wrap, epidemic = names[f"as_{library.__name__}"], names["epidemic"]
    stack = getattr(library, "numpy", library).stack
    return wrap, wrap(gr.value_and_grad(epidemic, static="days"), 3), lambda rates: stack(epidemic(rates, 3))


def assert_same(ours, theirs, dtype):
    assert ours.dtype == theirs.dtype and str(ours.dtype).endswith(dtype) and ours.shape == theirs.shape
    np.testing.assert_allclose(np.array(ours.tolist()), np.array(theirs.tolist()), rtol=TOLERANCES[dtype])


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_torch_gets_its_own_derivatives(torch, dtype):
    wrap, ours, theirs = example(torch)
    points = torch.tensor(POINTS, dtype=getattr(torch, dtype))
    jacobian = torch.autograd.functional.jacobian
    for x in points:
        assert_same(ours(x), theirs(x), dtype)
        assert_same(*(jacobian(lambda x, op=op: op(x.exp()).log(), x) for op in (ours, theirs)), dtype)
    scalar = wrap(gr.value_and_grad(mixed), POINTS.T)
    assert_same(scalar(points.T), mixed(points.T, points.T), dtype)
    assert_same(jacobian(scalar, points.T), jacobian(lambda x: mixed(x, points.T), points.T), dtype)


def test_torch_takes_integers_as_floats(torch):
    _, ours, theirs = example(torch)
    assert_same(ours(torch.tensor([2, 1])), theirs(torch.tensor([2, 1])), "float32")


def test_torch_refuses_a_second_derivative(torch):
    """The sum's adjoint is a constant, with which `once_differentiable` would leave out the op's curvature."""
    _, ours, _ = example(torch)
    with pytest.raises(NotImplementedError, match="no second derivative"):
        torch.autograd.functional.hessian(lambda x: ours(x).sum() + (x * x).sum(), torch.tensor(POINTS[0]))


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_jax_gets_its_own_derivatives(jax, dtype):
    wrap, ours, theirs = example(jax)
    jnp, points = jax.numpy, jax.numpy.asarray(POINTS, dtype)

    def results(op):
        gradient = jax.grad(lambda x: jnp.log(op(jnp.exp(x))).sum())
        return jax.jit(lambda X: (jax.vmap(op)(X), jax.vmap(gradient)(X), jax.jacrev(op)(X[0])))(points)

    for pair in zip(results(ours), results(theirs), strict=True):
        assert_same(*pair, dtype)
    scalar = jax.value_and_grad(wrap(gr.value_and_grad(mixed), POINTS))
    for pair in zip(scalar(points), jax.value_and_grad(mixed)(points, points), strict=True):
        assert_same(*pair, dtype)


def test_jax_takes_integers_as_floats(jax):
    _, ours, theirs = example(jax)
    assert_same(ours(jax.numpy.array([2, 1])), theirs(np.array([2.0, 1.0])), "float64")


@pytest.mark.parametrize("outer", ["jacfwd", "jacrev"])
def test_jax_refuses_a_second_derivative(jax, outer):
    _, ours, _ = example(jax)
    with pytest.raises((TypeError, ValueError), match=r"(?i)jvp"):
        getattr(jax, outer)(jax.grad(lambda x: ours(x).sum() + (x * x).sum()))(POINTS[0])


@pytest.mark.parametrize(
    ("library", "answer"),
    [
        ("torch", "infection 0.50, recovery 0.10, reported 0.60"),
        ("jax", "infection 0.40, recovery 0.10; infection 0.50, recovery 0.10; infection 0.60, recovery 0.20"),
    ],
    ids=["torch", "jax"],
)
def test_the_model_learns_the_rates_that_made_its_data(library, answer, capsys):
    pytest.importorskip(library)
    runpy.run_path(str(EXAMPLES / f"inside_{library}.py"), run_name="__main__")
    assert capsys.readouterr().out.strip() == answer
