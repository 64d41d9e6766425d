"""Telling a header of numbers, such as pandas gives to columns without names, from a first row of data."""

import math
import re
from itertools import compress, pairwise

from gradrace.tables import index
from gradrace.tables.fields import EMPTY, NUMBER, TEXT, WORD, count, counts_up, shown
from gradrace.tables.sheet import Fault, Row, Sheet


def is_header(sheet: Sheet, data: list[Row], named: Row | None) -> bool:
    """Whether the first row of `data` is such a header. `named` is a header that was found above it, if any."""
    first, rest = data[0], [row for row in data[1:] if row.fields]
    if not rest or NUMBER not in first.kinds or (named and named.fields[0]):
        return False
    numbered = all(field == str(k) for k, field in enumerate(compress(first.fields, map(NUMBER.__eq__, first.kinds))))
    if (not first.fields[0] and rest[0].fields[0]) or index.left_of_names(sheet, first, rest[0]):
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

    But a spreadsheet writes a grid as 0, 0.1, 0.2, and there the 0 is data.
    """
    columns = [k for k, one in enumerate(first.kinds[:100]) if one == NUMBER]
    if any(row.kinds[k : k + 1] != NUMBER for row in rest for k in columns):
        return False
    floats = [k for k in columns if all(re.search("[.,eE]", row.at(k)) for row in rest)]
    if len(floats) == len(columns) > 2 or any(row.at(k).endswith((".0", ",0")) for row in rest for k in floats):
        return True
    lead = [0.0, *(float(row.at(columns[0]).replace(",", ".")) for row in rest)]
    even = all(math.isclose(b - a, lead[1], rel_tol=1e-3) for a, b in pairwise(lead))
    is_grid = even and len(lead) > 2 and lead[1] > 0
    return 2 * len(floats) >= len(columns) and not is_grid


def _has_names_in_a_comment(sheet: Sheet, first: Row) -> bool:
    """Whether the line above is a comment with a name for each column, as numpy.savetxt writes its header."""
    above = next((row for row in sheet.rows() if row.line >= first.line - 1), first)
    return above.is_comment and len(above.fields) - (above.fields[0] == "#") == len(first.fields)


def _two_readings(sheet: Sheet, row: Row, remedy: str) -> Fault:
    return Fault(
        f"line {row.line}, {shown(sheet.written(row))}, may be a header or data; "
        f"if it is a header, give the columns names with letters, and if it is data, {remedy}"
    )
