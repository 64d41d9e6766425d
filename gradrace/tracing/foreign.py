"""Arrays of other libraries, whose operators and methods do not mean what numpy's do."""

import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from gradrace.libraries import package
from gradrace.tracing.advice import refusal
from gradrace.tracing.array import TracedArray
from gradrace.tracing.notes import notes
from gradrace.tracing.var import Var

#: These libraries cannot compute with traced values, so the tracer takes their numbers and does not defer to them.
_TABLES = {"pandas", "polars", "xarray"}

_MATRIX_ADVICE = (
    "cannot trace * or ** of an np.matrix, which are matrix products: use np.asarray(A), and @ for products"
)


def is_pandas(value: Any) -> bool:
    """Whether it is a Series or a DataFrame."""
    return (pandas := sys.modules.get("pandas")) is not None and isinstance(value, pandas.Series | pandas.DataFrame)


def has_its_own(protocol: str, kinds: Iterable[type]) -> bool:
    """Whether one of these types answers numpy's calls in its own way, so that it must be asked (NEP 13 and 18)."""
    plain = getattr(np.ndarray, protocol)
    return any(
        getattr(kind, protocol, plain) is not plain
        and not issubclass(kind, TracedArray | Var)
        and not any(package(base.__module__) in _TABLES for base in kind.__mro__)
        for kind in kinds
    )


def _like_pandas(name: str, **defaults: Any) -> Callable[..., Any]:
    def method(self: "TracedPandas", axis: Any = 0, *args: Any, **options: Any) -> Any:
        axis = {"index": 0, "columns": 1}.get(axis, axis)
        return dressed(getattr(self.values, name)(axis, *args, **defaults | options), [self])

    return method


class TracedPandas(TracedArray):
    """Stands for a Series or a DataFrame. It has no labels, so `value_and_grad` checks that none matter."""

    sum, mean, prod, min, max = map(_like_pandas, ("sum", "mean", "prod", "min", "max"))
    var, std = _like_pandas("var", ddof=1), _like_pandas("std", ddof=1)

    @property
    def values(self) -> TracedArray:
        return self.view(TracedArray)

    def to_numpy(self) -> TracedArray:
        return self.values

    def __iter__(self) -> Iterator[Any]:
        return iter(self.values)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str) or (isinstance(key, list) and any(isinstance(label, str) for label in key)):
            raise refusal(
                f"pandas data are traced without their labels, so [{key!r}] has no meaning: pass that part as an "
                "argument of its own, or name the argument in static= of gr.value_and_grad"
            )
        notes().labels_matter = True
        # pandas has no such keys, so the function takes this for an array.
        return self.values[key] if isinstance(key, tuple) else super().__getitem__(key)


def _as_from_dot(product: Any) -> Any:
    """An np.matrix multiplies with `np.dot`, whose result is in C order."""
    return product.copy() if isinstance(product, TracedMatrix) else product


class TracedMatrix(TracedArray):
    """Stands for an np.matrix."""

    def __mul__(self, other: Any, /) -> Any:
        return _as_from_dot(super().__mul__(other))

    def __rmul__(self, other: Any, /) -> Any:
        return _as_from_dot(super().__rmul__(other))

    def __pow__(self, other: Any, modulus: None = None, /) -> Any:
        if self.size > 1:
            raise refusal(_MATRIX_ADVICE)
        return super().__pow__(other)

    __ipow__ = __pow__


def check_product(left: Any, right: Any) -> None:
    """Refuse `left * right` where it is a matrix product."""
    matrices = isinstance(left, np.matrix | TracedMatrix) or isinstance(right, np.matrix | TracedMatrix)
    if matrices and np.size(left) > 1 and np.size(right) > 1:
        raise refusal(_MATRIX_ADVICE)


def dressed(result: Any, sources: Iterable[Any]) -> Any:
    """View a traced array as a TracedMatrix or a TracedPandas, if one of its `sources` is of such a type."""
    if isinstance(result, TracedArray):
        for source in sources:
            if isinstance(source, np.matrix | TracedMatrix):
                return result.view(TracedMatrix)
            if isinstance(source, TracedPandas) or is_pandas(source):
                return result.view(TracedPandas)
    return result
