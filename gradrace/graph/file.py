"""A Graph's fields as a file: counts and flat arrays, each part with a checksum. See docs/graph-file.md."""

import os
import stat
import struct
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar

import numpy as np

from gradrace._rust import MAX_VALUES
from gradrace.errors import InputError
from gradrace.files import replacing

#: As in PNG, a high byte and a line end show up a transfer in text mode.
MAGIC = b"\x89GRAPH\r\n"
FORMAT = 1
MAX_AXES = 32

_Built = TypeVar("_Built")
_WORD = struct.Struct("<I")
_HEADER = struct.Struct("<8s8I")


class _Counts(NamedTuple):
    n_inputs: int
    n_data: int
    n_constants: int
    n_ops: int
    n_operands: int
    n_outputs: int
    n_axes: int

    def sections(self) -> list[tuple[str, np.dtype[Any], int]]:
        """The Graph's field, the type and the length of each array, in the file's order."""
        word = np.dtype("<u4")
        return [
            ("constants", np.dtype("<f8"), self.n_constants),
            ("opcodes", np.dtype("u1"), self.n_ops),
            ("offsets", word, self.n_ops + 1),
            ("operands", word, self.n_operands),
            ("outputs", word, self.n_outputs),
            ("output_shape", word, self.n_axes),
        ]


def write(path: str | os.PathLike[str], fields: Mapping[str, Any]) -> None:
    """Whoever reads `path` meanwhile sees the old file or the new one, never a part."""
    sized = ("constants", "opcodes", "operands", "outputs", "output_shape")
    counts = _Counts(fields["n_inputs"], fields["n_data"], *(len(fields[name]) for name in sized))
    parts = [_HEADER.pack(MAGIC, FORMAT, *counts)]
    parts += [np.asarray(fields[name], dtype).tobytes() for name, dtype, _ in counts.sections()]
    try:
        with replacing(Path(os.path.realpath(path))) as file:
            for part in parts:
                file.write(part)
                file.write(_WORD.pack(zlib.crc32(part)))
    except OSError as error:  # it names the real path, and not the one that was given
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def read(path: str | os.PathLike[str], build: Callable[..., _Built]) -> _Built:
    """Return `build(**fields)`. Any fault, even a ValueError from `build`, is an InputError that names the file."""
    name = os.fspath(path)
    try:
        if not stat.S_ISREG(os.stat(name).st_mode):  # opening a pipe would wait for ever
            raise ValueError("not a regular file")
        with open(name, "rb") as file:
            return build(**_read(file, os.fstat(file.fileno()).st_size))
    except OSError as error:
        raise InputError(f"{name}: cannot read it: {error.strerror}") from error
    except MemoryError:
        raise InputError(f"{name}: there is not enough memory to load it") from None
    except ValueError as error:
        raise InputError(f"{name}: {error}") from None


def _read(file: BinaryIO, length: int) -> dict[str, Any]:
    counts = _read_header(file, length)
    _check_limits(counts)
    _check_length(counts, length)
    arrays: dict[str, Any] = {
        name: np.frombuffer(_read_part(file, name, dtype.itemsize * n), dtype) for name, dtype, n in counts.sections()
    }
    return {"n_inputs": counts.n_inputs, "n_data": counts.n_data, **arrays}


def _read_header(file: BinaryIO, length: int) -> _Counts:
    magic, version = file.read(len(MAGIC)), file.read(_WORD.size)
    if not MAGIC.startswith(magic):
        raise ValueError(f"not a graph file: it starts with {magic!r}, and graph.save writes {MAGIC!r}")
    # Another format may have another header, so the number is judged before the checksum.
    if len(version) == _WORD.size and (number := _WORD.unpack(version)[0]) != FORMAT:
        advice = "upgrade gradrace, unless the file is damaged" if number > FORMAT else "the file is damaged"
        raise ValueError(f"byte {len(MAGIC)} gives format {number}, and this release reads format {FORMAT}: {advice}")
    if length < _HEADER.size + _WORD.size:
        raise ValueError(f"truncated: it ends at byte {length}, in the header")
    file.seek(0)
    return _Counts(*_HEADER.unpack(_read_part(file, "header", _HEADER.size))[2:])


def _check_limits(counts: _Counts) -> None:
    for name, count in counts._asdict().items():
        limit = MAX_AXES if name == "n_axes" else MAX_VALUES
        if count > limit:
            raise ValueError(f"the header gives {name} as {count:,}, and the limit is {limit:,}")
    least = counts.n_inputs + counts.n_data + counts.n_constants + counts.n_ops
    if least > MAX_VALUES:
        raise ValueError(f"the header gives at least {least:,} values, and the limit is {MAX_VALUES:,}")


def _check_length(counts: _Counts, length: int) -> None:
    """After this no count can ask for more memory than the file really holds."""
    end, cut = _HEADER.size + _WORD.size, None
    for name, dtype, n in counts.sections():
        end += dtype.itemsize * n + _WORD.size
        if cut is None and end > length:
            cut = name
    if cut:
        raise ValueError(f"truncated: it ends at byte {length:,} of {end:,}, in the {cut}")
    if length > end:
        raise ValueError(f"altered: the graph ends at byte {end:,}, and the file at byte {length:,}")


def _read_part(file: BinaryIO, name: str, size: int) -> bytes:
    start = file.tell()
    part = file.read(size)
    if len(part) != size or file.read(_WORD.size) != _WORD.pack(zlib.crc32(part)):
        raise ValueError(f"altered: wrong checksum for the {name}, bytes {start:,} to {start + size + _WORD.size:,}")
    return part
