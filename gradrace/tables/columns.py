"""Which columns of a table hold its numbers, and why the others are skipped."""

import re
from dataclasses import dataclass, field

from gradrace.tables import index
from gradrace.tables.delimiters import COMMA, SEMICOLON, SPACES, TAB
from gradrace.tables.fields import EMPTY, MARRED, NUMBER, TEXT, count, shown
from gradrace.tables.heading import Heading
from gradrace.tables.sheet import Fault, Row, Sheet

INDEX, LABELS, BLANK = "an index", "text", "empty"

_MOST_GROUPS = 8  # the most groups of digits that one number with thousands separators is taken to have
_SAVED_INDEX = re.compile(r"Unnamed: 0(\.\d+)?|\.\.\.1")  # pandas' and readr's names for an index that was read back
_ONE_NUMBER = re.compile(r"[-+]?(\d+,\d+(e[-+]?\d+)?|\d{1,3}([ .,]\d{3})+([.,]\d+)?)", re.IGNORECASE)


@dataclass
class Columns:
    first: Row  # the first row of data
    width: int
    header: Row | None = None
    names: list[str] = field(default_factory=list)  # a name for every column, or else empty
    skipped: dict[int, str] = field(default_factory=dict)  # the reason for each column that is not read

    def called(self, k: int) -> str:
        return f"column {k + 1}" + (f" ({shown(self.names[k])})" if self.names and self.names[k] else "")


def choose(sheet: Sheet, heading: Heading, wanted: int | None) -> Columns:
    """`wanted` is how many numbers a row should have, if the caller knows."""
    data = [row for row in heading.data if row.fields]
    alike = [row for row in data if row.width == data[0].width]
    columns = Columns(data[0], max(len(row.fields) for row in alike))
    _refuse_one_column_cut_in_two(sheet, heading.header, data, wanted)
    if heading.header:
        _name(columns, sheet, heading, alike, wanted)
    if not any(row.kinds == NUMBER * columns.width for row in alike):
        _skip_what_has_no_number(columns, sheet, alike, wanted)
    if len(columns.skipped) == columns.width:
        raise Fault("it has no column of numbers but its index")
    if sheet.delimiter == SEMICOLON:
        _refuse_thousands_points(columns, alike)
    return columns


def _name(columns: Columns, sheet: Sheet, heading: Heading, data: list[Row], wanted: int | None) -> None:
    header = heading.header
    assert header
    names, unnamed = header.fields, 0
    if sheet.delimiter == SPACES:
        names = re.findall(r"Unnamed: \S+|\S+", " ".join(names)) if "Unnamed:" in names else names
        unnamed = max(index.left_of_names(sheet, row, data[0]) for row in heading.above[-2:])
    if not unnamed and len(names) == columns.width - 1 and names[0]:
        unnamed = int(index.is_there(sheet, header, data, wanted))
    names = [""] * unnamed + names
    if columns.width < len(names) <= data[0].width:
        columns.width = len(names)
    if len(names) == columns.width:
        columns.header, columns.names = header, names
        unnamed = unnamed or _unnamed(names, data)
        columns.skipped = {k: INDEX for k, name in enumerate(names) if _SAVED_INDEX.fullmatch(name)}
    elif unnamed:  # its names hold spaces
        columns.header = header
    elif not index.may_be_title(sheet, header):
        raise Fault(
            f"line {data[0].line} has {columns.width} values, but the header has {len(names)} names; "
            f"name each column once, or start line {header.line} with # if it is a title"
        )
    columns.skipped |= {k: INDEX for k in range(unnamed) if any(row.at(k) for row in data)}


def _unnamed(names: list[str], data: list[Row]) -> int:
    """How many columns before the first name are an index. Several with decimals are data that lacks its names."""
    unnamed = next(k for k, name in enumerate(names) if name)
    filled = [k for k in range(unnamed) if any(row.at(k) for row in data)]
    decimals = any(re.fullmatch(r"-?\d*[.,]\d+", row.at(k)) for row in data for k in filled)
    return 0 if len(filled) > 1 and decimals else unnamed


