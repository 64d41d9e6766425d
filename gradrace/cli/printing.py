"""Printing lines that hold users' text."""

import sys


def say(text: str, end: str = "\n") -> None:
    """What the terminal's encoding lacks is escaped."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), end=end, flush=True)


def printable(text: str) -> str:
    """Without the characters that could break a line or steer the terminal."""
    return "".join(char if char.isprintable() else "?" for char in text)
