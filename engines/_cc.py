"""Running the machine's C compiler, for `c` and `c-codegen`."""

import os
import platform
import shlex
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import gradrace
from gradrace import cache as user_cache
from gradrace.engines import _compiler
from gradrace.engines import _rules as rules
from gradrace.graph.ops import OPCODE

SOURCES = Path(gradrace.__file__).parent / "c_engine"
C_TYPES = {"float64": "double", "float32": "float"}

#: Nothing reads errno, and saying so lets sqrt be one instruction. On an irregular graph, a tree of comparisons is
#: predicted much better than a jump through a table. A short loop is slower across two cache lines, where any edit
#: could move it. -march=native measures no faster.
FLAGS = ["-O3", "-fno-math-errno", "-fno-jump-tables", "-fno-plt", "-falign-loops=64"]


def command() -> tuple[str, ...]:
    """The compiler that CC names, or `cc`, with the flags that every call has."""
    return (*_compiler.named(_compiler.C), *_compiler.IEEE)


def run(arguments: Sequence[str | Path]) -> str:
    return _compiler.run(_compiler.C, [*command(), *arguments])


def version(flags: Sequence[str]) -> str:
    """An engine's VERSION: the compiler's own, and the whole command."""
    return f"{_identity()[0]}: {shlex.join([*command(), *flags])}"


def _identity() -> tuple[str, str]:
    return _compiler.identity(_compiler.C, (*command(), *FLAGS))


def definitions(dtype: str) -> list[str]:
    """The dtype and the core ops as macros, so that the C sources repeat neither."""
    lists: dict[str, Iterable[str]] = {"UNARY_OPS": rules.UNARY, "BINARY_OPS": rules.BINARY, "FLAT_OPS": rules.FLAT}
    return [
        f"-Dreal={C_TYPES[dtype]}",
        *(f"-D{name}(X)=" + " ".join(f"X({op})" for op in ops) for name, ops in lists.items()),
        *(f"-DOP_{op}={OPCODE[op]}" for op in OPCODE),
    ]


def cached_build(source: str, dtype: str, *, shared: bool) -> Path:
    """A file of c_engine as a shared library or an object file, built once into the user's cache.

    Its name ends in its checksum, so a damaged one is never loaded.
    """
    flags = [
        *FLAGS,
        "-fPIC",
        *definitions(dtype),
        *(["-shared"] if shared else ["-c", "-fvisibility=hidden"]),
    ]
    texts = [(SOURCES / name).read_bytes() for name in (source, "rules.h")]
    key = user_cache.key(*command(), *_identity(), platform.platform(), *flags, *texts)
    folder, suffix = user_cache.folder("c"), ".so" if shared else ".o"
    for path in folder.glob(f"{key}-*{suffix}"):
        if path.stem == f"{key}-{user_cache.checksum(path)}":
            return path
    with tempfile.TemporaryDirectory(dir=folder) as scratch:  # another process may be building it too
        draft = Path(scratch) / f"{key}{suffix}"
        run([*flags, SOURCES / source, "-o", draft, *(["-lm"] if shared else [])])
        return draft.replace(folder / f"{key}-{user_cache.checksum(draft)}{suffix}")


def load_error(path: Path, message: str, variable: str) -> OSError:
    """The error for a library that the system refuses to load. The environment's `variable` chooses its folder."""
    if os.statvfs(path.parent).f_flag & getattr(os, "ST_NOEXEC", 0):
        message = f"it is on a noexec mount; set {variable} to a folder where programs may run"
    return OSError(f"cannot load {path}: {message}")
