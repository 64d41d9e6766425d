"""Reading a table of finite numbers."""

import math
import os
import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, compress, cycle

import numpy as np
from numpy.typing import NDArray

from gradrace.tables import columns, heading, npy, telling
from gradrace.tables.delimiters import SEMICOLON
from gradrace.tables.fields import NUMBER, is_total, kind, shown
from gradrace.tables.npz import is_npz
from gradrace.tables.sheet import Block, Fault, Row, Sheet, blamed, content_of, text_of

_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
#: Unusual spaces, as in text copied from a web page. One between thousands is not matched, so that it is refused.
_ODD_SPACE = re.compile(r"[^\S \t\n](?!(?<=\d.)\d{3}(?!\d))")


@dataclass(frozen=True)
class Numbers:
    values: NDArray[np.float64]  # two dimensions
    about: str  # a line for the user, on how the file was read


def read_numbers(path: str, width: int | None = None) -> Numbers:
    """`width` is how many values a row needs, if that is known. A single column of as many becomes a row."""
    name = os.path.basename(path)
    with blamed(path, name):
        if is_npz(path):
            raise Fault("only a function's --data takes a .npz file; save one array with numpy.save")
        content = content_of(path)
        if content.startswith(np.lib.format.MAGIC_PREFIX) or path.lower().endswith(".npy"):
            values, notes = npy.read(content, width), []
        else:
            sheet = Sheet(_ODD_SPACE.sub(" ", text_of(content).replace("\N{MINUS SIGN}", "-")))
            del content
            top = heading.find(sheet)
            reader = _Reader(sheet, columns.choose(sheet, top, width), top.data[0].line)
            notes = _notes(top, reader.columns)
            del top
            values = reader.read()
    if values.shape == (width, 1) and width != 1:
        values, notes = values.T, [*notes, "its one column is read as a row"]
    shape = f"{telling.some(len(values), 'row')} of {telling.some(values.shape[1], 'number')}"
    return Numbers(np.ascontiguousarray(values), telling.line(name, shape, notes))


def _notes(top: heading.Heading, chosen: columns.Columns) -> list[str]:
    skipped = [f"{chosen.called(k)}, {why}" for k, why in sorted(chosen.skipped.items()) if why != columns.BLANK]
    others = [row for row in top.above if row is not chosen.header]
    return [*telling.heading(chosen.header, others), *(f"skipped {one}" for one in telling.few(skipped))]


