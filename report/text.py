"""Makes users' text safe to show: names, reasons and whatever else a results file holds."""

import hashlib
import re
from collections.abc import Sequence

_LONGEST = 600

_MARKDOWN = re.compile(
    r"""
      [\\`*_\[\]<>|~&\#$]       # inline syntax, tables, headings and GitHub's maths
    | :(?=\S) | (?<=www)\.      # bare addresses and emoji codes
    | ^[-+] | ^=(?==*$)         # lists, rules and underlines
    """,
    re.VERBOSE | re.IGNORECASE,
)


def plain(text: str, longest: int = _LONGEST) -> str:
    """One printable line. Long text loses its middle, as a traceback says most at its ends."""
    line = " ".join(text.split())
    if not line.isprintable():
        line = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)
    if len(line) > longest:
        head = longest // 2
        line = f"{line[:head]}…{line[len(line) - (longest - head - 1) :]}"
    return line or '""'


def markdown(line: str) -> str:
    """Escape a line so that it reads the same in a paragraph, a heading, a list or a table."""
    line = _MARKDOWN.sub(r"\\\g<0>", line)
    line = re.sub(r"^(\d+)([.)])(?= |$)", r"\1\\\2", line)
    # GitHub finds email addresses after it has undone escapes, so only a break in the text stops a link.
    return re.sub(r"(?<=\S)@(?=\S)", "<!-- -->@", line)


def slug(title: str, identity: object) -> str:
    """A file name or anchor. The hash keeps apart titles that differ only in case or punctuation."""
    words = "-".join(re.findall(r"[a-z0-9]+", title.lower()))[:60].strip("-")
    return f"{words}-{hashlib.sha256(ascii(identity).encode()).hexdigest()[:8]}"


def series(items: Sequence[str]) -> str:
    """A list in prose: "a, b and c"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def capitalised(line: str) -> str:
    return line[:1].upper() + line[1:]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
