"""The files that an engine is made of, so that a resumed run can tell whether it has changed."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from gradrace import cache
from gradrace.compiled.imports import PACKAGE, is_users, with_imports

UNIMPORTED = "unimported-"


class Sources(NamedTuple):
    digest: str  # of names and contents, so the files may move together
    modified: float  # when the newest was last written


def loaded(engine: Any) -> dict[str, list[str]]:
    """In a worker that has imported an outside engine: its own and the user's files, and where imports look for more.

    Installed libraries are left out, but for the engine's own package.
    """
    package = str(getattr(engine, "__module__", None) or getattr(engine, "__name__", "")).partition(".")[0]
    modules = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}
    files = [
        file
        for name, file in modules.items()
        if isinstance(file, str) and (is_users(file) or name.partition(".")[0] == package)
    ]
    if (file := getattr(engine, "__file__", None)) and hasattr(psutil.Process, "memory_maps"):
        beside = Path(file).parent.resolve()  # as for a library that it loads with ctypes
        mapped = [area.path for area in psutil.Process().memory_maps() if ".so" in Path(area.path).suffixes]
        files += [path for path in mapped if Path(path).is_relative_to(beside) and is_users(path)]
    return {"files": files, "import_path": [folder for folder in sys.path if is_users(folder)]}


def of_outside(spec: str, files: Sequence[str], import_path: Sequence[str]) -> Sources:
    """The sources that `loaded` found. If the import failed it found none, and the digest starts with UNIMPORTED."""
    own = [spec] if os.path.isabs(spec) else []
    folders = [*map(Path, import_path), *(Path(file).parent for file in own)]
    found = _summary(with_imports(map(Path, [*own, *files]), folders))
    return found if files else found._replace(digest=UNIMPORTED + found.digest)


def of_built_in(name: str) -> Sources:
    """The engine's file, its driver's, and the shared parts that they import. gradrace's version covers the rest."""
    folders = (PACKAGE / "engines", PACKAGE / "drivers")
    start = [folder / f"{name.replace('-', '_')}.py" for folder in folders]
    files = with_imports(start, [PACKAGE.parent], (*map(str, folders), str(PACKAGE / "_rust")))
    if any(b"c_engine" in file.read_bytes() for file in files if file.suffix == ".py"):
        own = PACKAGE / "c_engine" / name
        files |= {file for file in [*PACKAGE.glob("c_engine/*.[ch]"), *own.glob("*")] if file.is_file()}
    return _summary(files)


def _summary(files: set[Path]) -> Sources:
    checksums = sorted({f"{file.name} {cache.checksum(file)}" for file in files})
    return Sources(cache.key(*checksums), max((file.stat().st_mtime for file in files), default=0.0))
