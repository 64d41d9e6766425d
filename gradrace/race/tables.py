"""Reading a user's table of numbers, from a .npy file or from CSV as people and spreadsheets save it."""

import csv
import io
import math
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gradrace.errors import InputError
from gradrace.user_text import decode, read_at_most

MAX_BYTES = 100_000_000

_DIGITS = re.compile(r"[-+]?[.,]?\d[\d.,]*(e[-+]?\d+)?", re.IGNORECASE)
_NOT_A_NAME = re.compile(r"[-+]?(nan|inf|infinity)|n/?a|null|none|#\S+[!?]|#n/a", re.IGNORECASE)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_SAMPLE = 50  # lines that settle the delimiter

#: A row's line number and its fields.
Row = tuple[int, list[str]]


class _Fault(Exception):
    """What is wrong with a file, without its name."""


def read(path: str, width: int | None = None) -> NDArray[np.float64]:
    """A 2-D array of finite numbers. A lone row or column is turned if that gives it the `width` wanted."""
    try:
        if (content := read_at_most(path, MAX_BYTES)) is None:
            raise _Fault(f"it is over the limit of {MAX_BYTES // 10**6} MB; give a sample of its rows")
        binary = content.startswith(b"\x93NUMPY") or path.lower().endswith(".npy")
        table = _npy(content, width) if binary else _csv(_text(content), width)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except _Fault as fault:
        raise InputError(f"{Path(path).name}: {fault}") from None
    return np.ascontiguousarray(table.T if table.shape == (width, 1) else table)


def _npy(content: bytes, width: int | None) -> NDArray[np.float64]:
    """The header is checked against the file's length before anything is allocated."""
    stream, npy = io.BytesIO(content), np.lib.format
    try:
        header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        shape, fortran, dtype = header(stream)
    except Exception:  # numpy parses the header as Python, and lets the parser's own errors through
        raise _Fault("it is not a .npy file, or its header is damaged; write it with numpy.save") from None
    if dtype.kind not in "biuf":
        raise _Fault(f"it holds {'pickled objects' if dtype.hasobject else dtype.name}, not real numbers")
    if len(shape) not in (1, 2) or min(shape) < 1:
        raise _Fault(f"it has shape {shape}, and needs one or more rows of numbers")
    if stream.tell() + math.prod(shape) * dtype.itemsize > len(content):
        raise _Fault(f"it is truncated: it is too short for its shape {shape}")
    flat = np.frombuffer(content, dtype, math.prod(shape), stream.tell()).astype(float)
    if len(shape) == 1:
        shape = (len(flat), 1) if width == 1 else (1, len(flat))
    table = flat.reshape(shape, order="F" if fortran else "C")
    if not (finite := np.isfinite(table)).all():
        row, column = divmod(int(finite.argmin()), shape[1])
        raise _Fault(f"row {row + 1}, column {column + 1} is {table[row, column]}, not a finite number")
    return table


def _text(content: bytes) -> str:
    text = decode(content)
    if "\0" in text:
        raise _Fault("it is neither text nor a .npy file; save it as CSV, or with numpy.save")
    return text.replace("\N{MINUS SIGN}", "-").replace("\N{NO-BREAK SPACE}", " ")


