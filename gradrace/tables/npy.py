"""Reading a .npy file."""

import io

import numpy as np
from numpy.typing import NDArray

from gradrace.tables.sheet import Fault


def read(content: bytes, width: int | None) -> NDArray[np.float64]:
    if not content.startswith(np.lib.format.MAGIC_PREFIX):
        raise Fault("it is not a .npy file; write it with numpy.save")
    try:
        array = np.load(io.BytesIO(content), allow_pickle=False)
    except Exception as error:  # numpy parses the header as Python, and lets the parser's own errors through
        cause = str(error).partition("\n")[0][:100]
        raise Fault(f"it is truncated or damaged, or holds pickled objects (numpy says {cause!r})") from None
    if array.dtype.kind not in "biuf":
        raise Fault(f"it holds {array.dtype.name}, not real numbers")
    if array.ndim not in (1, 2) or not array.size:
        raise Fault(f"it has shape {array.shape}, and needs one or more rows of numbers")
    table = np.atleast_2d(array[:, None] if array.ndim == width == 1 else array).astype(float)
    if not (finite := np.isfinite(table)).all():
        row, column = divmod(int(finite.argmin()), table.shape[1])
        raise Fault(f"row {row + 1}, column {column + 1} is {table[row, column]}, not a finite number")
    return table
