"""scipy's sparse matrices beside traced values. A product costs one dot op for each row that has entries."""

import sys
from collections.abc import Callable
from functools import cache, partialmethod, wraps
from math import prod
from threading import Lock
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from gradrace._rust import Var
from gradrace.tracing.array import (
    TracedArray,
    across,
    apply,
    are_conditions,
    are_floats,
    array,
    cast,
    contents,
    store,
    wrap,
)
from gradrace.tracing.elementwise import truth
from gradrace.tracing.foreign import TracedMatrix
from gradrace.tracing.notes import ACTIVE, refused


def _refusal(what: str) -> TypeError:
    return refused(
        f"cannot trace {what}, as the sparse matrix is an argument or meets traced values: use its products with dense "
        "arrays, such as A @ (B @ x), or its .toarray(), or work on the matrix before the call"
    )


def _is_sparse(value: Any) -> bool:
    return type(value) is TracedSparse or sys.modules["scipy.sparse"].issparse(value)


def _by_key(
    keys: np.ndarray, size: int, reduce: Callable[[np.ndarray], Any], tail: tuple[int, ...], zero: float
) -> Any:
    """For each key, `reduce` of the indices at which it occurs. Keys that occur equally often share one call."""
    result, counts = np.full((size, *tail), zero, object), np.bincount(keys, minlength=size)
    indices, starts = np.argsort(keys, kind="stable"), np.cumsum(counts) - counts
    for count in np.unique(counts[counts > 0]):
        group = np.flatnonzero(counts == count)
        result[group] = reduce(indices[starts[group, None] + np.arange(count)])
    return array(result)


