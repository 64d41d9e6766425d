"""Reading named arrays from a .npz file. Only those that are asked for are unpacked, and none is ever unpickled."""

import io
import os
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradrace.tables.fields import shown
from gradrace.tables.sheet import MAX_BYTES, MAX_WIDTH, Fault, blamed, content_of


def is_npz(path: str) -> bool:
    return path.lower().endswith(".npz")


class Archive:
    """Whatever is wrong with the file is an InputError."""

    def __init__(self, path: str) -> None:
        self.path, self.name = path, os.path.basename(path)
        with blamed(path, self.name):
            content = content_of(path)
            try:
                self._zip = zipfile.ZipFile(io.BytesIO(content))
            except (zipfile.BadZipFile, NotImplementedError, ValueError):
                raise Fault("it is truncated, or is not a .npz file; write it with numpy.savez") from None
        members = [member for member in self._zip.infolist() if member.filename.endswith(".npy")]
        self._members = {member.filename.removesuffix(".npy"): member for member in members}
        self.names = list(self._members)

    def read(self, names: Sequence[str]) -> dict[str, NDArray[Any]]:
        """Arrays of real numbers, each in its own shape and dtype."""
        with blamed(self.path, self.name):
            # zipfile unpacks no more of a member than the size that it states.
            if sum(self._members[name].file_size for name in names) > MAX_BYTES:
                raise Fault(f"its arrays unpack to over the limit of {MAX_BYTES // 10**6} MB; give a sample of them")
            arrays = {name: self._array(name) for name in names}
            if (n := sum(array.size for array in arrays.values())) > MAX_WIDTH:
                raise Fault(f"its arrays have {n:,} values, over the limit of {MAX_WIDTH:,}; give a sample of them")
            return arrays

    def _array(self, name: str) -> NDArray[Any]:
        try:
            with self._zip.open(self._members[name]) as member:
                array: NDArray[Any] = np.lib.format.read_array(member, allow_pickle=False)
        except Exception as error:  # numpy parses the header as Python, and lets the parser's own errors through
            if "allow_pickle" in (cause := str(error).partition("\n")[0][:100]):
                raise Fault(
                    f"{shown(name)} holds pickled objects, which are never read; save arrays of numbers, and each "
                    f"entry of a dict under a name such as {shown(name + '.key')}"
                ) from None
            raise Fault(f"{shown(name)} is truncated or damaged ({cause!r})") from None
        if array.dtype.kind in "SU":
            raise Fault(f"{shown(name)} holds text; number its labels, as with np.unique(..., return_inverse=True)")
        if array.dtype.kind not in "biuf":
            raise Fault(f"{shown(name)} holds {array.dtype.name}, not real numbers")
        return array


def not_finite(arrays: Mapping[str, NDArray[Any]]) -> list[str]:
    """Words for the first NaN or infinity of each array that has one."""
    found = []
    for name, array in arrays.items():
        if not (finite := np.isfinite(array)).all():
            index = np.unravel_index(finite.argmin(), array.shape)
            where = f" at [{', '.join(map(str, index))}]" * bool(index)
            found.append(f"{shown(name)} is {array[index]}{where}")
    return found
