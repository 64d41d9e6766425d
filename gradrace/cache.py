"""Where gradrace keeps what it can make again: built libraries and the oracle's answers."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import platformdirs

from gradrace.files import locked, write_atomically

_CHECKSUMS = "checksums.json"


def folder(name: str) -> Path:
    """A folder in the user's cache, or in a temporary one if that cannot be written."""
    path = Path(os.environ.get("GRADRACE_CACHE_DIR") or platformdirs.user_cache_dir("gradrace")) / name
    try:
        path.mkdir(parents=True, exist_ok=True)
        if os.access(path, os.W_OK):
            return path
    except OSError:
        pass
    path = Path(_temporary().name) / name
    path.mkdir(parents=True, exist_ok=True)
    return path


def key(*parts: bytes | str) -> str:
    """A name for a cache entry, which changes with any of its parts."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def checksum(path: Path) -> str | None:
    """A hash of the file's contents, or None if it cannot be read."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:24]
    except OSError:
        return None


@contextmanager
def checked(entry: Path) -> Iterator[None]:
    """Hold a folder of the cache while another library fills or loads it. If it is damaged, it is emptied first.

    The folder's name must come from `key`, so that it can hold nothing of the user's.
    """
    with locked(entry, wait=True):
        try:
            noted = dict(json.loads((entry / _CHECKSUMS).read_text()))
        except (OSError, ValueError, TypeError):
            noted = {}
        if not noted or any(checksum(entry / name) != expected for name, expected in noted.items()):
            noted = {}
            for path in list(entry.iterdir()):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        times = _times(entry)
        yield
        if (now := _times(entry)) != times or now.keys() != noted.keys():
            write_atomically(entry / _CHECKSUMS, json.dumps({name: checksum(entry / name) for name in now}))


def _times(entry: Path) -> dict[str, int]:
    """When each file was last written, but for the empty ones, which are locks."""
    found = {path: path.stat() for path in entry.rglob("*") if path.is_file() and path.name != _CHECKSUMS}
    return {str(path.relative_to(entry)): stat.st_mtime_ns for path, stat in found.items() if stat.st_size}


@cache
def _temporary() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="gradrace-")
