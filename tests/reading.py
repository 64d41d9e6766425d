"""Reads figures out of the report, so that tests need not know its sentences."""

import re

from gradrace.report.analysis.sections import Table

_FIGURE = re.compile(r"(?<![\w.])[~+]?\d+(?:[,.]\d+)*(?:\N{MULTIPLICATION SIGN}|%| (?:[nµm]?s|min|h)\b)?")


def says(text: str, *expected: object) -> bool:
    """Whether these are all the figures in the text, in any order, each with its mark and its unit."""
    return sorted(_FIGURE.findall(text)) == sorted(map(str, expected))


def named_in(text: str, *candidates: str) -> list[str]:
    """Those that the text has as whole words."""
    return [name for name in candidates if re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", text)]


def texts(table: Table) -> list[list[str]]:
    """Its rows, without the notes."""
    return [[field.text for field in row] for row in table.rows]
