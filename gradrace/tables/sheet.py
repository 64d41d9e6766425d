"""A text file as rows of fields. They are read a block at a time, so that a large file never has an object for each."""

import csv
import io
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice

from gradrace.errors import InputError
from gradrace.tables import delimiters
from gradrace.tables.fields import MISSING, kind
from gradrace.user_text import decode, read_at_most

MAX_BYTES = 100_000_000
MAX_WIDTH = 1_000_000

_BLOCK = 1 << 12  # characters
_HEAD_FIELDS = 200_000  # `head` takes fewer rows if they have more fields than this in all
_STATED = re.compile(r'"?sep=([,;|\t])"?[,;\t ]*$', re.IGNORECASE | re.MULTILINE)  # Excel's first line


class Fault(Exception):
    """What is wrong with a file, without its name."""


@contextmanager
def blamed(path: str, name: str) -> Iterator[None]:
    """Turns what goes wrong in reading a file into an InputError."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except Fault as fault:
        raise InputError(f"{name}: {fault}") from None


def content_of(path: str) -> bytes:
    if (content := read_at_most(os.path.expanduser(path), MAX_BYTES)) is None:
        raise Fault(f"it is over the limit of {MAX_BYTES // 10**6} MB; give a sample of its rows")
    return content


def text_of(content: bytes) -> str:
    if "\0" in (text := decode(content)):
        raise Fault("it is not text, or is UTF-16 without a BOM; unpack it, or save it as CSV in UTF-8")
    return text


@dataclass
class Row:
    line: int
    fields: list[str]  # without the empty ones at the end, so a row of bare delimiters has none
    width: int  # the number of fields, counting those empty ones
    runs_on: bool = False  # whether a quoted field carries it over several lines

    @cached_property
    def kinds(self) -> str:
        return "".join(map(kind, self.fields))

    @property
    def is_comment(self) -> bool:
        return bool(self.fields) and self.fields[0].startswith("#") and kind(self.fields[0]) != MISSING

    def skip(self) -> None:
        """Check that this comment can be skipped: a quote in it must not have swallowed other lines."""
        if self.runs_on:
            raise _open_quote(self.line)

    def at(self, column: int) -> str:
        return self.fields[column] if column < len(self.fields) else ""


@dataclass(frozen=True)
class Block:
    line: int  # the number of its first line
    end: int  # the number of the line after its last
    raw: list[list[str]]  # as the csv module gives them: a blank line is a row without fields
    delimiter: str

    @property
    def has_line_breaks(self) -> bool:
        """Whether a quoted field has a line break in it."""
        return self.end - self.line != len(self.raw)

    def rows(self) -> Iterator[Row]:
        line, broken = self.line, self.has_line_breaks
        for raw in self.raw:
            breaks = _breaks(raw) if broken else 0
            if raw:
                row = Row(line, [field.strip(" \t\n") for field in raw], len(raw), breaks > 0)
                while row.fields and not row.fields[-1]:
                    row.fields.pop()
                if breaks and "".join(raw).count(self.delimiter) >= 2 * len(raw):
                    raise _open_quote(line)
                yield row
            line += 1 + breaks


class Sheet:
    def __init__(self, text: str, is_header: Callable[[list[str]], object] = lambda fields: False) -> None:
        """`is_header` knows a header by its names, if it can. That settles the delimiter."""
        if not text or text.isspace():
            raise Fault("it is empty")
        stated = _STATED.match(text)
        self.text, self.stated = text, bool(stated)
        self._start = stated.end() if stated else 0
        self.delimiter = delimiters.Delimiter(stated[1]) if stated else delimiters.find(text, is_header)

    def _pieces(self) -> Iterator[str]:
        """The text in pieces of about `_BLOCK` characters, each made of whole lines."""
        start = self._start
        while start < len(self.text):
            end = self.text.find("\n", start + _BLOCK) + 1 or len(self.text)
            yield self.text[start:end].removesuffix("\n") + "\n"
            start = end

    def written(self, row: Row) -> str:
        """The row's first line as it is in the file, with the spaces and quotes that the csv module takes away."""
        lines = chain.from_iterable(piece.split("\n")[:-1] for piece in self._pieces())
        return next(islice(lines, row.line - 1, None))

    def blocks(self) -> Iterator[Block]:
        fed = 0

        def lines() -> Iterator[Iterable[str]]:
            nonlocal fed
            for piece in self._pieces():
                fed += piece.count("\n")
                if len(piece) > 2 * MAX_WIDTH and self._is_too_wide(piece):
                    raise Fault(f"line {fed} is over the limit of {MAX_WIDTH:,} values in a row")
                piece = self.delimiter.tidy(piece)
                # A StringIO takes 4 bytes for each character, which is too much for a very long line.
                yield re.findall(".*\n", piece) if len(piece) > 2 * _BLOCK else io.StringIO(piece)
            fed += 1
            yield ["\n"]  # an open quote swallows this, and so shows itself

        reader = csv.reader(chain.from_iterable(lines()), delimiter=self.delimiter.char, skipinitialspace=True)
        line = 1
        while True:
            raw: list[list[str]] = []
            try:
                raw.extend(islice(reader, 1))
                raw.extend(islice(reader, fed - reader.line_num))
            except csv.Error:
                raise _open_quote(line + len(raw) + sum(map(_breaks, raw)), ", or has a huge field") from None
            if not raw:
                return
            if raw[-1] and raw[-1][-1].endswith("\n\n") and reader.line_num > self.text.count("\n"):
                raise _open_quote(line + len(raw) - 1 + sum(map(_breaks, raw[:-1])))
            yield Block(line, reader.line_num + 1, raw, self.delimiter.char)
            line = reader.line_num + 1

    def _is_too_wide(self, piece: str) -> bool:
        """Whether the piece's last line has too many fields. It leaves room for an index and labels."""
        most, line = MAX_WIDTH + 100, piece[piece.rfind("\n", 0, -1) + 1 :]
        return len(line.split(None if self.delimiter.runs else self.delimiter.mark, most)) > most

    def rows(self) -> Iterator[Row]:
        return chain.from_iterable(block.rows() for block in self.blocks())


def head(rows: Iterable[Row]) -> list[Row]:
    """The first rows, which settle how the whole file is read."""
    found, size = [], 0
    for row in islice(rows, delimiters.HEAD):
        found.append(row)
        size += row.width
        if size > _HEAD_FIELDS and len(found) >= 3:
            break
    return found


def _breaks(raw: list[str]) -> int:
    return "".join(raw).count("\n")


def _open_quote(line: int, more: str = "") -> Fault:
    return Fault(f"line {line} opens a quote that runs on over other rows{more}; close the quote, or remove it")
