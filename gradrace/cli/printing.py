"""Printing lines that hold users' text."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

STDOUT = "standard output"


@contextmanager
def to_stdout() -> Iterator[None]:
    """Around printing, which may go to a file on a full disk."""
    try:
        yield
        sys.stdout.flush()
    except OSError as error:
        error.filename = error.filename or STDOUT
        raise


def say(text: str, end: str = "\n") -> None:
    """What the terminal's encoding lacks is escaped."""
    encoding = sys.stdout.encoding or "utf-8"
    with to_stdout():
        print(text.encode(encoding, "backslashreplace").decode(encoding), end=end)


def printable(text: str) -> str:
    """Without the characters that could break a line or steer the terminal."""
    return "".join(char if char.isprintable() else "?" for char in text)
