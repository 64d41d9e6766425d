"""Gaussian elimination on stacks of traced matrices. Each inner product is one op, and a plain 0 costs none.

The pivots are LAPACK's, the first of the largest in each column. Ops choose them, so one graph serves all points.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from math import nan
from typing import Any, NamedTuple

import numpy as np

from gradrace._rust import Var
from gradrace.tracing.array import across, apply, array, cast, contents, holder, plain, running
from gradrace.tracing.notes import refused


def reals(a: Any) -> np.ndarray:
    """An array as LAPACK takes it, with booleans and integers as floats. If nothing is traced, it is a plain array."""
    if (numbers := plain(a := array(a))) is None:
        return a if contents(a).sorts == "f" else array(cast("f", a))
    if numbers.dtype.kind == "c":
        raise refused("cannot trace complex numbers: write the real and the imaginary parts as blocks of a real matrix")
    return np.asarray(numbers, float)


def one_or_nan(sizes: np.ndarray) -> np.ndarray:
    """For each row, 1 if all its elements are positive, or else NaN. Multiplying by it makes the slopes NaN too."""
    return apply("where", apply("lt", 0.0, running("minimum", sizes)[..., -1:, None]), 1.0, nan)


def is_noticed(small: Any) -> Any:
    """Whether it is over half the rounding unit of the precision in which the graph will run."""
    return apply("lt", 1.0, apply("add", 1.0, small))


def _index(mask: Any) -> Any:
    return slice(None) if mask.all() else np.flatnonzero(mask)


@dataclass(slots=True)
class Matrix:
    """A stack of matrices, changed in place. Outside the `pattern`, an entry is a plain 0 in all of them."""

    values: np.ndarray
    pattern: Any

    @classmethod
    def of(cls, a: np.ndarray, stack: tuple[int, ...] = ()) -> "Matrix":
        """A copy, broadcast against the shape of another stack."""
        values = np.empty(np.broadcast_shapes(a.shape[:-2], stack) + a.shape[-2:], object)
        values[...] = a
        used = a != 0 if a.dtype != object else np.reshape([type(x) is Var or x != 0 for x in a.flat], a.shape)
        return cls(values, used.any(tuple(range(a.ndim - 2))))

    def __getitem__(self, key: tuple[slice, slice]) -> "Matrix":
        return Matrix(self.values[..., key[0], key[1]], self.pattern[key])

    @property
    def T(self) -> "Matrix":
        return Matrix(self.values.mT, self.pattern.T)

    @property
    def diagonal(self) -> np.ndarray:
        return self.values.diagonal(0, -2, -1)

    def subtract(self, left: "Matrix", right: "Matrix") -> None:
        """Take `left @ right` from one row or one column."""
        if not (left.pattern.size and self.pattern.size):
            return
        if not (shared := left.pattern.any(0) & right.pattern.any(1)).any():
            return
        terms = _index(shared)
        rows, columns = _index(left.pattern[:, terms].any(1)), _index(right.pattern[terms].any(0))
        a, b = left.values[..., rows, :][..., None, terms], right.values.mT[..., columns, :][..., None, :, terms]
        self.values[..., rows, columns] = apply("sub", self.values[..., rows, columns], across("dot", a, b))
        self.pattern[rows, columns] = True

    def scale(self, op: str, factor: Any) -> None:
        """Multiply or divide each matrix by its factor, which has two last axes of length 1."""
        self.values[..., self.pattern] = apply(op, self.values[..., self.pattern], factor[..., 0])


class Swap(NamedTuple):
    """Row `k` is exchanged with one of `rows`. If there are several, `chosen` has a condition for each, one true."""

    k: int
    rows: np.ndarray
    chosen: Any = None

    @classmethod
    def of(cls, k: int, rows: np.ndarray, chosen: np.ndarray) -> "Swap":
        if (known := plain(chosen)) is not None and (ever := known.reshape(-1, len(rows)).any(0)).any():
            return cls(k, rows[ever], chosen[..., ever])
        return cls(k, rows, chosen)

    def run(self, m: Matrix) -> None:
        k, rows, chosen = self
        if len(rows) == 1:
            if (i := rows[0]) != k:
                m.values[..., [k, i], :], m.pattern[[k, i]] = m.values[..., [i, k], :], m.pattern[[i, k]]
            return
        arriving, leaving, others = m.pattern[rows].any(0), m.pattern[k].copy(), slice(int(rows[0] == k), None)
        row, block = m.values[..., k, None, :].copy(), m.values[..., rows, :]
        m.values[..., k, :] = 0.0
        m.values[..., k, arriving] = across("dot", chosen[..., None, :], block[..., arriving].mT)
        changed, moved = _index(m.pattern[rows[others]].any(0) | leaving), block[..., others, :]
        moved[..., changed] = apply("where", chosen[..., others, None], row[..., changed], moved[..., changed])
        m.values[..., rows[others], :] = moved
        m.pattern[k] = arriving
        m.pattern[rows[others]] |= leaving

    def sign(self) -> Any:
        """The factor, 1 or -1, by which the swap changes the determinant. An array of them has a last axis of 1."""
        if self.rows[0] != self.k or len(self.rows) == 1:
            return 1.0 if self.rows[0] == self.k else -1.0
        return apply("where", self.chosen[..., :1], 1.0, -1.0)


def _pivot(m: Matrix, k: int) -> Swap:
    rows = k + np.flatnonzero(m.pattern[k:, k])
    if len(rows) < 2:
        return Swap(k, rows if len(rows) else np.array([k]))
    largest = running("maximum", apply("abs", m.values[..., rows, k]))
    chosen = holder(apply("le", largest[..., -1:], largest))
    chosen[..., 1:] = apply("lt", chosen[..., :-1], chosen[..., 1:])
    return Swap.of(k, rows, chosen)


def _put_off_zeros(column: Matrix, last: Matrix) -> Any:
    """Exchange a column with the last one if it is all 0. Returns the factor by which the determinant changes."""
    stays = across("sum", apply("abs", column.values[..., column.pattern]))
    stays, used = array(stays)[..., None], column.pattern | last.pattern
    a, b = column.values[..., used], last.values[..., used]
    column.values[..., used], last.values[..., used] = apply("where", stays, a, b), apply("where", stays, b, a)
    column.pattern[:] = last.pattern[:] = used
    return apply("where", stays, 1.0, -1.0)


def factor_lu(m: Matrix, *, for_cofactors: bool = False) -> tuple[list[Swap], list[Any]]:
    """Turn a square `m` into L and U. Returns the swaps of its rows, and the signs of the swaps of its columns.

    Under a pivot of 0 the multipliers are 0, which is right in value but has no slope. `for_cofactors` moves such a
    column to the end, where nothing is divided, so that the product of the pivots has the determinant's slopes, which
    are the cofactors. If a second pivot is 0, every cofactor is 0. The last column may be swapped in at any step, so it
    is kept up to date.
    """
    n, swaps, signs = len(m.pattern), [], []
    end = n - for_cofactors
    for k in range(end):
        before, here, onward, after = slice(k), slice(k, k + 1), slice(k, n), slice(k + 1, n)
        m[onward, here].subtract(m[onward, before], m[before, here])
        if for_cofactors:
            signs.append(_put_off_zeros(m[onward, here], m[onward, end:]))
        swaps.append(_pivot(m, k))
        swaps[-1].run(m)
        m[here, k + 1 : end].subtract(m[here, before], m[before, k + 1 : end])
        if m.pattern[after, k].any():
            m[after, here].scale("div", apply("where", pivot := m.values[..., here, here], pivot, 1.0))
            m[after, end:].subtract(m[after, here], m[here, end:])
    return swaps, signs


def factor_cholesky(a: np.ndarray) -> Any:
    """The lower factor, from the lower triangle. It is NaN throughout unless the matrix is positive definite."""
    m, n = Matrix.of(a), a.shape[-1]
    above = ~np.tri(n, dtype=bool)
    m.values[..., above], m.pattern = 0.0, (m.pattern & ~above) | np.eye(n, dtype=bool)
    for k in range(n):
        here = slice(k, k + 1)
        m[k:, here].subtract(m[k:, :k], m[here, :k].T)
        m.values[..., here, here] = root = apply("sqrt", m.values[..., here, here])
        m[k + 1 :, here].scale("div", root)
    if n:
        m.scale("mul", one_or_nan(m.diagonal))
    return array(m.values)


def substitute(t: Matrix, x: Matrix, *, lower: bool, unit: bool = False) -> None:
    """Turn `x` into the solution of `t @ solution = x`, reading one triangle. A 0 on the diagonal makes it all NaN."""
    n = len(t.pattern)
    if n and not unit:
        divisors = apply("mul", t.diagonal[..., None], one_or_nan(apply("abs", t.diagonal)))
    for k in range(n) if lower else reversed(range(n)):
        here, known = slice(k, k + 1), slice(k) if lower else slice(k + 1, n)
        x[here, :].subtract(t[here, known], x[known, :])
        if not unit:
            x[here, :].scale("div", divisors[..., here, :])


def solve_lu(lu: Matrix, swaps: Iterable[Swap], x: Matrix) -> None:
    for swap in swaps:
        swap.run(x)
    substitute(lu, x, lower=True, unit=True)
    substitute(lu, x, lower=False)


def solve_band(a: np.ndarray, x: Matrix) -> None:
    """`x` is eliminated with the matrix, and L is not kept, as swaps would carry its entries out of the band."""
    m = Matrix.of(a)
    for k in range(len(m.pattern)):
        here, after, swap = slice(k, k + 1), slice(k + 1, None), _pivot(m, k)
        swap.run(m[:, k:])
        swap.run(x)
        m[after, here].scale("div", m.values[..., here, here])
        for i in k + 1 + np.flatnonzero(m.pattern[after, k]):
            m[i : i + 1, after].subtract(m[i : i + 1, here], m[here, after])
            x[i : i + 1, :].subtract(m[i : i + 1, here], x[here, :])
    substitute(m, x, lower=False)
