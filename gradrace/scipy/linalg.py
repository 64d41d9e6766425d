"""scipy.linalg's functions for small traced matrices, and stacks of them. With nothing traced, each is scipy's own.

A graph raises no error, so it gives NaN where scipy raises a LinAlgError, and `check_finite` checks no traced value.
It overwrites no argument, which `overwrite_a` and its kin allow but do not promise.
"""

from collections.abc import Callable
from functools import wraps
from math import factorial, nan
from typing import Any, ParamSpec

import numpy as np
import scipy.linalg

from gradrace.tracing import linalg
from gradrace.tracing.advice import absent
from gradrace.tracing.array import across, apply, array, copied, holder, promote, running
from gradrace.tracing.composites import matmul
from gradrace.tracing.elimination import Matrix, Swap, factor_lu, is_noticed, reals, solve_band, solve_lu, substitute
from gradrace.tracing.linalg import solved, square
from gradrace.tracing.notes import ACTIVE

__all__ = [
    "block_diag",
    "cho_factor",
    "cho_solve",
    "cholesky",
    "det",
    "expm",
    "inv",
    "lu_factor",
    "lu_solve",
    "solve",
    "solve_banded",
    "solve_triangular",
    "toeplitz",
]

P = ParamSpec("P")


def _holds_objects(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_holds_objects, value))
    return value is not None and np.asarray(value).dtype == object


def _or_scipys(traced: Callable[P, Any]) -> Callable[P, Any]:
    """Use the decorated function only in a trace, on arguments that may be traced. Otherwise call scipy's own."""
    own = getattr(scipy.linalg, traced.__name__)

    @wraps(traced)
    def function(*args: P.args, **options: P.kwargs) -> Any:
        if ACTIVE.get() is not None and _holds_objects([args, *options.values()]):
            return traced(*args, **options)
        return own(*args, **options)

    return function


def _transposes(trans: int | str) -> bool:
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    return trans not in (0, "N")


