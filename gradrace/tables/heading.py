"""Where the titles and the header of a table of numbers end, and its data starts.

A row that may be data with a slip in it counts as data, and so is refused as it would be lower down.
"""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import compress, pairwise

from gradrace.tables import index
from gradrace.tables.delimiters import BAR, SPACES
from gradrace.tables.fields import EMPTY, MARRED, MISSING, NUMBER, TEXT, WORD, count, counts_up, has_letter, shown
from gradrace.tables.sheet import Fault, Row, Sheet, head

_RULE = re.compile(r"[-=:+]{2,}")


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
    spaced = sheet.delimiter == SPACES and above and len(above[-1].fields) > model.width  # names may hold spaces
    named = bool(spaced or (above and model.is_named_by(above[-1])))
    if _is_numbered_header(sheet, data, named):
        return Heading([*above, data[0]], data[0], data[1:])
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
        """As a header might, which may lack a name for the index."""
        return (
            self.is_as_wide(row) or len(row.fields) == self.width - 1 or self.row.width > len(row.fields) > self.width
        )

    def over_numbers(self, row: Row) -> str:
        """The kinds of what it has in the columns of numbers, or anywhere if it has other columns."""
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
            return count(kinds, TEXT) > 0
        if self.labelled and len(kinds) - count(kinds, TEXT) >= self.numbers:  # its label may hold the delimiter
            return False
        return kinds[0] == WORD and 2 * values < len(kinds)

    def may_be_prose(self, row: Row) -> bool:
        """Of a row that has numbers, with a header somewhere below it."""
        if self.is_as_wide(row) and count(self.over_numbers(row), NUMBER) == self.numbers:
            return False
        return any(has_letter(field) and kind != MISSING for kind, field in zip(row.kinds, row.fields, strict=True))


def _start(rows: list[Row], model: _Model) -> int:
    """How many of the rows come before the data."""
    stop = next(k for k, row in enumerate(rows) if row is model.row)
    start, header = 0, None
    for k, row in enumerate(rows[:stop]):
        if not row.fields:
            continue
        under = header is not None and row.line == header.line + 1
        close = under and model.row.line - row.line == stop - k and all(other.fields for other in rows[k:stop])
        if model.is_heading(row, under) or (not close and under and model.is_heading(row, False)):
            if start == k or not any(other.fields for other in rows[start:k]) or NUMBER not in row.kinds:
                start = k + 1
            header = row if model.is_named_by(row) else None
        elif (close and model.is_as_wide(row)) or not model.may_be_prose(row):
            break
    # Bare delimiters are a spreadsheet's empty row under a title or in its margin, but else are missing values.
    if not model.is_named_by(rows[start - 1]) if start else not model.row.fields[0]:
        while not rows[start].fields:
            start += 1
    return start


def _is_rule(row: Row) -> bool:
    """The line under a header in Markdown, and in what databases print."""
    return len("".join(row.fields)) > 2 and all(_RULE.fullmatch(field) for field in row.fields if field)


def _is_numbered_header(sheet: Sheet, data: list[Row], named: bool) -> bool:
    """pandas calls columns 0, 1, 2, and so may the first row of data."""
    first, rest = data[0], [row for row in data[1:] if row.fields]
    if not rest or NUMBER not in first.kinds:
        return False
    numbered = all(field == str(k) for k, field in enumerate(compress(first.fields, map(NUMBER.__eq__, first.kinds))))
    if (not first.fields[0] and rest[0].fields[0]) or index.unnamed_by_place(sheet, first, rest[0]):
        if numbered or (rest[0].fields[0] == "0" and counts_up([row.fields[0] for row in rest])):
            return True
        if not named and not first.fields[0] and rest[0].kinds[0] != NUMBER:
            raise _two_readings(sheet, first, "fill its first field")
    if named or not numbered or first.kinds.count(NUMBER) < 2 or _has_names_in_a_comment(sheet, first):
        return False
    if first.width != rest[0].width or count(first.kinds, NUMBER + TEXT + EMPTY) < len(first.kinds):
        return False
    pairs = set(zip(first.kinds, rest[0].kinds, strict=False))
    if (NUMBER, WORD) in pairs or ((WORD, WORD) not in pairs and _is_written_by_pandas(first, rest)):
        return True
    raise _two_readings(sheet, first, "write its 0 as 0.0")


def _is_written_by_pandas(first: Row, rest: list[Row]) -> bool:
    """pandas writes every value of a column of floats with decimals, so a whole number over one is its name.

    A spreadsheet writes a grid as 0, 0.1, 0.2, and there the 0 is data.
    """
    places = [k for k, kind in enumerate(first.kinds[:100]) if kind == NUMBER]
    floats = [k for k in places if all(re.search("[.,eE]", row.at(k)) and row.kinds[k] == NUMBER for row in rest)]
    if len(places) == 2 and places[0] in floats and len(rest) > 1 and not _has_whole_floats(rest):
        grid = [0.0, *(float(row.at(floats[0]).replace(",", ".")) for row in rest)]
        if all(abs(b - a - grid[1]) <= 1e-3 * abs(grid[1]) for a, b in pairwise(grid)):
            return False
    return 2 * len(floats) >= len(places)


def _has_whole_floats(rows: list[Row]) -> bool:
    return any(field.endswith((".0", ",0")) for row in rows for field in row.fields)


def _has_names_in_a_comment(sheet: Sheet, first: Row) -> bool:
    """As numpy.savetxt writes its header."""
    above = next((row for row in sheet.rows() if row.line >= first.line - 1), first)
    return above.is_comment and len(above.fields) - (above.fields[0] == "#") == len(first.fields)


def _two_readings(sheet: Sheet, row: Row, remedy: str) -> Fault:
    return Fault(
        f"line {row.line}, {shown(sheet.written(row))}, may be a header or data; "
        f"if it is a header, give the columns names with letters, and if it is data, {remedy}"
    )


def _no_numbers(rows: list[Row]) -> Fault:
    for row in reversed(rows[:2]):
        if (k := row.kinds.find(MARRED)) >= 0:
            return Fault(f"line {row.line}, column {k + 1} is {shown(row.fields[k])}; write the number alone")
    return Fault(f"it has no row of numbers up to line {rows[-1].line}" if rows else "it has no row of numbers")
