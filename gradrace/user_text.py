"""Text as people type it, and as their editors and spreadsheets save it."""

import codecs
import os
import re


def as_name(text: str) -> str:
    """The name that ` Rust_Tuned` stands for is `rust-tuned`."""
    return text.strip().lower().replace("_", "-")


def read_at_most(path: str | os.PathLike[str], limit: int) -> bytes | None:
    """A file's or a pipe's bytes, or None if there are more than `limit`."""
    with open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size > limit:
            return None
        content = file.read(limit + 1)
    return content if len(content) <= limit else None


def decode(content: bytes, *, guess: bool = True) -> str:
    """UTF-16 if a BOM says so, else UTF-8, else Windows-1252. Lines end in LF, and no BOM or final Ctrl-Z is left.

    Without `guess`, bytes that are not UTF-8 become escapes, so that names in any code page stay apart.
    """
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = content.decode("utf-16", "replace")
    else:
        try:
            text = content.decode("utf-8", "strict" if guess else "surrogateescape")
        except UnicodeDecodeError:
            text = content.removeprefix(codecs.BOM_UTF8).decode("cp1252", "replace")
    return re.sub(r"\r\n?", "\n", text.replace("\ufeff", "")).rstrip("\x1a")
