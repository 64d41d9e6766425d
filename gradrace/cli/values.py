"""Reading the values of flags. Each reader raises an InputError that says what is allowed."""

import math
import os
import re
from collections.abc import Callable, Iterable
from typing import Any

from gradrace.errors import InputError, unknown
from gradrace.user_text import as_name

Reader = Callable[[str], Any]


def one_of(kind: str, known: Iterable[str]) -> Reader:
    def read(text: str) -> str:
        name = as_name(text)
        if name not in known:
            raise unknown(kind, text, known)
        return name

    return read


def whole(least: int, most: int) -> Reader:
    """Takes 10000, 10_000, 10k and 1e4 alike."""

    def read(text: str) -> int:
        number = _number(re.sub("k$", "e3", re.sub("m$", "e6", text.strip().lower())))
        if not (least <= number <= most and number.is_integer()):
            raise InputError(f"{text!r} is not a whole number from {least:,} to {most:,}")
        return int(number)

    return read


def positive(text: str) -> float:
    if not 0 < _number(text) <= 1e9:
        raise InputError(f"{text!r} is not a number above 0 and up to 1e9")
    return _number(text)


def several(read: Reader) -> Reader:
    def read_all(text: str) -> list[Any]:
        parts = [part.strip() for part in text.split(",") if part.strip()]
        if not parts:
            raise InputError("it needs at least one value")
        return list(dict.fromkeys(map(read, parts)))

    return read_all


def absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
