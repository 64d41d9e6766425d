"""QR and least squares, by Householder's reflections. A traced matrix must have full rank, or the graph gives NaN."""

from math import nan, sqrt
from typing import Any, NoReturn

import numpy as np

from gradrace.tracing.array import apply, array, copied, holder, promote, running
from gradrace.tracing.composites import matmul, squares
from gradrace.tracing.elimination import Matrix, is_noticed, reals, substitute
from gradrace.tracing.linalg import stacked, typed_like
from gradrace.tracing.notes import refused
from gradrace.tracing.registry import traces

_EPSILON = float(np.finfo(float).eps)


def _squares(a: np.ndarray) -> Any:
    """The sum of the squares of each matrix, with two last axes of length 1."""
    return squares(a.reshape(*a.shape[:-2], 1, 1, -1))


class _Reflections:
    """`a = Q @ r`, where `Q.T = I - v @ t @ v.T` is a product of reflections. In this form it needs only dot ops."""

    def __init__(self, a: np.ndarray) -> None:
        *stack, m, n = a.shape
        self.count = min(m - 1, n)
        self.v, self.t = (np.full((*stack, rows, self.count), 0.0, object) for rows in (m, self.count))
        self.r = np.full((*stack, min(m, n), n), 0.0, object)
        #: LAPACK does not reflect a column that has only zeros below the diagonal. Its row of R has the other sign.
        self.signs = np.full((*stack, min(m, n), 1), 1.0, object)
        for k in range(self.count):
            self._reflect(k, self._times(k, a[..., k : k + 1]))
        self.r[..., self.count :] = self._times(self.count, a[..., self.count :])[..., : min(m, n), :]

    def _times(self, k: int, b: np.ndarray) -> Any:
        """`b` after the first `k` reflections."""
        v = self.v[..., :k]
        return apply("sub", b, matmul(v, matmul(self.t[..., :k, :k], matmul(v.mT, b)))) if k else b

    def _reflect(self, k: int, column: np.ndarray) -> None:
        here, largest = slice(k, k + 1), running("maximum", apply("abs", column[..., k:, :].mT)[..., ::-1])
        scale = apply("stop_gradient", largest[..., -1:])  # it keeps the squares in range
        x = holder(apply("div", column[..., k:, :], scale))
        first, norm = x[..., :1, :], apply("sqrt", _squares(x))
        norm = apply("where", apply("lt", apply("div", 1.0, first), 0.0), -norm, norm)  # -0.0 counts as negative
        x[..., :1, :] = apply("add", first, norm)
        weight = apply("div", 1.0, apply("mul", norm, x[..., :1, :]))
        self.v[..., k:, here], self.t[..., here, here] = x, weight
        if k:
            self.t[..., here, :k] = apply(
                "mul", -weight, matmul(matmul(x.mT, self.v[..., k:, :k]), self.t[..., :k, :k])
            )
        self.r[..., :k, here], self.r[..., here, here] = column[..., :k, :], apply("mul", -norm, scale)
        self.signs[..., here, :] = apply("where", largest[..., -2:-1], 1.0, -1.0)

    def transposed_times(self, b: np.ndarray) -> Any:
        return self._times(self.count, b)

    def times(self, b: np.ndarray) -> Any:
        """`Q @ b`, where the rows that `b` lacks are 0."""
        padded = np.full((*b.shape[:-2], self.v.shape[-2], b.shape[-1]), 0.0, object)
        padded[..., : b.shape[-2], :] = b
        return apply("sub", padded, matmul(self.v, matmul(self.t.mT, matmul(self.v[..., : b.shape[-2], :].mT, b))))

    def solved(self, b: np.ndarray, *, transposed: bool = False) -> Any:
        x = Matrix.of(b, self.r.shape[:-2])
        substitute(Matrix.of(self.r.mT if transposed else self.r), x, lower=transposed)
        return array(x.values)

    def demand_full_rank(self, rcond: Any) -> Any:
        """Make R NaN where numpy might drop a singular value, or rounding might hide a 0. Gives that NaN, or 1.

        The product of the Frobenius norms of R and its inverse is at least the ratio of the extreme singular values.
        """
        r, scale = self.r, running("maximum", apply("abs", self.r.diagonal(0, -2, -1)))[..., -1:, None]
        self.r = apply("div", r, scale)
        ratio = apply("pow", _squares(self.r) * _squares(self.solved(np.eye(r.shape[-1]))), -0.5)
        clear = apply("lt", array(rcond)[..., None, None], ratio) & is_noticed(ratio / (16 * sqrt(self.v.shape[-2])))
        self.r, mark = r, apply("where", clear, 1.0, nan)
        diagonal: Any = (..., *np.diag_indices(r.shape[-1]))
        r[diagonal] = apply("mul", r[diagonal], mark[..., 0])
        return mark


