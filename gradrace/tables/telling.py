"""The line that tells the user how a file was read."""

from collections.abc import Sequence

from gradrace.tables.fields import shown
from gradrace.tables.sheet import Row

_MOST = 6  # a longer list is cut short


def line(name: str, shape: str, notes: Sequence[str]) -> str:
    return "; ".join([f"{name if name.isprintable() else repr(name)}: {shape}", *notes])


def some(n: int, thing: str) -> str:
    return f"{n:,} {thing}{'s' * (n != 1)}"


def few(items: Sequence[str]) -> list[str]:
    return [*items[:_MOST], *[f"{len(items) - _MOST:,} more"] * (len(items) > _MOST)]


def heading(header: Row | None, skipped: Sequence[Row]) -> list[str]:
    notes = ["no header"]
    if header:
        names = few([shown(name) for name in header.fields if name])
        notes = [f"header on line {header.line} ({', '.join(names)})"]
    if len(skipped) > 2:
        return [*notes, f"skipped {len(skipped):,} lines of text, from line {skipped[0].line} to {skipped[-1].line}"]
    return [*notes, *(f"skipped line {row.line} ({shown(' '.join(row.fields).strip())})" for row in skipped)]