def _skip_what_has_no_number(columns: Columns, sheet: Sheet, data: list[Row], wanted: int | None) -> None:
    """Text is left out only if the rest is just what is wanted. A column that stays is refused at its first value."""
    width, text, margin = columns.width, {}, True
    grid = "".join(row.kinds.ljust(width, EMPTY) for row in data)
    for k in range(width):
        kinds = grid[k::width].replace(EMPTY, "")
        margin = margin and not kinds
        if NUMBER in kinds or k in columns.skipped:
            continue
        if count(kinds, TEXT) > kinds.count(MARRED):
            text[k] = LABELS
        elif not kinds and columns.names:
            if not columns.names[k] or columns.names[k].startswith("Unnamed: "):
                columns.skipped[k] = BLANK
        elif not kinds and (margin or sheet.delimiter == TAB):
            columns.skipped[k] = BLANK
        elif MARRED in kinds:
            row = next(row for row in data if row.kinds[k : k + 1] == MARRED)
            raise Fault(
                f"{columns.called(k)} holds numbers that cannot be read, such as {shown(row.at(k))} on line "
                f"{row.line}; write each number alone, with no unit or thousands separator, or remove the column"
            )
    if width - len(columns.skipped) - len(text) == wanted:
        columns.skipped |= text
    elif text:
        row = next(row for row in data if row.at(min(text)))
        rest = f", and without text there are {width - len(columns.skipped) - len(text)} columns, not {wanted}"
        raise Fault(
            f"line {row.line}, {columns.called(min(text))} is {shown(row.at(min(text)))}, not a number"
            + (rest if wanted else "; remove the column")
        )


def _refuse_one_column_cut_in_two(sheet: Sheet, header: Row | None, data: list[Row], wanted: int | None) -> None:
    """`1,5` is two numbers, or is one in a column that a spreadsheet has saved with decimal commas."""
    if sheet.stated or data[0].width > _MOST_GROUPS:
        return
    names = len(header.fields) if header and not index.stands_apart(header, data) else 0
    if sheet.delimiter in (COMMA, SPACES):
        cut = [row for row in data if row.width > 1]
        if not cut or not all(_ONE_NUMBER.fullmatch(sheet.delimiter.mark.join(row.fields)) for row in cut):
            return
        row, written = cut[0], sheet.written(cut[0]).strip()
        # A name for one column is a sign of it, and so are -0,5 and 1,05 and 1 234,5.
        odd = not header and not wanted and any(re.match(r"-0 |\S+ (0\d|\d+,)", " ".join(row.fields)) for row in cut)
        titled = header and " " in header.fields[0] and row.width == wanted != len(data)
        doubtful = _ONE_NUMBER.fullmatch(written) and (odd or (names == 1 and not titled))
    else:  # the delimiter may do nothing but end the line
        row, written = data[0], sheet.written(data[0]).strip()
        lone = all(sum(map(bool, row.fields)) == 1 and "," in row.fields[-1] for row in data)
        doubtful = lone and '"' not in written and not (header and header.width > 1 and "," not in header.fields[-1])
    if doubtful:
        raise Fault(
            f"line {row.line}, {shown(written)}, may be one number or several; write one as in 1234.5, "
            "and several with only commas between them, under a line that names each"
        )


def _refuse_thousands_points(columns: Columns, data: list[Row]) -> None:
    """Where semicolons are usual, 1.234 under 987 is as likely to be a thousand as to be one."""
    read = [k for k in range(min(columns.width, 100)) if k not in columns.skipped]
    pointed = [(row, k) for row in data for k in read if "." in row.at(k)]
    if all(re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", row.at(k)) for row, k in pointed):
        mixed = {k for row in data for k in read if re.fullmatch(r"-?\d{1,3}", row.at(k))}
        for row, k in pointed:
            if k in mixed:
                raise Fault(
                    f"line {row.line}: the point in {shown(row.at(k))} may separate thousands; "
                    "remove it if it does, or else add a 0 at the end"
                )
