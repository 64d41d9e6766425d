"""The checks and conversions of a compiled function's arguments, which every engine would otherwise repeat."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gradrace._rust import Direct
from gradrace.compiled.arrays import Columns, counted, floats
from gradrace.compiled.backend import Floats, Parts


class Checking(Direct):
    """The base of `Compiled`, which knows only the shapes."""

    def __init__(self, dtype: str, n_inputs: int, n_data: int, output_shape: tuple[int, ...]) -> None:
        self._dtype, self._nothing = np.dtype(dtype), np.empty(0, dtype)
        self._shape, self._n_data, self._output_shape = (n_inputs,), n_data, output_shape

    def _need_a_scalar(self, what: str = "a gradient", others: str = "f.value, f.vjp or f.jacobian") -> None:
        if self._output_shape:
            aux = ". If that is (value, aux), give gr.value_and_grad has_aux=True" * (self._output_shape == (2,))
            raise ValueError(
                f"the function returns shape {self._output_shape}, and {what} needs one scalar: "
                f"reduce it with gr.sum, or use {others}{aux}"
            )

    def _shaped(self, values: Floats) -> Any:
        return values.reshape(self._output_shape) if self._output_shape else values.item(0)

    def _for_outputs(self, name: str, given: ArrayLike, *, may_be_flat: bool = False) -> Floats:
        factors, shape = floats(given, self._dtype), self._output_shape
        if factors.shape != shape and not (may_be_flat and factors.shape == (math.prod(shape),)):
            raise ValueError(f"{name} must have shape {shape}, not {factors.shape}")
        return factors.ravel()

    def _point(self, x: ArrayLike, data: ArrayLike | None) -> tuple[Floats, Floats]:
        return self._row("x", x, self._shape[0]), self._data(data, many=False)

    def _batch(self, X: ArrayLike, data: Any) -> tuple[int, Floats, Parts]:
        points, parts = self._rows("X", X, self._shape[0]), self._parts(data)
        if points.ndim == 1 and n_rows(parts) is None:
            raise ValueError(f"X must have shape (n, {self._shape[0]}), not {points.shape}")
        n, ((points,), parts) = counted(X=(points,), data=parts)
        return n, points, parts

    def _terms(self, data: Any, weights: ArrayLike | None) -> tuple[int, Parts, Floats]:
        """The terms of a sum: their number, their data, and their weights as a column."""
        n = n_rows(parts := self._parts(data))
        if weights is None:
            return 1 if n is None else n, parts, np.ones(1, self._dtype)
        factors = floats(weights, self._dtype)
        if factors.shape != (n := factors.size if n is None else n,):
            raise ValueError(f"weights must have shape ({n},), not {factors.shape}")
        return n, parts, factors[:, None]

    def _terms_if_any(self, data: Any, weights: ArrayLike | None, rows: Any) -> tuple[int, Parts, Floats] | None:
        if (data is not None or rows is not None) and n_rows(self._parts(data, rows)) is not None:
            return self._terms(data, weights)
        if weights is not None:
            raise ValueError("weights= has one for each row of a sum, and no data have rows: name them in rows=")
        return None

    def _starts(self, name: str, given: ArrayLike) -> Floats:
        if (starts := self._rows(name, given, self._shape[0])).ndim != 2:
            raise ValueError(f"{name} must have shape (n, {self._shape[0]}), not {starts.shape}")
        return starts

    def _parts(self, data: Any, rows: Any = None) -> Parts:
        """The shape of the data tells whether they have rows. `rows` can only confirm that."""
        parts = data.parts if isinstance(data, Columns) else (self._data(data, many=True),)
        if rows is not None and (np.ravel(rows).tolist() not in ([1], ["data"]) or parts[0].ndim != 2):
            raise ValueError(f'rows= can only name "data", which must then have shape (n, {self._n_data})')
        return parts

    def _data(self, data: ArrayLike | None, *, many: bool) -> Floats:
        if data is not None:
            return (self._rows if many else self._row)("data", data, self._n_data)
        if self._n_data:
            raise ValueError(f"the graph takes data of shape ({self._n_data},), and got none")
        return self._nothing

    def _row(self, name: str, given: ArrayLike, width: int) -> Floats:
        if (row := floats(given, self._dtype)).shape != (width,):
            raise ValueError(f"{name} must have shape ({width},), not {row.shape}")
        return row

    def _rows(self, name: str, given: ArrayLike, width: int) -> Floats:
        if (rows := floats(given, self._dtype)).shape[-1:] != (width,) or rows.ndim > 2:
            raise ValueError(f"{name} must have shape (n, {width}), not {rows.shape}")
        return rows


def n_rows(parts: Parts) -> int | None:
    return next((len(part) for part in parts if part.ndim == 2), None)
