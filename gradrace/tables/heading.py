"""Where the titles and the header of a table of numbers end, and its data starts.

A row that may be data with a slip in it counts as data, and so is refused as it would be lower down.
"""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import compress, pairwise

from gradrace.tables import index, numbered
from gradrace.tables.delimiters import BAR, SPACES
from gradrace.tables.fields import EMPTY, MARRED, MISSING, NUMBER, TEXT, WORD, count, has_letter, shown
from gradrace.tables.sheet import Fault, Row, Sheet, head

_LIKE_A_NAME = re.compile(r"(\d+[^\W\d]+)?")  # 450nm, 7d


@dataclass(frozen=True)
class Heading:
    above: list[Row]  # titles, names and units
    header: Row | None  # the one of them that may name the columns
    data: list[Row]  # the first rows under them


def find(sheet: Sheet) -> Heading:
    rows = head(row for row in sheet.rows() if not row.is_comment)
    model = _Model(rows)
    if sheet.delimiter in (BAR, SPACES):
        rows = [row for row in rows if row.line >= model.row.line or not _is_rule(row)]
    start = _start(rows, model)
    above, data = [row for row in rows[:start] if row.fields], rows[start:]
    named = bool(above) and model.is_named_by(above[-1])
    if above and sheet.delimiter == SPACES:  # names may hold spaces, and an index has none
        named = named or len(above[-1].fields) > model.width or index.left_of_names(sheet, above[-1], model.row) > 0
    if numbered.is_header(sheet, data, above[-1] if named else None):
        return Heading([*above, data[0]], data[0], data[1:])
    if data[0].fields and not model.is_as_wide(data[0]):
        raise Fault(
            f"line {data[0].line}, {shown(sheet.written(data[0]).strip())}, has other fields than the numbers on line "
            f"{model.row.line}; mend it, or start it with # if it is no data"
        )
    # Under the names may come a row of units, or the name of pandas' index.
    last = [row for row in above[-2:] if row is above[-1] or (row.line + 1 == above[-1].line and model.fits(row))]
    return Heading(above, max(reversed(last), key=lambda row: sum(map(bool, row.fields)), default=None), data)


class _Model:
    """A row that is surely data, by which those above it are judged."""

    def __init__(self, rows: list[Row]) -> None:
        numeric = [row for row in rows if NUMBER in row.kinds]
        if not numeric:
            raise _no_numbers(rows)
        if plain := [row for row in numeric if count(row.kinds, NUMBER + EMPTY) == len(row.kinds)]:
            self.row = plain[0]
        else:
            patterns = [re.sub(f"[^{NUMBER}]", WORD, row.kinds) for row in numeric]
            self.row = numeric[patterns.index(Counter(reversed(patterns)).most_common(1)[0][0])]
        self.width, self.numbers = len(self.row.fields), self.row.kinds.count(NUMBER)
        self.labelled = count(self.row.kinds, TEXT) > 0

    def is_as_wide(self, row: Row) -> bool:
        return len(row.fields) == self.width or row.width == self.row.width

    def fits(self, row: Row) -> bool:
        """Whether the row has a width that a header might have. A header may lack a name for the index."""
        return (
            self.is_as_wide(row) or len(row.fields) == self.width - 1 or self.row.width > len(row.fields) > self.width
        )

    def over_numbers(self, row: Row) -> str:
        """The kinds of the row's fields in the columns of numbers, or of all its fields if its width differs."""
        kinds = compress(row.kinds, map(NUMBER.__eq__, self.row.kinds)) if self.is_as_wide(row) else row.kinds
        return "".join(kinds).replace(EMPTY, "")

    def is_named_by(self, row: Row) -> bool:
        names = len(self.over_numbers(row))
        return self.fits(row) and (names >= self.numbers or names >= max(2, self.numbers - 1) or not row.fields[0])

    def is_heading(self, row: Row, under_header: bool) -> bool:
        kinds = self.over_numbers(row)
        if under_header and self.is_as_wide(row):  # units, or more names
            labels = len(row.kinds.replace(EMPTY, "")) > len(kinds) and self.labelled
            marred = any(kind == MARRED and not has_letter(f) for kind, f in zip(row.kinds, row.fields, strict=True))
            return WORD in kinds and not (labels or marred or count(row.kinds, NUMBER + MISSING))
        if under_header and WORD not in kinds:
            return False
        if not kinds or (len(row.fields) == 1 < self.width and row.kinds == MARRED):
            return has_letter("".join(row.fields))
        if not (values := count(kinds, NUMBER + MISSING)):
            return count(kinds, TEXT) > 0 or (len(kinds) > 1 and all(map(_LIKE_A_NAME.fullmatch, row.fields)))
        if self.labelled and len(kinds) - count(kinds, TEXT) >= self.numbers:  # its label may hold the delimiter
            return False
        return kinds[0] == WORD and 2 * values < len(kinds)

    def may_be_prose(self, row: Row) -> bool:
        """Whether a row that is no heading may be free text. It is skipped if a heading without numbers follows."""
        if self.is_as_wide(row) and count(self.over_numbers(row), NUMBER) == self.numbers:
            return False
        if not self.is_as_wide(row) and NUMBER not in row.kinds:
            return True
        return any(has_letter(field) and kind != MISSING for kind, field in zip(row.kinds, row.fields, strict=True))


def _start(rows: list[Row], model: _Model) -> int:
    """How many of the rows come before the data."""
    stop = next(k for k, row in enumerate(rows) if row is model.row)
    step = rows[stop + 1].line - model.row.line if stop + 1 < len(rows) else 1  # a file may be double-spaced
    start, header, prose = 0, None, False
    for k, row in enumerate(rows[:stop]):
        if not row.fields:
            continue
        under = header is not None and row.line <= header.line + step
        header = None
        if model.is_heading(row, under):
            if not (prose and NUMBER in row.kinds):
                start, header, prose = k + 1, row if model.is_named_by(row) else None, False
            continue
        in_table = under and all(b.fields and b.line <= a.line + step for a, b in pairwise(rows[k : stop + 1]))
        if (in_table and model.is_as_wide(row)) or not model.may_be_prose(row):
            break
        prose = True
    # Bare delimiters are a spreadsheet's empty row under a title or in its margin, but else are missing values.
    spacing = not model.is_named_by(rows[start - 1]) if start else not model.row.fields[0]
    while spacing and not rows[start].fields:
        start += 1
    return start


def _is_rule(row: Row) -> bool:
    """Whether it is the line of dashes under a header, as in Markdown and in what databases print."""
    rule = r"[-=:+]{3,}" if row.at(0) else r"[-:]+"
    return bool(row.fields) and all(re.fullmatch(rule, field) for field in row.fields if field)


def _no_numbers(rows: list[Row]) -> Fault:
    for row in reversed(rows[:2]):
        if (k := row.kinds.find(MARRED)) >= 0:
            return Fault(f"line {row.line}, column {k + 1} is {shown(row.fields[k])}; write the number alone")
    return Fault(f"it has no row of numbers up to line {rows[-1].line}" if rows else "it has no row of numbers")
