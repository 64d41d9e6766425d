"""Which columns of a ratings file hold the users and the items, and where its ratings start."""

import re
from dataclasses import dataclass, replace
from itertools import takewhile

from gradrace.tables import index
from gradrace.tables.delimiters import SPACES
from gradrace.tables.fields import NUMBER, counts_up, kind, shown
from gradrace.tables.sheet import Fault, Row, Sheet, head

_CELL_ERRORS = {"#N/A", "#VALUE!", "#REF!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!"}  # as spreadsheets write them
#: What stands for a missing id. It is stricter than for a missing number, since Nan and Inf may be somebody's names.
NO_ID = {"", "-", "?", "NA", "<NA>", "N/A", "n/a", "NaN", "nan", "NULL", "null", "None", "\\N", *_CELL_ERRORS}

_USER = re.compile(r"(user|customer|reviewer|member|visitor)(id|name|idx)?|uid")
_ITEM = re.compile(r"(item|movie|product|book|song|track|artist|game)(id|idx)?|iid|isbn|asin")


@dataclass(frozen=True)
class IdColumns:
    titles: list[Row]
    header: Row | None
    first: Row  # the first rating
    user: int
    item: int
    least: int  # the fewest fields that a row may have
    width: int  # the most fields that a row may have
    usual: list[Row]  # the first ratings that do not start with #

    def is_rating_after_all(self, row: Row) -> bool:
        """Whether a row that starts with # is a rating. It must have a rating's fields, with numbers in place."""
        usual = self.usual[:20]
        least = max(self.least, min((other.width for other in usual), default=0))
        if row.fields[0] == "#" or row.width < least or not max(self.user, self.item) < len(row.fields) <= self.width:
            return False
        numeric = [k for k in range(self.width) if usual and all(kind(other.at(k)) == NUMBER for other in usual)]
        bare = [row.fields[0].lstrip("# "), *row.fields[1:]]
        if any(kind(bare[k]) != NUMBER and bare[k] not in NO_ID for k in numeric if 0 < k < len(bare)):
            return False
        if re.match(r"#+\s", row.fields[0]):
            known = any(row.at(self.item) == other.at(self.item) for other in self.usual)
            if not (numeric or known) or (0 in numeric and kind(bare[0]) != NUMBER):
                return False
        elif 0 not in numeric:
            return True
        elif numeric == [0] and kind(bare[0]) != NUMBER and row.line < usual[0].line:
            return False
        raise Fault(
            f"line {row.line} starts with {shown(row.fields[0])}, and may be a rating or a comment; "
            "remove the line, or its #"
        )


def choose(sheet: Sheet) -> IdColumns:
    if re.match(r'\s*(\{\s*"|\[\s*[\[{"\d]|<[?!a-zA-Z][^\n,;\t]*>\s*[<\n])', sheet.text):
        raise Fault("it looks like JSON or XML; save it as CSV")
    rows = head(row for row in sheet.rows() if row.fields and not row.is_comment)
    among = takewhile(lambda row: not rows or row.line < rows[-1].line, sheet.rows())
    rows = sorted([*rows, *head(row for row in among if row.is_comment)], key=lambda row: row.line)
    header = None
    for k, row in enumerate(rows):
        if header := _as_header(sheet, row, rows[k + 1 :]):
            chosen = _under(sheet, [row for row in rows[:k] if not row.is_comment], header, rows[k + 1 :])
            break
    else:
        chosen = _headless(rows)
    below = (row for row in sheet.rows() if row.fields)
    if header:
        below = (row for row in below if row.line > header.line and row.fields != header.fields)
    if not (first := next((row for row in below if not row.is_comment or chosen.is_rating_after_all(row)), None)):
        raise Fault("it holds no ratings")
    return replace(chosen, first=first)


def named(fields: list[str]) -> tuple[int, int] | None:
    """The user's and the item's column, if a row names both. A name that ends in `id` wins."""
    names = [re.sub(r"[\W_]", "", field.lower()) for field in fields[:1000]]
    order = sorted(range(len(names)), key=lambda k: not names[k].endswith("id"))
    user, item = (next((k for k in order if pattern.fullmatch(names[k])), None) for pattern in (_USER, _ITEM))
    return None if user is None or item is None else (user, item)


def _as_header(sheet: Sheet, row: Row, below: list[Row]) -> Row | None:
    """A comment is the header only if it has a name for each column."""
    if row.fields[0] == "#" and sheet.delimiter == SPACES:
        row = Row(row.line, row.fields[1:], row.width - 1)
    elif not row.is_comment:
        return row if named(row.fields) else None
    first = next((other for other in below if not other.is_comment), row) if named(row.fields) else None
    return row if first and len(first.fields) <= len(row.fields) <= first.width else None


def _under(sheet: Sheet, titles: list[Row], header: Row, below: list[Row]) -> IdColumns:
    ids, usual = named(header.fields), [row for row in below if not row.is_comment and row.fields != header.fields]
    assert ids
    shift = 0
    if usual and all(row.width == header.width + 1 == len(row.fields) for row in usual):
        shift = index.is_plain(sheet, header, usual) or (len(usual) > 2 and counts_up([row.fields[0] for row in usual]))
    user, item = (k + shift for k in ids)
    least = max(user, item) + 1
    if usual and sheet.delimiter == SPACES:  # where a field that is missing moves the others
        least = max(least, min(max(row.width for row in usual), header.width + shift))
    return IdColumns(titles, header, header, user, item, least, header.width + shift, usual)


def _headless(rows: list[Row]) -> IdColumns:
    """Refuses a first row that is not a rating, since which columns to read would be a guess."""
    usual = [row for row in rows if not row.is_comment]
    if not (some := usual or [row for row in rows if re.match(r"#\S", row.fields[0]) and len(row.fields) > 1]):
        raise Fault("it holds no ratings")
    first, rest = some[0], some[1:]
    remedy = "remove the line, or put a name for each column over the ratings, with user and item among them"
    if len(first.fields) < 2:
        raise Fault(
            f"line {first.line} needs a user and an item, parted by a tab, comma, semicolon, `|`, `::` or space; "
            + remedy
        )
    for k, field in enumerate(first.fields[:100]):
        below = {row.kinds[k] for row in rest if k < len(row.fields)}
        if below == {NUMBER} and first.kinds[k] != NUMBER and field not in NO_ID:
            raise Fault(f"line {first.line} has {shown(field)} above a column of numbers; {remedy}")
    return IdColumns([], None, first, 0, 1, len(first.fields), first.width, usual)
