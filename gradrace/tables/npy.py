"""Reading a .npy file, without trusting its header."""

import io
import math

import numpy as np
from numpy.typing import NDArray

from gradrace.tables.sheet import Fault


def read(content: bytes, width: int | None) -> NDArray[np.float64]:
    """The header is checked against the file's length before anything is allocated."""
    stream, npy = io.BytesIO(content), np.lib.format
    try:
        header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        shape, fortran, dtype = header(stream)
    except Exception:  # numpy parses the header as Python, and lets the parser's own errors through
        raise Fault("it is not a .npy file, or its header is damaged; write it with numpy.save") from None
    if dtype.kind not in "biuf":
        raise Fault(f"it holds {'pickled objects' if dtype.hasobject else dtype.name}, not real numbers")
    if len(shape) not in (1, 2) or min(shape) < 1:
        raise Fault(f"it has shape {shape}, and needs one or more rows of numbers")
    if stream.tell() + math.prod(shape) * dtype.itemsize > len(content):
        raise Fault(f"it is truncated: it is too short for its shape {shape}")
    flat = np.frombuffer(content, dtype, math.prod(shape), stream.tell()).astype(float)
    if len(shape) == 1:
        shape = (len(flat), 1) if width == 1 else (1, len(flat))
    table = flat.reshape(shape, order="F" if fortran else "C")
    if not (finite := np.isfinite(table)).all():
        row, column = divmod(int(finite.argmin()), shape[1])
        raise Fault(f"row {row + 1}, column {column + 1} is {table[row, column]}, not a finite number")
    return table