class TracedSparse:
    """Stands for a sparse matrix or array. As in the COO format, entries with the same coordinates add up."""

    __array_ufunc__ = None  # numpy's operators then leave it to ours

    def __init__(self, kind: type, shape: tuple[int, ...], coords: tuple[np.ndarray, ...], values: Any) -> None:
        self._kind, self.shape, self._coords, self._values = kind, shape, coords, array(values)
        self.ndim = len(shape)
        #: Whether it is of the older classes, whose `*` is the matrix product and whose dense form is an np.matrix.
        self._is_matrix = issubclass(kind, sys.modules["scipy.sparse"].spmatrix)

    def _with(self, values: Any) -> "TracedSparse":
        return TracedSparse(self._kind, self.shape, self._coords, values)

    def _dense(self, result: Any) -> Any:
        return result.view(TracedMatrix) if self._is_matrix else result

    def transpose(self) -> "TracedSparse":
        return TracedSparse(self._kind, self.shape[::-1], self._coords[::-1], self._values)

    T = property(transpose)

    def __matmul__(self, other: Any) -> Any:
        if _is_sparse(other):
            raise _refusal("the product with another sparse matrix")
        if self.ndim > 2 or (x := array(other)).ndim > 2:
            raise _refusal("a product with more than two axes")
        if x.shape[:1] != self.shape[-1:]:
            raise ValueError(f"cannot multiply a sparse matrix of shape {self.shape} by shape {x.shape}")
        rows, size = (self._coords[0], self.shape[0]) if self.ndim == 2 else (np.zeros_like(self._coords[0]), 1)

        def products(indices: np.ndarray) -> Any:
            values, factors = self._values[indices], x[self._coords[-1][indices]]
            return across("dot", values, factors) if x.ndim == 1 else across("dot", values[:, None], factors.mT)

        result = _by_key(rows, size, products, x.shape[1:], 0.0)
        result = truth(result) if are_conditions(self._values) and are_conditions(x) else result
        result = wrap(result.reshape(self.shape[:-1] + x.shape[1:]))
        return self._dense(result) if isinstance(other, np.matrix | TracedMatrix) else result

    def __rmatmul__(self, other: Any) -> Any:
        return (self.T @ (other if hasattr(other, "T") else array(other)).T).T

    def dot(self, other: Any) -> Any:
        return self.multiply(other) if np.isscalar(other) else self @ other

    def _each(self, op: str, other: Any) -> "TracedSparse":
        if _is_sparse(other):
            raise _refusal("the elementwise product or quotient with another sparse matrix")
        if not (other := array(other)).ndim:
            return self._with(apply(op, self._values, other))
        if np.broadcast_shapes(other.shape, self.shape) != self.shape:
            raise _refusal(f"broadcasting to shape {other.shape}")
        return self._with(apply(op, self._values, np.broadcast_to(other, self.shape)[self._coords]))

    def multiply(self, other: Any) -> "TracedSparse":
        return self._each("mul", other)

    def __mul__(self, other: Any) -> Any:
        return self @ other if self._is_matrix and (_is_sparse(other) or np.ndim(other)) else self.multiply(other)

    def __rmul__(self, other: Any) -> Any:
        is_product = self._is_matrix and (_is_sparse(other) or np.ndim(other))
        return self.__rmatmul__(other) if is_product else self.multiply(other)

    def __truediv__(self, other: Any) -> "TracedSparse":
        return self._each("div", other)

    def __neg__(self) -> "TracedSparse":
        return self._with(apply("neg", self._values))

    def _combined(self, op: str, order: int, other: Any) -> Any:
        """A sum or a difference. Its operands are `self` and `other`, or the reverse if `order` is -1."""
        if _is_sparse(other):
            if (other := _stand_in(other)).shape != self.shape:
                raise ValueError(f"cannot add or subtract sparse matrices of shapes {self.shape} and {other.shape}")
            own, others = (np.ravel_multi_index(a._coords, a.shape) for a in (self, other))
            union = np.union1d(own, others)
            sides = [a._entries(union.searchsorted(at), len(union)) for a, at in ((self, own), (other, others))]
            values = apply(op, *sides[::order])
            values = truth(values) if all(map(are_conditions, sides)) else values
            return TracedSparse(self._kind, self.shape, np.unravel_index(union, self.shape), values)
        if np.ndim(other):
            return self._dense(apply(op, *(self.toarray(), np.broadcast_to(array(other), self.shape))[::order]))
        if contents(other).traced is not None or other != 0:
            raise _refusal("the sum with a scalar")
        return -self if (op, order) == ("sub", -1) else self

    __add__ = __radd__ = partialmethod(_combined, "add", 1)
    __sub__, __rsub__ = partialmethod(_combined, "sub", 1), partialmethod(_combined, "sub", -1)

    def _sums(self, keys: np.ndarray, size: int, among: Any = slice(None)) -> Any:
        values = self._values[among]
        values = cast("i", values) if are_conditions(values) else values

        def sums(indices: np.ndarray) -> Any:
            return across("sum", values[indices]) if indices.shape[1] > 1 else values[indices[:, 0]]

        return _by_key(keys[among], size, sums, (), 0 if values.size and not are_floats(values) else 0.0)

    def _entries(self, keys: np.ndarray, size: int, among: Any = slice(None)) -> Any:
        entries = self._sums(keys, size, among)
        return truth(entries) if are_conditions(self._values) else entries

    def toarray(self) -> Any:
        return self._entries(np.ravel_multi_index(self._coords, self.shape), prod(self.shape)).reshape(self.shape)

    def todense(self) -> Any:
        return self._dense(self.toarray())

    def diagonal(self, k: int = 0) -> Any:
        if self.ndim != 2:
            raise ValueError("diagonal requires two dimensions")
        (rows, columns), size = self._coords, min(self.shape[0] + min(k, 0), self.shape[1] - max(k, 0))
        return self._entries(np.minimum(rows, columns), max(size, 0), columns - rows == k)

    def sum(self, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
        if dtype is not None or self.ndim > 2:
            raise _refusal("the sum with dtype= or more than two axes")
        if axis is not None:
            axis = normalize_axis_index(axis, self.ndim)
        if axis is None or self.ndim == 1:
            result = across("sum", self._values)
        else:
            result = self._sums(self._coords[1 - axis], self.shape[1 - axis])
            result = self._dense(np.expand_dims(result, axis)) if self._is_matrix else result
        return result if out is None else store(result, out)

    def _converted(self, copy: bool = False) -> "TracedSparse":
        """It has no format, and is never changed in place."""
        return self

    copy = tocsr = tocsc = tocoo = _converted

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not (hasattr(self._kind, name) or name in ("data", "indices", "indptr", "coords")):
            raise AttributeError(f"a sparse matrix has no attribute {name!r}")
        raise _refusal(f".{name}")

    def _refuse(self, what: str, *args: Any, **options: Any) -> NoReturn:
        raise _refusal(what)

    __getitem__ = __setitem__ = __iter__ = partialmethod(_refuse, "indexing")
    __array__ = partialmethod(_refuse, "numpy's functions")
    __pow__ = __rtruediv__ = __abs__ = partialmethod(_refuse, "a power or an absolute value")
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __bool__ = partialmethod(_refuse, "a comparison")
    __imul__ = __itruediv__ = partialmethod(_refuse, "a change in place")


def traced_sparse(like: Any, values: Any) -> TracedSparse:
    """What stands for the sparse `like`, with `values` in place of `like.tocoo().data`."""
    result = TracedSparse(type(like), like.shape, like.tocoo().coords, values)
    vars(result)["nnz"] = like.nnz  # a matrix that is computed has none, as scipy drops the zeros that arise
    return result


def _stand_in(a: Any) -> TracedSparse:
    return a if type(a) is TracedSparse else TracedSparse(type(a), a.shape, (coo := a.tocoo()).coords, coo.data)


def _is_traced(value: Any) -> bool:
    if isinstance(value, TracedArray | Var | TracedSparse):
        return True
    return isinstance(value, np.ndarray | list | tuple) and np.asarray(value).dtype == object


def _handing_over(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def operator(self: Any, other: Any) -> Any:
        if ACTIVE.get() is None or not _is_traced(other):
            return method(self, other)
        return getattr(_stand_in(self), name)(other)

    return operator


_OPERATORS = "dot multiply __matmul__ __rmatmul__ __mul__ __rmul__ __truediv__ __add__ __radd__ __sub__ __rsub__"
_HOOKING = Lock()


@cache
def _hook(sparse: Any) -> None:
    kinds = [kind for kind in vars(sparse).values() if isinstance(kind, type)]
    kinds = [kind for kind in kinds if issubclass(kind, sparse.sparray | sparse.spmatrix)]
    for owner in {base for kind in kinds for base in kind.__mro__}:
        for name in vars(owner).keys() & _OPERATORS.split():
            setattr(owner, name, _handing_over(name, vars(owner)[name]))


def hook_scipy() -> bool:
    """Have scipy's operators hand traced operands over, if scipy.sparse has been imported, and tell whether it has.

    scipy asks no array for its own product, and its kernels take no objects, so its public operators are wrapped. That
    is done once and never undone, as other threads may be tracing. Outside a trace they only call scipy's own.
    """
    if "scipy.sparse" not in sys.modules:
        return False
    import scipy.sparse  # this waits for another thread that is still importing it

    with _HOOKING:
        _hook(scipy.sparse)
    return True
