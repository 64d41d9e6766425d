"""Reading a user's own ratings file. Each row says that a user had an item; the rating itself is not used."""

import csv
import io
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gradrace.errors import InputError
from gradrace.training.model import scorable
from gradrace.training.ratings import Ratings, split
from gradrace.user_text import decode, read_at_most

MAX_BYTES = 100_000_000
MAX_RATINGS = 2_000_000

_DELIMITERS = ["::", "\t", ";", "|", ",", " "]  # of two that fit equally well, the earlier wins
_SAMPLE = 100  # rows that settle the delimiter and the header
_USER = re.compile(r"(user|customer|reviewer|member|visitor)(id|name|idx)?|uid")
_ITEM = re.compile(r"(item|movie|product|book|song|track|artist|game)(id|idx)?|iid|isbn|asin")
_NUMBER = re.compile(r"[-+]?\d[\d.,]*(e[-+]?\d+)?", re.IGNORECASE)
_CELL_ERRORS = {"#N/A", "#VALUE!", "#REF!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!"}  # of a spreadsheet
_MISSING = {"", "-", "?", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "None", "\\N", *_CELL_ERRORS}

#: A row's line number and its fields.
Row = tuple[int, list[str]]


class _Fault(Exception):
    """What is wrong with a file, without its name."""


def read(path: str | os.PathLike[str]) -> Ratings:
    """The ratings in a delimited text file, with a split that depends on nothing but its pairs."""
    try:
        text = _text(Path(path).expanduser())
        users, items = map(_numbered, _ids(_rows(text, _delimiter(text))))
        ratings = split(users, items, int(users.max()) + 1, int(items.max()) + 1, seed=0)
        if not len(scorable(ratings)):
            raise _Fault("too few ratings to hold any out; some users need several items, but not all of them")
    except OSError as error:
        raise InputError(f"cannot read the ratings file {os.fspath(path)!r}: {error.strerror}") from error
    except _Fault as fault:
        raise InputError(f"ratings file {os.fspath(path)!r}: {fault}") from None
    return ratings


def _text(path: Path) -> str:
    if (content := read_at_most(path, MAX_BYTES)) is None:
        raise _Fault(f"it is over the limit of {MAX_BYTES // 10**6} MB; give a sample of it")
    text = decode(content, guess=False)
    if "\0" in text:
        raise _Fault("it is not text; unpack it, or save it as CSV")
    return text


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    """The rows that hold anything. A line that starts with `#` is a comment, unless it is the header."""
    lines: Iterable[str] = io.StringIO(text)
    if delimiter == "::":
        lines, delimiter = (line.replace("::", "\0") for line in lines), "\0"
    elif delimiter == " ":
        lines = (line.strip().replace("\t", " ") for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for raw in reader:
            fields = [field.strip() for field in raw]
            if any(fields) and (not fields[0].startswith("#") or fields[0] in _CELL_ERRORS or _named_columns(fields)):
                if reader.line_num > line and sum(field.count(delimiter) for field in raw) >= 2 * len(raw):
                    raise _Fault(f"line {line} opens a quote that runs on over other rows")
                yield line, fields
            line = reader.line_num + 1
    except csv.Error as error:
        raise _Fault(f"line {line} has an unclosed quote or a huge field") from error


def _delimiter(text: str) -> str:
    """The one that cuts the most of the first lines into the same number of fields."""

    def fit(delimiter: str) -> int:
        widths = Counter(len(fields) for line in lines for _, fields in _rows(line, delimiter))
        return max((count for width, count in widths.items() if width > 1), default=0)

    lines = list(islice(filter(str.strip, text[:100_000].splitlines()), _SAMPLE))
    fits = {delimiter: fit(delimiter) for delimiter in _DELIMITERS}
    # Spaces also come inside dates and titles, so they are the last resort.
    fits[" "] //= 2
    return max(fits, key=fits.__getitem__) if any(fits.values()) else " "


def _named_columns(fields: list[str]) -> tuple[int, int] | None:
    """The user's and the item's column, if this row is a header that names both. A name that ends in `id` wins."""
    names = [re.sub(r"[\W_]", "", field.lower()) for field in fields]
    order = sorted(range(len(names)), key=lambda k: not names[k].endswith("id"))
    user, item = (next((k for k in order if pattern.fullmatch(names[k])), None) for pattern in (_USER, _ITEM))
    return None if user is None or item is None else (user, item)


def _ids(rows: Iterator[Row]) -> tuple[list[str], list[str]]:
    """Each rating's user and item."""
    sample = list(islice(rows, _SAMPLE))
    if not sample:
        raise _Fault("it holds no ratings")
    header: list[str] = []
    for k, (line, fields) in enumerate(sample):
        if columns := _named_columns(fields):
            first, header, sample = (line, fields), fields, sample[k + 1 :]
            break
    else:
        first, columns = sample[0], (0, 1)
        _check_headless(sample)

    width = len(first[1])
    least = max(k for k, field in enumerate(first[1]) if field) + 1 if not header else max(columns) + 1
    users: list[str] = []
    items: list[str] = []
    for line, fields in chain(sample, rows):
        if fields == header:
            continue
        if len(fields) < least or any(fields[width:]):
            raise _Fault(f"line {line} has {len(fields)} field(s), but line {first[0]} has {width}")
        user, item = fields[columns[0]], fields[columns[1]]
        if user in _MISSING or item in _MISSING:
            raise _Fault(f"line {line} has no {'user' if user in _MISSING else 'item'} id")
        if len(users) == MAX_RATINGS:
            raise _Fault(f"line {line} is past the limit of {MAX_RATINGS:,} ratings; give a sample of them")
        users.append(user)
        items.append(item)
    if not users:
        raise _Fault("it holds no ratings")
    return users, items


def _check_headless(sample: list[Row]) -> None:
    """Refuse a first row that is not a rating, since which columns to read would be a guess."""
    (line, first), rest = sample[0], [fields for _, fields in sample[1:]]
    if first[0].startswith(("{", "[", "<")):
        raise _Fault("it looks like JSON or XML; save it as CSV")
    if len(first) < 2:
        raise _Fault(f"line {line} needs a user and an item, parted by a tab, comma, semicolon, `|`, `::` or space")
    for k, field in enumerate(first):
        below = [fields[k] for fields in rest if k < len(fields)]
        if below and field not in _MISSING and not _NUMBER.fullmatch(field) and all(map(_NUMBER.fullmatch, below)):
            advice = "remove the line, or make it a header that names the columns user and item"
            raise _Fault(f"line {line} has {field[:40]!r} above a column of numbers; {advice}")


def _numbered(ids: list[str]) -> NDArray[np.int64]:
    """Each id's rank among the distinct ones, which puts whole numbers in their usual order."""
    plain = {name: unicodedata.normalize("NFKC", name) for name in set(ids)}
    ranks = {name: k for k, name in enumerate(sorted(set(plain.values()), key=lambda name: (len(name), name)))}
    return np.fromiter((ranks[plain[name]] for name in ids), np.int64, len(ids))
