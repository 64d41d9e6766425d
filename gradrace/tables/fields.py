"""What a field holds. Each kind is a letter, so that the kinds of a row are a string."""

import re
from collections.abc import Sequence
from functools import lru_cache

NUMBER = "n"
EMPTY = "e"
MISSING = "x"  # NA, nan, #DIV/0!
SIGN = "s"  # ?, -, <LOD: a missing value, or a unit
MARRED = "m"  # $5, 5%, <0.01, 1 234,5, 5 kg: a number that cannot be read
DATE = "d"
REMARK = "r"  # error, true, PM 2.5: a name in a header, but a bad value under one
WORD = "w"

TEXT = DATE + REMARK + WORD

_DIGITS = r"(\d+(_\d{3})*([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?"
_BEFORE = r"usd|eur|gbp|chf|jpy|cny|inr|kr\.?|rs\.?|[a-z]{1,2}\$|about|approx\.?|ca\.|(np\.\w+|tensor|array)\(-?"
_REMARKS = r"true|false|yes|no|not|err(or)?|fail(ed)?|missing|unknown|invalid|(un)?detected|undefined|nil|tbd|blq"
_NAMES = r"\d+(st|nd|rd|th)\b|\[(,\d+|\d+,)]"  # 2nd, and what R calls the columns and rows of a matrix
_PATTERNS = {
    NUMBER: rf"[-+]?(?!\d+,$){_DIGITS}",
    MISSING: r"[-+]?(nan|inf|infinity)|(?-i:NA|na|NaT|ND|BDL)|<na>|n/a|n\.[ad]\.?|null|none|\\n|#[a-z/0]+[!?]|#n/a|#nv",
    SIGN: r"[-?.*/_<>~\N{EN DASH}\N{EM DASH}]+|[<>] ?lo[dq]",
    DATE: r"(\d{1,4}[-/.](\d\d?|[a-z]{3})[-/.]\d{1,4})([ T]\d.*)?|\d{4}(-\d\d|-?Q\d)|\d+:\d\d[\d:.]*( ?[ap]m)?",
    MARRED: rf"(?!{_NAMES})\W*(({_BEFORE}) ?)?\d([\d\W]*+(e[-+]?\d+|d[-+]\d+)?\D*+|[\d.,]*+ ?[a-z/^]++[23])",
    REMARK: rf"{_REMARKS}|\D+ \d+[.,]\d+",
}
_KIND = re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _PATTERNS.items()), re.IGNORECASE)
_LONGEST = 400  # a longer field counts as a word; 1e308 written out in full is shorter


@lru_cache(maxsize=4096)
def kind(field: str) -> str:
    if not (field := field.strip()):
        return EMPTY
    match = _KIND.fullmatch(field) if len(field) <= _LONGEST else None
    return (match and match.lastgroup) or WORD


def count(kinds: str, among: str) -> int:
    return sum(map(kinds.count, among))


def has_letter(text: str) -> bool:
    """Whether the text has a letter, other than the `e` of an exponent."""
    return bool(re.search(r"(?!(?<=[\d.,])[eE][-+]?\d)[^\W\d_]", text))


def is_total(label: str) -> bool:
    """Whether it is a label that a spreadsheet's row of totals might have."""
    return bool(re.fullmatch(r"((grand )?totals?|sum|summe|gesamt|average):?", label, re.IGNORECASE))


def counts_up(column: Sequence[str]) -> bool:
    """Whether it is 0, 1, 2 or 1, 2, 3, as pandas and R number rows."""
    return any(all(field == str(k) for k, field in enumerate(column, first)) for first in (0, 1))


def shown(field: str) -> str:
    return repr(field[:40])
