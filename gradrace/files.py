"""Writing files so that none of a user's is lost, and neither a crash nor another process leaves a part of one."""

import errno
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from gradrace.errors import InputError

_LARGEST = 1 << 30  # in bytes; gradrace writes no larger file


@contextmanager
def replacing(target: Path) -> Iterator[BinaryIO]:
    """A draft that replaces `target`, and takes its permissions, once it is whole and on disk.

    An OSError names `target`.
    """
    if target.exists() and not target.is_file():
        raise OSError(errno.EISDIR if target.is_dir() else errno.EINVAL, "Not a regular file", str(target))
    draft = target.with_name(f".draft-{os.urandom(8).hex()}")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            if target.exists():
                os.fchmod(file.fileno(), stat.S_IMODE(target.stat().st_mode))
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:  # it names the draft, or nothing
        raise OSError(error.errno, error.strerror or str(error), str(target)) from None
    finally:
        with suppress(OSError):
            draft.unlink()


def write_atomically(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="replace"))


def refuse_foreign(paths: Iterable[Path], is_ours: Callable[[Path], bool], remedy: str) -> None:
    """Raise an InputError if anything that gradrace did not write is at one of the paths."""
    for path in paths:
        if os.path.lexists(path) and not is_ours(path):
            raise InputError(
                f"{path} would be replaced, but gradrace did not write it, or it has been edited: move it, or {remedy}"
            )


def contents(path: Path) -> bytes:
    """The file's bytes, to tell who wrote it. They are empty for what cannot be one of ours, such as a pipe."""
    with suppress(OSError):
        if path.is_file() and path.stat().st_size <= _LARGEST:
            return path.read_bytes()
    return b""


@contextmanager
def locked(folder: Path, *, wait: bool) -> Iterator[None]:
    """If another process holds the folder, this waits its turn or raises an InputError. It leaves no lock file."""
    import filelock  # slow to import, and the library alone seldom needs it

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # some network file systems have no locks
            if not filelock.lock_descriptor(descriptor, blocking=wait):
                raise InputError(f"another run is writing to {folder}")
        yield
    finally:
        with suppress(OSError):
            filelock.unlock_descriptor(descriptor)  # or a child that was forked meanwhile would keep it
        os.close(descriptor)