@traces(np.linalg.qr)
def qr(a: Any, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        raise refused(f"cannot trace np.linalg.qr with mode={mode!r}: use 'reduced', 'complete' or 'r'")
    m, result = stacked(reals(a)), type(np.linalg.qr([[1.0]]))  # numpy does not export the named tuple
    if m.dtype != object:
        q, r = map(copied, np.linalg.qr(m, "complete" if mode == "complete" else "reduced"))
        return typed_like(a, r) if mode == "r" else result(typed_like(a, q), typed_like(a, r))
    factors, (rows, columns) = _Reflections(m), m.shape[-2:]
    r = np.full((*m.shape[:-2], size := rows if mode == "complete" else min(rows, columns), columns), 0.0, object)
    r[..., : min(rows, columns), :] = np.triu(apply("mul", factors.r, factors.signs))
    if mode == "r":
        return typed_like(a, promote(array(r)))
    q = factors.times(np.broadcast_to(np.eye(size), (*m.shape[:-2], size, size)))
    q[..., : min(rows, columns)] *= factors.signs.mT
    return result(typed_like(a, q), typed_like(a, promote(array(r))))


@traces(np.linalg.pinv)
def pinv(a: Any, rcond: Any = None, *, rtol: Any = ...) -> Any:
    m = stacked(reals(a))
    if rcond is None:
        rcond = 1e-15 if rtol is ... else max(m.shape[-2:]) * _EPSILON if rtol is None else rtol
    elif rtol is not ...:
        raise ValueError("`rtol` and `rcond` can't be both set.")
    if m.dtype != object:
        return typed_like(a, copied(np.linalg.pinv(m, rcond)))
    wide = m.shape[-2] < m.shape[-1]
    factors = _Reflections(m.mT if wide else m)
    factors.demand_full_rank(rcond)
    result = factors.times(factors.solved(np.eye(min(m.shape[-2:])), transposed=True))
    return typed_like(a, result if wide else result.mT.copy())


class _SingularValues:
    """Stands for the singular values in the result of `lstsq`, and refuses any use of them."""

    def __array__(self, *args: Any, **options: Any) -> NoReturn:
        raise refused("cannot trace the singular values that np.linalg.lstsq gives: use only its first three results")

    __getitem__ = __iter__ = __len__ = __array__

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self.__array__()


@traces(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: float | None = None) -> Any:
    a, given, is_vector = reals(a), b, (b := reals(b)).ndim == 1
    b = b[:, None] if is_vector else b
    if a.ndim != 2 or b.ndim != 2 or len(a) != len(b):
        raise np.linalg.LinAlgError(
            f"cannot fit a matrix of shape {a.shape} to a right side of shape {np.shape(given)}"
        )
    (m, n), singular_values = a.shape, _SingularValues()
    if a.dtype != object:
        _, _, rank, singular_values = np.linalg.lstsq(a, np.zeros(m), rcond)
        u, sizes, vt = np.linalg.svd(a, full_matrices=False)
        x = matmul(vt[:rank].T, matmul((u[:, :rank] / sizes[:rank]).T, b))
    else:
        factors = _Reflections(a if m >= n else a.T)
        # LAPACK takes an `rcond` that is not between 0 and 1 for the rounding unit.
        least = max(m, n) * _EPSILON if rcond is None else rcond if 0 < rcond < 1 else _EPSILON
        rank = min(m, n) * factors.demand_full_rank(least)[0, 0]
        x = (
            factors.solved(factors.transposed_times(b)[:n])
            if m >= n
            else factors.times(factors.solved(b, transposed=True))
        )
    residuals = np.empty(0)
    if m > n and (a.dtype == object or rank == n):
        residuals = squares(apply("sub", b, matmul(a, x)).T)
    return typed_like(given, x[:, 0] if is_vector else x), typed_like(given, residuals), rank, singular_values


@traces(np.polyfit)
def polyfit(x: Any, y: Any, deg: int, rcond: float | None = None, *, w: Any = None) -> Any:
    x, y = reals(x), reals(y)
    if deg < 0:
        raise ValueError("expected deg >= 0")
    if (
        x.ndim != 1
        or not x.size
        or y.ndim not in (1, 2)
        or len(y) != len(x)
        or (w is not None and np.shape(w) != x.shape)
    ):
        raise TypeError("np.polyfit takes a vector x, a vector or a matrix y with as many rows, and as many weights w")
    powers = np.vander(x, int(deg) + 1)
    if w is not None:
        powers, y = powers * reals(w)[:, None], (y.T * reals(w)).T
    scale = np.linalg.norm(powers, axis=0)
    return (lstsq(powers / scale, y, len(x) * _EPSILON if rcond is None else rcond)[0].T / scale).T
