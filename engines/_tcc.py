"""The Tiny C Compiler, for `c-codegen` and `casadi`. It builds tens of times faster than gcc at -O0.

It compiles only arithmetic, comparisons and calls. The functions of maths are the system's, as for any compiler.
"""

import os
import platform
import shutil
import struct
import subprocess
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

#: What generated code relies on, and some builds of tcc get wrong. The program ends with 0 if all of it holds.
_TRIAL = """
#include <math.h>
int main(void) {
    volatile double zero = 0, one = 1, nan = zero / zero;
    volatile float single = nan, large = 1e8f, unit = 1;
    int wrong = (nan < one) + (nan <= one) + (one < nan) + (nan == nan) + !nan + !(single != 0) + !(nan ? 1 : 0);
    if (nan < one || one <= nan || nan == zero || single == 0) return 1;
    return wrong || one / -zero > 0 || (large + unit) - large != 0 || !(log1p(one) > 0.69 && INFINITY > 1e308);
}
"""

_PT_GNU_STACK, _READ_AND_WRITE = 0x6474E551, 6


@cache
def version() -> str | None:
    """Such as "tcc 0.9.27", or None if there is no tcc to rely on. Only that for x86-64 Linux has been checked."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64") or not shutil.which("tcc"):
        return None
    with tempfile.TemporaryDirectory(prefix="gradrace-") as scratch:
        (source := Path(scratch, "trial.c")).write_text(_TRIAL)
        try:
            _run(["-lm", "-run", source])
            return "tcc " + _run(["-v"]).split()[2]
        except (RuntimeError, IndexError):
            return None


def build(files: Sequence[Path], library: Path) -> None:
    """A shared library of C sources and object files."""
    _run(["-shared", "-Wl,-Bsymbolic", "-Werror", "-o", library, *files, "-lm"])
    _mark_stack(library)


def _run(arguments: Sequence[str | Path]) -> str:
    english = os.environ | {"LC_ALL": "C"}  # the runner knows a full disk by its message
    done = subprocess.run(["tcc", *arguments], capture_output=True, text=True, errors="replace", env=english)
    if done.returncode:
        raise RuntimeError(f"tcc failed with code {done.returncode}: " + "\n".join(done.stderr.splitlines()[-20:]))
    return done.stdout


def _mark_stack(library: Path) -> None:
    """Add the ELF header which says that no code runs on the stack, if tcc has left it out.

    Without it, glibc makes every stack of the process executable, or from 2.41 refuses to load the library.
    """
    with library.open("r+b") as file:
        head = bytearray(file.read(64))
        (start,), (size, count) = struct.unpack_from("<Q", head, 32), struct.unpack_from("<HH", head, 54)
        file.seek(start)
        table = file.read(size * count)
        if any(struct.unpack_from("<I", table, k * size) == (_PT_GNU_STACK,) for k in range(count)):
            return
        end = file.seek(-file.seek(0, os.SEEK_END) % 8, os.SEEK_END)  # the longer table goes last, aligned
        file.write(table + struct.pack("<II", _PT_GNU_STACK, _READ_AND_WRITE).ljust(size, b"\0"))
        struct.pack_into("<Q", head, 32, end)
        struct.pack_into("<H", head, 56, count + 1)
        file.seek(0)
        file.write(head)
