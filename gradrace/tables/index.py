"""Telling an index from a column of data. An index holds the names of the rows, which pandas and R write first."""

import re

from gradrace.tables.delimiters import SPACES
from gradrace.tables.fields import TEXT, counts_up
from gradrace.tables.sheet import Fault, Row, Sheet


def left_of_names(sheet: Sheet, header: Row, first: Row) -> int:
    """How many columns stand left of the first name, in a table that is aligned as pandas and R print it."""
    if sheet.delimiter != SPACES:
        return 0
    names, values = sheet.written(header), sheet.written(first)
    indent = len(names) - len(names.lstrip())
    if indent == 1 and not values.startswith(" ") and len(header.fields) == len(first.fields) - 1:
        return 1  # an empty name and a delimiter
    if len(names) != len(values) and len(names.rstrip()) != len(values.rstrip()):
        return 0
    return len(re.findall(r"\S\s", values[:indent]))


def is_plain(sheet: Sheet, header: Row, data: list[Row]) -> bool:
    """Whether the first column is surely an index, under a header that is one name short."""
    written = sheet.written(data[0]).lstrip()
    quoted = written.startswith('"') and sheet.written(header).lstrip().startswith('"')
    if (quoted and written.count('"') < 2 * len(data[0].fields)) or left_of_names(sheet, header, data[0]):
        return True
    return len(data) > 1 and not may_be_title(sheet, header) and counts_up([row.fields[0] for row in data])


def may_be_title(sheet: Sheet, header: Row) -> bool:
    return sheet.delimiter == SPACES or len(header.fields) == 1


def is_there(sheet: Sheet, header: Row, data: list[Row], wanted: int | None) -> bool:
    """Whether a header that is one name short leaves out an index, as R's does. If not, it is a title or is wrong."""
    if is_plain(sheet, header, data) or all(row.kinds[0] in TEXT for row in data):
        return True
    column, names = [row.fields[0] for row in data], len(header.fields)
    if not all(map(str.isdecimal, column)) or len(set(column)) < len(column) or stands_apart(header, data):
        return False
    counting = len(data) > 1 and counts_up(column)
    if wanted == names or (counting and names > 1 and not wanted):
        return True
    if not may_be_title(sheet, header) or (names == 1 and (not counting or len(header.fields[0].split()) > 1)):
        return False
    if wanted == names + 1 and not (counting and names > 1 and len(data) > 2):
        return False
    raise Fault(
        f"line {header.line} has one name too few, so column 1 may be row numbers or data; "
        "remove the column, or name it, or start the line with # if it is a title"
    )


def stands_apart(title: Row, data: list[Row]) -> bool:
    """Whether more lines lie between the title and the data than between two rows of data."""
    return data[0].line - title.line > (data[1].line - data[0].line if len(data) > 1 else 1)