@_or_scipys
def solve_triangular(
    a: Any,
    b: Any,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    """The `x` of `a @ x = b`, or with `trans` of `a.T @ x = b`. Only one triangle of `a` is read."""
    a = square(reals(a))
    if not unit_diagonal and a.dtype != object and not a.diagonal(0, -2, -1).all():
        raise np.linalg.LinAlgError("singular matrix: its diagonal has a zero")
    if _transposes(trans):
        a, lower = a.mT, not lower
    return solved(lambda a, x: substitute(Matrix.of(a), x, lower=lower, unit=unit_diagonal), a, b)


@_or_scipys
def cholesky(a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    """The upper Cholesky factor, or the lower, from that triangle of `a`."""
    return linalg.cholesky(np.atleast_2d(reals(a)), upper=not lower)


@_or_scipys
def cho_factor(a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    """What `cho_solve` takes: the factor and `lower`. Its other triangle, which scipy leaves undefined, is 0."""
    return cholesky(a, lower), lower


@_or_scipys
def cho_solve(c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True) -> Any:
    """The `x` of `a @ x = b`, given the Cholesky factor of `a` and whether it is the lower one."""
    c, sides = c_and_lower
    if (lower := bool(np.all(sides))) != np.any(sides):
        raise ValueError("the factors of a stack must be all lower or all upper")
    return solve_triangular(c, solve_triangular(c, b, int(not lower), lower), int(lower), lower)


@_or_scipys
def lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    """What `lu_solve` takes: L and U of a square matrix in one, and the row that each row was swapped with."""
    m = Matrix.of(square(reals(a)))
    pivots = np.empty(m.diagonal.shape, object)
    for k, rows, chosen in factor_lu(m)[0]:
        pivots[..., k] = across("dot", chosen, rows * 1.0) if len(rows) > 1 else float(rows[0])
    return array(m.values), array(pivots)


@_or_scipys
def lu_solve(lu_and_piv: Any, b: Any, trans: int = 0, overwrite_b: bool = False, check_finite: bool = True) -> Any:
    """The `x` of `a @ x = b`, or with `trans` of `a.T @ x = b`, given `lu_factor(a)`."""
    lu, pivots = square(reals(lu_and_piv[0])), reals(lu_and_piv[1])
    rows = np.arange(lu.shape[-1])
    swaps = [Swap.of(k, rows[k:], pivots[..., k, None] == rows[k:]) for k in range(len(rows))]

    def solver(lu: np.ndarray, x: Matrix) -> None:
        if not _transposes(trans):
            return solve_lu(Matrix.of(lu), swaps, x)
        substitute(m := Matrix.of(lu.mT), x, lower=True)
        substitute(m, x, lower=False, unit=True)
        for swap in reversed(swaps):
            swap.run(x)

    return solved(solver, lu, b)


#: How many diagonals below and above the main one `assume_a` lets a matrix have. None is any number.
_BANDS = {
    **dict.fromkeys([None, "gen", "general", "banded"], (None, None)),
    "diagonal": (0, 0),
    "tridiagonal": (1, 1),
    "upper triangular": (0, None),
    "lower triangular": (None, 0),
}


@_or_scipys
def solve(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Any:
    """The `x` of `a @ x = b`. Only those entries of `a` are read that `assume_a` calls for."""
    a, b = square(np.atleast_2d(reals(a))), np.atleast_1d(reals(b))
    if assume_a in ("pos", "positive definite"):
        return cho_solve((cholesky(a, lower), lower), b)
    if assume_a in ("sym", "symmetric", "her", "hermitian"):
        a, above = (a if lower else a.mT).copy(), ~np.tri(a.shape[-1], dtype=bool)
        a[..., above] = a.mT[..., above]
    elif assume_a in _BANDS:
        least, most = _BANDS[assume_a]
        a = a if least is None else np.triu(a, -least)
        a = a if most is None else np.tril(a, most)
    else:
        raise ValueError(f"{assume_a} is not a recognized matrix structure")
    return linalg.solve(a.mT if transposed else a, b)


@_or_scipys
def solve_banded(
    l_and_u: Any, ab: Any, b: Any, overwrite_ab: bool = False, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    """The `x` of `a @ x = b`, where `ab[u + i - j, j]` is `a[i, j]`. Its ops grow in proportion to the rows."""
    (below, above), ab = l_and_u, reals(ab)
    if ab.ndim < 2 or ab.shape[-2] != below + above + 1:
        raise ValueError(f"{below} lower and {above} upper diagonals do not fit ab of shape {ab.shape}")
    n = ab.shape[-1]
    i, j = np.nonzero(np.tri(n, k=above, dtype=bool) & ~np.tri(n, k=-below - 1, dtype=bool))
    a = np.full((*ab.shape[:-2], n, n), 0.0, ab.dtype)
    a[..., i, j] = ab[..., above + i - j, j]
    return solved(solve_band, a, b) if a.dtype == object else linalg.solve(a, b)


@_or_scipys
def inv(
    a: Any, overwrite_a: bool = False, check_finite: bool = True, *, assume_a: str | None = None, lower: bool = False
) -> Any:
    """The inverse."""
    a = square(array(a))
    return solve(a, np.eye(a.shape[-1]), lower, assume_a=assume_a)


@_or_scipys
def det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    """The determinant."""
    return linalg.det(a)


@_or_scipys
def block_diag(*arrs: Any) -> Any:
    """The matrix with these blocks down its diagonal. A scalar or a vector is a block of one row."""
    blocks = [np.atleast_2d(array(block)) for block in arrs]
    ends = np.cumsum([block.shape[-2:] for block in blocks], 0)
    result = np.full((*np.broadcast_shapes(*(block.shape[:-2] for block in blocks)), *ends[-1]), False, object)
    for block, (i, j) in zip(blocks, ends, strict=True):
        result[..., i - block.shape[-2] : i, j - block.shape[-1] : j] = block
    return promote(array(result))


@_or_scipys
def toeplitz(c: Any, r: Any = None) -> Any:
    """The matrix of constant diagonals with the first column `c` and the first row `r`, which by default is `c`."""
    c, r = np.atleast_1d(array(c)), np.atleast_1d(array(c if r is None else r))
    stack = np.broadcast_shapes(c.shape[:-1], r.shape[:-1])
    line = np.concatenate([np.broadcast_to(part, (*stack, part.shape[-1])) for part in (r[..., :0:-1], c)], -1)
    return line[..., np.subtract.outer(np.arange(c.shape[-1]), np.arange(r.shape[-1])) + r.shape[-1] - 1]


#: `expm` halves a matrix 30 times, sums a Taylor series that is accurate up to a norm of 1, and squares that 30 times.
_HALVINGS, _DEGREE = 30, 20


def _expm1(b: np.ndarray) -> Any:
    """Taylor's series without its first term, as a polynomial in the fourth power (Paterson and Stockmeyer)."""
    powers = [np.broadcast_to(np.eye(b.shape[-1]), b.shape), b]
    for _ in range(3):
        powers.append(matmul(powers[-1], b))
    terms, coefficients = np.stack(powers, -1), np.array([0, *(1 / factorial(k) for k in range(1, _DEGREE + 1))])
    total = across("dot", terms, coefficients[-5:])
    for k in range(_DEGREE - 8, -1, -4):
        total = apply("add", matmul(total, powers[4]), across("dot", terms[..., :4], coefficients[k : k + 4]))
    return total


@_or_scipys
def expm(A: Any) -> Any:
    """The matrix exponential. It is NaN if the 1-norm is over 2**30, or in float32 over 2**17."""
    a = square(np.atleast_2d(a) if (a := reals(A)).size == 1 else a)
    if a.dtype != object:
        return copied(scipy.linalg.expm(a))
    if a.shape[-1] == 1:
        return apply("exp", a)
    norm = running("maximum", across("sum", apply("abs", a).mT))[..., -1:, None]
    # The error grows as the norm times the rounding unit, which must stay under 1%.
    covered = apply(
        "mul", apply("le", norm, 2.0**_HALVINGS), is_noticed(apply("div", 2.0**-7, apply("add", norm, 1.0)))
    )
    x = holder(_expm1(apply("mul", a, apply("where", covered, 2.0**-_HALVINGS, nan))))

    # Halving too often would lose the digits that a diagonal entry has beyond its 1. So its excess over 1 is squared
    # beside it, and each of the two is taken from the one that is more accurate.
    diagonal: Any = (..., *np.diag_indices(a.shape[-1]))
    excess = x[diagonal]
    x[diagonal] = apply("add", excess, 1.0)
    for _ in range(_HALVINGS):
        rows, columns, x = x.copy(), x.mT.copy(), holder(matmul(x, x))
        rows[diagonal], columns[diagonal] = excess, apply("add", excess, 2.0)
        excess, entries = across("dot", rows, columns), x[diagonal]
        near = apply("lt", -0.5, excess)
        x[diagonal] = apply("where", near, apply("add", excess, 1.0), entries)
        excess = apply("where", near, excess, apply("sub", entries, 1.0))
    return array(x)


def __getattr__(name: str) -> Any:
    raise absent(__name__, name)
