"""A scipy.sparse matrix as data. Its stored numbers change from call to call, and the rest is part of the layout."""

import sys
from collections.abc import Hashable
from typing import Any

from numpy.typing import NDArray

from gradrace._rust import digest


def is_sparse(value: Any) -> bool:
    return (sparse := sys.modules.get("scipy.sparse")) is not None and sparse.issparse(value)


def split(matrix: Any) -> tuple[NDArray[Any], Hashable]:
    """`matrix.tocoo().data`, and a key for all else."""
    if matrix.format in ("csr", "csc"):  # they hold the numbers in that order, and to convert takes far longer
        values, indices = matrix.data, (matrix.indices, matrix.indptr)
    else:
        values, indices = (coo := matrix.tocoo()).data, coo.coords
    return values, (matrix.__class__, matrix.shape, matrix.dtype, tuple((axis.dtype, digest(axis)) for axis in indices))


def entry(name: str, matrix: Any, position: int) -> str:
    """The name of a stored number."""
    return f"{name}[{', '.join(str(axis[position]) for axis in matrix.tocoo().coords)}]"
