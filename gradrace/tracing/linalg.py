"""numpy's functions of square matrices. Where numpy raises a LinAlgError for a traced matrix, the graph gives NaN."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from gradrace.tracing.array import across, apply, array, copied, running, wrap
from gradrace.tracing.composites import matmul
from gradrace.tracing.elimination import Matrix, factor_cholesky, factor_lu, reals, solve_lu, substitute
from gradrace.tracing.foreign import TracedMatrix
from gradrace.tracing.registry import traces


def stacked(a: np.ndarray) -> np.ndarray:
    if a.ndim < 2:
        raise LinAlgError(f"{a.ndim}-dimensional array given. Array must be at least two-dimensional")
    return a


def square(a: np.ndarray) -> np.ndarray:
    if stacked(a).shape[-1] != a.shape[-2]:
        raise LinAlgError("Last 2 dimensions of the array must be square")
    return a


def typed_like(given: Any, result: Any) -> Any:
    """The result as a TracedMatrix if the argument is a matrix, since numpy then returns an np.matrix."""
    return result.view(TracedMatrix) if isinstance(given, np.matrix | TracedMatrix) else result


def solved(solver: Callable[[np.ndarray, Matrix], None], a: np.ndarray, b: Any) -> Any:
    """The solution that `solver` makes of the right side, which is one vector or else a stack of matrices."""
    b = reals(b)
    if not b.ndim or b.shape[-min(2, b.ndim)] != a.shape[-1]:
        raise ValueError(f"cannot solve a system of shape {a.shape} for a right side of shape {b.shape}")
    x = Matrix.of(b[:, None] if b.ndim == 1 else b, a.shape[:-2])
    if x.values.size:
        solver(a, x)
    return array(x.values[..., 0] if b.ndim == 1 else x.values)


def _solve_plain(a: np.ndarray, x: Matrix) -> None:
    """LAPACK factors the matrix, so the graph holds only the substitutions."""
    from scipy.linalg import lu

    permutation, lower, upper = lu(a, p_indices=True, check_finite=False)
    if not upper.diagonal(0, -2, -1).all():
        raise LinAlgError("Singular matrix")
    order = np.broadcast_to(permutation.argsort()[..., None], x.values.shape)
    permuted = Matrix.of(np.take_along_axis(x.values, order, -2))
    x.values, x.pattern = permuted.values, permuted.pattern
    solve_lu(Matrix.of(np.tril(lower, -1) + upper), [], x)


def _solve_traced(a: np.ndarray, x: Matrix) -> None:
    if np.triu((m := Matrix.of(a)).pattern, 1).any():
        solve_lu(m, factor_lu(m)[0], x)
    else:
        substitute(m, x, lower=True)


@traces(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    a = square(reals(a))
    return typed_like(b, solved(_solve_traced if a.dtype == object else _solve_plain, a, b))


@traces(np.linalg.inv)
def inv(a: Any) -> Any:
    return typed_like(a, solve(a, np.eye(square(array(a)).shape[-1])))


@traces(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: bool = False) -> Any:
    m = square(reals(a))
    if m.dtype != object:
        return typed_like(a, copied(np.linalg.cholesky(m, upper=upper)))
    return typed_like(a, factor_cholesky(m.mT).mT.copy() if upper else factor_cholesky(m))


def _pivots(a: np.ndarray, *, for_cofactors: bool) -> tuple[np.ndarray, list[Any]]:
    """The determinant is the product of these pivots and signs."""
    m = Matrix.of(a)
    if not (np.triu(m.pattern, 1).any() and np.tril(m.pattern, -1).any()):
        return m.diagonal, []
    swaps, signs = factor_lu(m, for_cofactors=for_cofactors)
    return m.diagonal, [*signs, *(swap.sign() for swap in swaps)]


def _product(factors: np.ndarray, signs: list[Any]) -> Any:
    product = running("mul", factors)[..., -1:]
    for sign in signs:
        product = apply("mul", product, sign)
    return wrap(product[..., 0])


@traces(np.linalg.det)
def det(a: Any) -> Any:
    a = square(reals(a))
    if a.dtype != object:
        return copied(np.linalg.det(a))
    if a.shape[-1] == 2:
        times = partial(apply, "mul")
        return apply("sub", times(a[..., 0, 0], a[..., 1, 1]), times(a[..., 0, 1], a[..., 1, 0]))
    pivots, signs = _pivots(a, for_cofactors=True)
    # As in numpy, the sizes are multiplied through their logarithms, so that no partial product leaves the range.
    sizes = apply("stop_gradient", apply("where", pivots, apply("abs", pivots), 1.0))
    size = apply("exp", across("sum", apply("log", sizes)))
    result = apply("mul", _product(apply("div", pivots, sizes), signs), size)
    if not signs:
        return result
    # If a pivot before the last is 0, the elimination has the right first derivatives but wrong second ones. Adding a
    # term that is 0, and has a kink in every entry, makes the second ones NaN.
    regular, total = running("minimum", abs(pivots[..., :-1]))[..., -1], across("sum", a.reshape(*a.shape[:-2], -1))
    gap = apply("where", regular, 1.0, total - apply("stop_gradient", total))
    return apply("where", regular, result, result + gap * abs(gap))


@traces(np.linalg.slogdet)
def slogdet(a: Any) -> Any:
    a, result = square(reals(a)), type(np.linalg.slogdet([[1.0]]))  # numpy does not export the named tuple
    if a.dtype != object:
        return result(*map(copied, np.linalg.slogdet(a)))
    pivots, signs = _pivots(a, for_cofactors=False)
    own_signs = apply("where", apply("lt", pivots, 0.0), -1.0, apply("where", pivots, 1.0, 0.0))
    return result(apply("add", _product(own_signs, signs), 0.0), across("sum", apply("log", apply("abs", pivots))))


@traces(np.linalg.matrix_power)
def matrix_power(a: Any, n: int) -> Any:
    power, n = square(array(a)), operator.index(n)
    if not n:
        return typed_like(a, np.zeros_like(power) + np.eye(power.shape[-1], dtype=bool))
    result = power = inv(power) if n < 0 else power
    for bit in f"{abs(n):b}"[1:]:
        result = matmul(result, result)
        if bit == "1":
            result = matmul(result, power)
    return typed_like(a, result)
