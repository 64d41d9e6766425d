"""The shapes in which the parts of the report say what to show. They hold plain text, and no markup."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from gradrace.report.analysis.standings import grouped
from gradrace.report.text import series
from gradrace.runs.results import Cell

Tone = Literal["", "good", "bad", "quiet"]


class Finding(NamedTuple):
    """A sentence of the summary."""

    lead: str
    text: str
    warning: bool = False
    leading: bool = False  # part of the answer, which a page shows beside its grid
    code: Sequence[str] = ()  # lines of Python that follow the sentence


class Field(NamedTuple):
    """One cell of a table. The tone only stresses what the text says."""

    text: str
    note: str = ""
    tone: Tone = ""
    entrant: str = ""  # the anchor of the engine that it names


class Table(NamedTuple):
    title: str
    heads: Sequence[str]
    rows: Sequence[Sequence[Field]]
    #: What follows the first column: figures, a name and then figures, or sentences that wrap.
    layout: Literal["figures", "ranking", "prose"] = "figures"
    remarks: Sequence[str] = ()
    summed: bool = False  # the last row sums up the others, and stays last when they are sorted
    cells: Sequence[Cell] = ()  # what each row shows, if it is one cell


class Section(NamedTuple):
    title: str
    introduction: Sequence[str]
    tables: Sequence[Table]
    findings: Sequence[Finding] = ()


def merged(rows: Iterable[Sequence[str]], column: int) -> list[tuple[str, ...]]:
    """Rows that differ only in this column become one, which lists what they had there."""
    return [
        (*before, series(list(dict.fromkeys(row[column] for row in same))), *after)
        for (before, after), same in grouped(rows, lambda row: (tuple(row[:column]), tuple(row[column + 1 :]))).items()
    ]