class _Reader:
    """Takes a block whole if it is regular, and else goes through its rows, to skip them or to name the fault."""

    def __init__(self, sheet: Sheet, chosen: columns.Columns, start: int) -> None:
        self.sheet, self.columns, self.start = sheet, chosen, start
        self.is_read = bytes(k not in chosen.skipped for k in range(chosen.width))
        self.without_numbers = [k for k, why in chosen.skipped.items() if why != columns.INDEX]
        self.first_is_text = 0 in chosen.skipped and chosen.first.kinds[0] != NUMBER
        self.bare: int | None = None  # a line of bare delimiters, which only others may follow
        self.comma: tuple[int, str] | None = None  # the line and the text of the first number with a comma
        self.has_points, self.commas_are_decimal = False, sheet.delimiter == SEMICOLON

    def read(self) -> NDArray[np.float64]:
        values, last = array("d"), None
        for block in self.sheet.blocks():
            if block.end > self.start or block.has_line_breaks:
                fields = self._regular(block)
                if fields is None or (numbers := self._numbers(fields, block)) is None:
                    fields = [field for row in self._data(block) for field in self._checked(row)]
                    numbers = self._numbers(fields, block)
                    assert numbers is not None
                values += numbers
                last = block if numbers else last
        assert last
        self._refuse_totals([row for row in last.rows() if row.fields and not row.is_comment][-1])
        if self.comma and (self.has_points or not self.commas_are_decimal):
            raise Fault(
                f"line {self.comma[0]}: the comma in {shown(self.comma[1])} is ambiguous; "
                "write every number with a decimal point, and no thousands separator"
            )
        return np.frombuffer(values).reshape(-1, self.is_read.count(1))

    def _regular(self, block: Block) -> list[str] | None:
        """The fields to read, if nothing in the block but their values can be wrong."""
        rows, width = list(filter(None, block.raw)), self.columns.first.width
        if block.line < self.start or block.has_line_breaks or self.bare or set(map(len, rows)) != {width}:
            return None
        fields = list(chain.from_iterable(rows))
        if width == self.is_read.count(1):
            return fields
        if (
            any("".join(fields[k::width]) for k in range(self.columns.width, width))
            or any(NUMBER in map(kind, fields[k::width]) for k in self.without_numbers)
            or "#" in "".join(fields[::width])
        ):
            return None
        return list(compress(fields, cycle(self.is_read.ljust(width, b"\0"))))

    def _numbers(self, fields: list[str], block: Block) -> "array[float] | None":
        text = "\0".join(fields)
        if ("_" in text or ",\0" in text + "\0") and set(map(kind, fields)) != {NUMBER}:  # `float` takes 1_2 and 1.
            return None
        try:
            numbers = array("d", map(float, text.replace(",", ".").split("\0") if "," in text else fields))
        except ValueError:
            return None
        if not np.isfinite(numbers).all():
            return None
        self.has_points |= "." in text
        if "," in text:
            commas = (field.strip() for field in fields if "," in field)
            self.commas_are_decimal = self.commas_are_decimal or not all(map(_THOUSANDS.fullmatch, commas))
            self.comma = self.comma or next(
                (row.line, field)
                for row in block.rows()
                if row.line >= self.start and not row.is_comment
                for field in compress(row.fields, self.is_read)
                if "," in field
            )
        return numbers

    def _data(self, block: Block) -> Iterator[Row]:
        for row in block.rows():
            if row.is_comment:
                self._refuse_label_like_a_comment(row)
                row.skip()
            elif row.line < self.start:
                continue
            elif not row.fields:
                self.bare = self.bare or row.line
            elif self.bare:
                raise Fault(f"line {self.bare} is a row of missing values; fill it in, or remove it")
            else:
                yield row

    def _refuse_label_like_a_comment(self, row: Row) -> None:
        if not self.first_is_text or row.width != self.columns.first.width or not re.match(r"#\S", row.fields[0]):
            return
        if "".join(compress(row.kinds, self.is_read)) == NUMBER * self.is_read.count(1):
            raise Fault(
                f"line {row.line} starts with {shown(row.fields[0])}, which may be a label or a comment; "
                "remove the #, or put a space after it to skip the line"
            )

    def _refuse_totals(self, last: Row) -> None:
        for k in self.columns.skipped:
            if is_total(last.at(k)):
                raise Fault(f"line {last.line} has {shown(last.at(k))}; remove the row if it sums others, or rename it")

    def _checked(self, row: Row) -> list[str]:
        chosen = self.columns
        if row.width < chosen.width or len(row.fields) > chosen.width:
            written, values = shown(self.sheet.written(row).strip()), telling.some(len(row.fields), "value")
            raise Fault(
                f"line {row.line}, {written}, has {values}, "
                f"but line {chosen.first.line} has {chosen.width}; mend it, or start a line that is no data with #"
            )
        for k in self.without_numbers:
            if kind(row.at(k)) == NUMBER:
                raise Fault(
                    f"line {row.line} has the number {shown(row.at(k))} in {chosen.called(k)}, which is "
                    f"{chosen.skipped[k]} on line {chosen.first.line}; fill the column with numbers, or remove it"
                )
        fields = row.fields + [""] * (chosen.width - len(row.fields))
        for k in compress(range(chosen.width), self.is_read):
            if kind(fields[k]) != NUMBER or math.isinf(float(fields[k].replace(",", "."))):
                problem = f"is {shown(fields[k])}, not a finite number" if fields[k] else "is empty"
                remedy = "start the line with # if it is no data" if row.line == self.start else "remove the row"
                raise Fault(f"line {row.line}, {chosen.called(k)} {problem}; write a plain number, or {remedy}")
        return list(compress(fields, self.is_read))
