"""Text as people type it, and as their editors and spreadsheets save it."""

import os
from itertools import islice

_PIECE = 1 << 20

# Tried in turn, after the one that a BOM names. Latin-1 takes any bytes, so UnicodeDammit never goes on to ask chardet
# or charset_normalizer, whose guesses would depend on what is installed.
_ENCODINGS = ["utf-8", "windows-1252", "latin-1"]


def as_name(text: str) -> str:
    """The name that ` Rust_Tuned` stands for is `rust-tuned`."""
    return text.strip().lower().replace("_", "-")


def read_at_most(path: str | os.PathLike[str], limit: int) -> bytes | None:
    """A file's or a pipe's bytes, or None if there are more than `limit`."""
    with open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size > limit:
            return None
        # One read of `limit` bytes would allocate them all, however small the file.
        content = b"".join(islice(iter(lambda: file.read(_PIECE), b""), limit // _PIECE + 1))
    return content if len(content) <= limit else None


def decode(content: bytes) -> str:
    """The text, with lines that end in LF, and without the marks that editors leave in files that are then joined."""
    import logging  # both are slow to import, and the library alone never needs them

    from bs4 import UnicodeDammit

    logging.getLogger("bs4.dammit").setLevel(logging.ERROR)  # it warns of lost characters in an empty file
    text = UnicodeDammit(content, user_encodings=_ENCODINGS).unicode_markup or ""
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\ufeff", "").rstrip("\x1a")
