"""Finding what parts the fields of a file."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from gradrace.tables.fields import NUMBER, has_letter, kind

_SEVERAL = re.compile(r"[-+\d.eE]*+([\s,;|]++[-+\d.eE]*+)+")
_GROUPED = re.compile(r"[-+]?\d{1,3}([\s.,]\d{3})+([.,]\d+)?")


@dataclass(frozen=True)
class Delimiter:
    mark: str
    runs: bool = False  # several in a row count as one, as in aligned columns

    @property
    def char(self) -> str:
        """The csv module takes one character, and no text that gets this far holds a NUL."""
        return self.mark if len(self.mark) == 1 else "\0"

    def tidy(self, text: str) -> str:
        """Lines for the csv module. One of nothing but spaces becomes blank."""
        if self == SPACES:
            text = text.replace("\t", " ")
        elif self.runs:
            text = re.sub("\t\t+", "\t", text)
        if " " in text or "\t" in text:
            margin = " " if self.mark == "\t" else " \t"
            text = "\n".join([line.strip(margin) for line in text.split("\n")])
        return text.replace(self.mark, self.char)

    def split(self, line: str) -> list[str]:
        return [field.strip() for field in next(csv.reader([self.tidy(line)], **self.dialect))]

    @property
    def dialect(self) -> dict[str, Any]:
        return {"delimiter": self.char, "skipinitialspace": True}


COMMA, SEMICOLON, BAR, TAB = map(Delimiter, ",;|\t")
SPACES = Delimiter(" ", runs=True)

#: Of two that fit equally well, the earlier wins. A comma may be a decimal mark, and a space may be part of a name.
_ALL = [Delimiter("::"), TAB, Delimiter("\t", runs=True), SEMICOLON, BAR, COMMA, SPACES]


def find(lines: Sequence[str]) -> Delimiter:
    """The one that cuts the most of the lines into the same number of fields.

    Titles may hold anything, so lines without letters count first, and then the lower half.
    """
    bare = [line for line in lines if not has_letter(line)]
    lower = lines[len(lines) // 2 :]

    def merit(delimiter: Delimiter) -> tuple[float, ...]:
        cut = {line: delimiter.split(line) for line in lines}
        numeric = {line for line in lines if NUMBER in map(kind, cut[line])}
        fits = [_fit(map(cut.__getitem__, some), delimiter) for some in ([*filter(numeric.__contains__, bare)], lower)]
        if delimiter == SPACES:
            return fits[0], fits[1] / 2, 0, 0
        return *fits, _fit(cut.values(), delimiter), len(numeric)

    return max((one for one in _ALL if one == SPACES or any(one.mark in line for line in lower)), key=merit)


def _fit(rows: Iterable[list[str]], delimiter: Delimiter) -> int:
    widths = Counter(len(row) for row in rows if any(row[1:]) and not any(_is_uncut(f, delimiter) for f in row))
    return max(widths.values(), default=0)


def _is_uncut(field: str, delimiter: Delimiter) -> bool:
    """Whether it is numbers that another delimiter would part. `1 234,5` between tabs is one, and is refused later."""
    if kind(field) == NUMBER or not _SEVERAL.fullmatch(field) or has_letter(field):
        return False
    return not _GROUPED.fullmatch(field) or (delimiter == COMMA and " " in field)
