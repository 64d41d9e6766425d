"""Finding the delimiter that separates the fields of a file."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice

from gradrace.tables.fields import EMPTY, NUMBER, has_letter, kind

HEAD = 1000  # the first rows of a file, which settle how all of it is read

_ENDS, _SAMPLE_WIDTH = 100, 500  # the delimiter is judged by so many rows at each end of those, cut to this length
_QUOTED = r'(?<![^\s,;|:])"(?:[^"]|""){0,5000}+"(?![^\s,;|:])'
_SEVERAL = re.compile(r"[-+\d.eE]*+([\s,;|]++[-+\d.eE]*+)+")
_GROUPED = re.compile(r"[-+]?\d{1,3}([\s.,]\d{3})+([.,]\d+)?")


@dataclass(frozen=True)
class Delimiter:
    mark: str
    runs: bool = False  # several in a row count as one, as in aligned columns

    @property
    def char(self) -> str:
        """The delimiter as the one character that the csv module takes. A NUL, which no text has, stands for `::`."""
        return self.mark if len(self.mark) == 1 else "\0"

    def tidy(self, text: str) -> str:
        """The text as the csv module needs it, with runs merged and margins stripped."""
        if self == SPACES:
            text = text.replace("\t", " ")
        elif self.runs:
            text = re.sub("\t\t+", "\t", text)
        if " " in text or "\t" in text:
            margin = " " if self.mark == "\t" else " \t"
            text = "\n".join([line.strip(margin) for line in text.split("\n")])
        return text.replace(self.mark, self.char)

    def split(self, line: str) -> list[str]:
        """The fields of a line that has no quotes."""
        return line.split() if self == SPACES else [field.strip() for field in self.tidy(line).split(self.char)]


COMMA, SEMICOLON, BAR, TAB = map(Delimiter, ",;|\t")
SPACES = Delimiter(" ", runs=True)

#: Of two that fit equally well, the earlier wins. A comma may be a decimal mark, and a space may be part of a name.
_ALL = [Delimiter("::"), TAB, Delimiter("\t", runs=True), SEMICOLON, BAR, COMMA, SPACES]


def find(text: str, is_header: Callable[[list[str]], object]) -> Delimiter:
    """The delimiter that cuts the most of the first lines into the same number of fields.

    Titles may hold anything, so lines without letters count first, and then the lower half.
    """
    lines = _sample(text, r"[^#\s]") or _sample(text, r"\S")
    bare = [line for line in lines if not has_letter(line)]
    lower = lines[len(lines) // 2 :]

    def merit(delimiter: Delimiter) -> tuple[float, ...]:
        cut = {line: delimiter.split(line) for line in lines}
        numeric = {line for line in lines if any(map(_is_number, cut[line]))}
        named = any(map(is_header, cut.values()))
        of_bare = _fit((cut[line] for line in bare if line in numeric), delimiter)
        of_lower = _fit((cut[line] for line in lower), delimiter)
        if delimiter == SPACES:  # they also come inside dates and names
            return named, of_bare, of_lower / 2, 0, 0
        return named, of_bare, of_lower, _fit((cut[line] for line in lines), delimiter), len(numeric)

    return max((one for one in _ALL if one == SPACES or any(one.mark in line for line in lower)), key=merit)


def _sample(text: str, first: str) -> list[str]:
    """The starts of the first rows whose first character matches `first`. Quoted fields are replaced by stand-ins."""
    rows = re.finditer(rf"^(?=[^\S\n]*+{first})(?:{_QUOTED}|.){{1,{_SAMPLE_WIDTH}}}", text, re.MULTILINE)
    found = [row[0] for row in islice(rows, HEAD)]
    del found[_ENDS:-_ENDS]
    return [re.sub(_QUOTED, _stand_in, row) for row in found]


def _stand_in(quoted: re.Match[str]) -> str:
    return {NUMBER: "0", EMPTY: ""}.get(kind(quoted[0][1:-1]), "text")


def _fit(rows: Iterable[list[str]], delimiter: Delimiter) -> int:
    widths = Counter(len(row) for row in rows if any(row[1:]) and not any(_is_uncut(f, delimiter) for f in row))
    return max(widths.values(), default=0)


def _is_number(field: str) -> bool:
    return kind(field) == NUMBER or bool(_GROUPED.fullmatch(field))


def _is_uncut(field: str, delimiter: Delimiter) -> bool:
    """Whether it is numbers that another delimiter would part. `1 234,5` between tabs is one, and is refused later."""
    if kind(field) == NUMBER or not _SEVERAL.fullmatch(field) or has_letter(field):
        return False
    return not _GROUPED.fullmatch(field) or (delimiter == COMMA and " " in field)