def _csv(text: str, wanted: int | None) -> NDArray[np.float64]:
    delimiter = _delimiter(text)
    rows = list(_rows(text, delimiter))
    start = next((k for k, (_, fields) in enumerate(rows) if not _is_heading(fields)), None)
    if start is None:
        raise _Fault("it has no row of numbers")
    if _is_numbered_header(rows[start : start + 2]):
        start += 1
    header, rows = rows[start - 1][1] if start else [], rows[start:]

    first, width = rows[0][0], len(rows[0][1])
    for line, fields in rows:
        if len(fields) != width:
            raise _Fault(f"line {line} has {len(fields)} values, but line {first} has {width}")
    if delimiter != " " and len(header) > 1 and len(header) != width:
        raise _Fault(f"line {first} has {width} values, but the header has {len(header)} names")
    # Empty columns are a spreadsheet's margin, and a first column without a name is pandas' or R's index.
    columns = [k for k in range(width) if any(fields[k] for _, fields in rows)]
    if len(header) == width > 1 and not header[0] and header[1] and columns[0] == 0:
        del columns[0]
    for k in range(width):
        if 1 < len(header) == width and header[k] and k not in columns:
            raise _Fault(f"line {first}, column {k + 1} is empty")
    columns = list(range(columns[0], columns[-1] + 1))
    if wanted and len(columns) > wanted:  # labels or remarks are left out only if the rest is just what is wanted
        numeric = [k for k in columns if any(_DIGITS.fullmatch(fields[k]) for _, fields in rows)]
        columns = numeric if len(numeric) == wanted else columns
    _check_commas(rows, delimiter)
    table = np.empty((len(rows), len(columns)))
    for i, (line, fields) in enumerate(rows):
        table[i] = [_number(fields[k], line, k) for k in columns]
    return table


def _delimiter(text: str) -> str:
    """A comma may be a decimal mark, so any other delimiter among the numbers comes first."""
    lines = (line.strip() for line in io.StringIO(text))
    numeric = (line for line in lines if re.match(r"""[\s"',;|]*[-+]?[.,]?\d""", line))
    sample = "\n".join(islice(numeric, _SAMPLE))
    for delimiter in ";|":
        if delimiter in sample:
            return delimiter
    if re.search(r"""[\d."] *\t+ *[-+\d."]""", sample) and not re.search(r",\t", sample):
        return " " if re.search(r"\d +[-+\d]", sample) else "\t"
    return "," if "," in sample and not re.search(r"\d +[-+\d]", sample) else " "


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    """The rows that hold anything, without comments and without a delimiter that ends a line."""
    lines = (" ".join(line.split()) if delimiter == " " else line for line in io.StringIO(text))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for raw in reader:
            fields = [field.strip() for field in raw]
            if any(fields) and (not fields[0].startswith("#") or _NOT_A_NAME.fullmatch(fields[0])):
                while not fields[-1]:
                    fields.pop()
                yield line, fields
            line = reader.line_num + 1
    except csv.Error:
        raise _Fault(f"line {line} has an unclosed quote or a huge field") from None


def _is_heading(fields: list[str]) -> bool:
    """A title or a header has words. A row of numbers with a slip in it is no heading, and is refused."""
    numbers = [bool(_DIGITS.fullmatch(field) or _NOT_A_NAME.fullmatch(field)) for field in fields if field]
    return not any(numbers) or (not numbers[0] and 2 * sum(numbers) < len(numbers))


def _is_numbered_header(rows: list[Row]) -> bool:
    """pandas calls columns 0, 1, 2. That is told from a point by its index column, or by decimals under it."""
    if len(rows) < 2:
        return False
    (_, first), (_, second) = rows
    names = first if first[0] else first[1:]
    if names != [str(k) for k in range(len(names))]:
        return False
    return bool(second[0]) if not first[0] else len(names) > 2 and all(re.search("[.,]", field) for field in second)


def _check_commas(rows: list[Row], delimiter: str) -> None:
    """A comma in a number is its decimal mark. Refuses a file in which it might separate thousands."""
    commas = [(line, field) for line, fields in rows for field in fields if "," in field and _DIGITS.fullmatch(field)]
    if commas:
        points = any("." in field for _, fields in rows for field in fields)
        if points or (delimiter != ";" and all(_THOUSANDS.fullmatch(field) for _, field in commas)):
            raise _Fault(
                f"line {commas[0][0]}: the comma in {commas[0][1][:40]!r} is ambiguous; "
                "use one decimal mark throughout, and no thousands separator"
            )


def _number(field: str, line: int, column: int) -> float:
    try:
        if math.isfinite(number := float(field.replace(",", "."))):
            return number
    except ValueError:
        pass
    problem = f"is {field[:40]!r}, not a finite number" if field else "is empty"
    raise _Fault(f"line {line}, column {column + 1} {problem}")
