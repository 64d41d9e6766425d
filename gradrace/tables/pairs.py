"""Reading ratings. Each row says that a user had an item; the rating itself is not used."""

import os
import re
import unicodedata
from array import array
from collections import defaultdict
from dataclasses import dataclass
from itertools import count

import numpy as np
from numpy.typing import NDArray

from gradrace.tables import id_columns, telling
from gradrace.tables.fields import NUMBER, is_total, shown
from gradrace.tables.id_columns import NO_ID, IdColumns
from gradrace.tables.sheet import Block, Fault, Row, Sheet, blamed, content_of, text_of

MAX_RATINGS = 2_000_000


@dataclass(frozen=True)
class Pairs:
    users: NDArray[np.int64]  # the user of each rating, numbered from 0 in the order of the ids
    items: NDArray[np.int64]
    about: str  # a line for the user, on how the file was read


def read_pairs(path: str) -> Pairs:
    with blamed(path, f"ratings file {path!r}"):
        sheet = Sheet(text_of(content_of(path)), id_columns.named)
        chosen = id_columns.choose(sheet)
        reader = _Reader(chosen)
        for block in sheet.blocks():
            reader.take(block)
        reader.refuse_totals()
        if not chosen.header:
            _refuse_unknown_header(sheet, chosen.first, reader.users, reader.items)
    users, items = reader.users.numbered(), reader.items.numbered()
    by, of = telling.some(int(users.max()) + 1, "user"), telling.some(int(items.max()) + 1, "item")
    ratings = telling.some(len(users), "rating")
    shape = f"{ratings} by {by} (column {chosen.user + 1}) of {of} (column {chosen.item + 1})"
    notes = telling.heading(chosen.header, chosen.titles)
    if reader.hashed:
        notes.append(f"{telling.some(reader.hashed, 'line')} with # first read as data")
    return Pairs(users, items, telling.line(os.path.basename(path), shape, notes))


class _Ids:
    """A column of ids, each kept once."""

    def __init__(self) -> None:
        self.codes: defaultdict[str, int] = defaultdict(count().__next__)
        self.column = array("i")

    def extend(self, ids: list[str]) -> None:
        self.column.extend(map(self.codes.__getitem__, ids))

    def numbered(self) -> NDArray[np.int64]:
        """Each id's rank among the distinct ones, which puts whole numbers in their usual order."""
        plain = list(map(_plain, self.codes))
        ranks = {name: k for k, name in enumerate(sorted(sorted(set(plain)), key=len))}
        return np.array([ranks[name] for name in plain], np.int64)[self.column]

    def first_is_like_others(self) -> bool:
        """Whether the first id is no header: it recurs, or differs from another only in digits, or is a hash."""
        first, *others = self.codes
        if self.column.count(0) > 1:
            return True
        form = re.compile(r"\d+".join(map(re.escape, re.split(r"\d+", first))))
        return any(map(form.fullmatch, others)) or len(re.findall(r"\d", first)) > 2


def _plain(name: str) -> str:
    """The normal form of an id. Folding more would merge distinct ids in a file that is read in the wrong encoding."""
    folded = unicodedata.normalize("NFKC", name).strip()
    return folded if name.strip().isascii() or name.strip().isdecimal() else unicodedata.normalize("NFC", name)


class _Reader:
    """Takes a block whole if it is regular, and else goes through its rows, to skip them or to name the fault."""

    def __init__(self, chosen: IdColumns) -> None:
        self.chosen, self.users, self.items = chosen, _Ids(), _Ids()
        self.last: Block | None = None  # the last block that had ratings
        self.hashed = 0  # ratings that start with #

    def take(self, block: Block) -> None:
        chosen = self.chosen
        if not (ids := self._regular(block)):
            rows = [row for row in block.rows() if self._is_rating(row)]
            ids = [row.fields[chosen.user] for row in rows], [row.fields[chosen.item] for row in rows]
        self.last = block if ids[0] else self.last
        self.users.extend(ids[0])
        self.items.extend(ids[1])
        if len(self.users.column) > MAX_RATINGS:
            raise Fault(f"it is over the limit of {MAX_RATINGS:,} ratings; give a sample of them")

    def refuse_totals(self) -> None:
        assert self.last
        row = [row for row in self.last.rows() if row.fields][-1]
        ids = {self.chosen.user: self.users, self.chosen.item: self.items}.get(0)
        if ids and is_total(row.at(0)) and ids.column.count(ids.column[-1]) == 1:
            raise Fault(f"line {row.line} has {shown(row.at(0))}; remove the row if it sums others, or rename it")

    def _regular(self, block: Block) -> tuple[list[str], list[str]] | None:
        chosen, rows = self.chosen, list(filter(None, block.raw))
        if block.line <= chosen.first.line or block.has_line_breaks or set(map(len, rows)) != {chosen.first.width}:
            return None
        if chosen.first.width < chosen.least or "#" in "".join([row[0] for row in rows]):
            return None
        if any(row[k] for k in range(chosen.width, chosen.first.width) for row in rows):
            return None
        users, items = ([row[k].strip(" \t") for row in rows] for k in (chosen.user, chosen.item))
        if chosen.header and chosen.header.at(chosen.user) in users:
            return None
        return (users, items) if NO_ID.isdisjoint(users) and NO_ID.isdisjoint(items) else None

    def _is_rating(self, row: Row) -> bool:
        chosen = self.chosen
        if not row.fields or (chosen.header and row.fields == chosen.header.fields):
            return False
        if row.is_comment and (row.line < chosen.first.line or not chosen.is_rating_after_all(row)):
            row.skip()
            return False
        if row.line < chosen.first.line:
            return False
        self.hashed += row.is_comment
        if row.width < chosen.least or len(row.fields) > chosen.width:
            raise Fault(
                f"line {row.line} has {telling.some(len(row.fields), 'field')}, but line "
                f"{(chosen.header or chosen.first).line} has {chosen.width}; mend it, or remove it"
            )
        for what, k in (("user", chosen.user), ("item", chosen.item)):
            if row.at(k) in NO_ID:
                raise Fault(f"line {row.line} has no {what} id, but {shown(row.at(k))}; fill it in, or remove the row")
        return True


def _refuse_unknown_header(sheet: Sheet, first: Row, users: _Ids, items: _Ids) -> None:
    """A first row may be names if it shares nothing with the rest. pandas' names are 0, 1, 2."""
    if len(users.column) == 1:
        return
    if first.fields == [str(k) for k in range(len(first.fields))]:
        known = users.column.count(0) > 1
    else:
        known = NUMBER in first.kinds or users.first_is_like_others() or items.first_is_like_others()
    if not known:
        raise Fault(
            f"line {first.line}, {shown(sheet.written(first))}, may be a header or a rating; "
            "in its place or above it, put a name for each column, with user and item among them"
        )
