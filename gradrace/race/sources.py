"""The files that an engine is made of, so that a resumed run can tell whether it has changed."""

import ast
import contextlib
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from importlib.machinery import all_suffixes
from pathlib import Path
from typing import Any, NamedTuple

import psutil

import gradrace
from gradrace import cache

UNIMPORTED = "unimported-"

_PACKAGE = Path(gradrace.__file__).parent
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))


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
        if isinstance(file, str) and (_is_users(file) or name.partition(".")[0] == package)
    ]
    if (file := getattr(engine, "__file__", None)) and hasattr(psutil.Process, "memory_maps"):
        beside = Path(file).parent.resolve()  # as for a library that it loads with ctypes
        mapped = [area.path for area in psutil.Process().memory_maps() if ".so" in Path(area.path).suffixes]
        files += [path for path in mapped if Path(path).is_relative_to(beside) and _is_users(path)]
    return {"files": files, "import_path": [folder for folder in sys.path if _is_users(folder)]}


def _is_users(path: str) -> bool:
    installed = {"site-packages", "dist-packages"}.intersection(Path(path).parts)
    return not installed and not any(map(Path(path).is_relative_to, (_STANDARD_LIBRARY, _PACKAGE)))


def of_outside(spec: str, files: Sequence[str], import_path: Sequence[str]) -> Sources:
    """From what `loaded` found, which is nothing if the import failed. The digest then starts with UNIMPORTED."""
    own = [spec] if os.path.isabs(spec) else []
    folders = [*map(Path, import_path), *(Path(file).parent for file in own)]
    found = _summary(_with_imports(map(Path, [*own, *files]), folders))
    return found if files else found._replace(digest=UNIMPORTED + found.digest)


def of_built_in(name: str) -> Sources:
    """Its file and the shared parts that it imports. The core, which all engines use, goes by gradrace's version."""
    parts = (str(_PACKAGE / "engines"), str(_PACKAGE / "_rust"))
    start = _PACKAGE / "engines" / f"{name.replace('-', '_')}.py"
    files = _with_imports([start], [_PACKAGE.parent], parts)
    if any(b"c_engine" in file.read_bytes() for file in files if file.suffix == ".py"):
        files |= set(_PACKAGE.glob("c_engine/*.[ch]"))
    return _summary(files)


def _summary(files: set[Path]) -> Sources:
    checksums = sorted({f"{file.name} {cache.checksum(file)}" for file in files})
    return Sources(cache.key(*checksums), max((file.stat().st_mtime for file in files), default=0.0))


def _with_imports(start: Iterable[Path], folders: Sequence[Path], within: tuple[str, ...] = ("",)) -> set[Path]:
    """The source is read, since an import inside a function has not run yet."""
    found, waiting = set(), list(start)
    while waiting:
        if (file := waiting.pop()) not in found and str(file).startswith(within) and os.path.isfile(file):
            found.add(file)
            for level, name in _imports(file):
                if within != ("",) or level or name.partition(".")[0] != "gradrace":
                    for folder in file.parents[level - 1 : level] if level else folders:
                        waiting += _candidates(folder, name)
    return found


def _imports(file: Path) -> Iterator[tuple[int, str]]:
    """The number of leading dots and the name, of all that may be a module."""
    nodes: list[ast.AST] = []
    if file.suffix.lower() == ".py":
        with contextlib.suppress(OSError, SyntaxError, ValueError, RecursionError):
            nodes = list(ast.walk(ast.parse(file.read_bytes())))
    for node in nodes:
        match node:
            case ast.Import(names):
                yield from ((0, alias.name) for alias in names)
            case ast.ImportFrom(module, names, level):
                yield from ((level, f"{module or ''}.{alias.name}") for alias in names)
            case ast.Call(
                ast.Name("import_module" | "__import__") | ast.Attribute(attr="import_module"),
                [ast.Constant(str(name)), *_],
            ):
                yield 0, name


def _candidates(folder: Path, name: str) -> Iterator[Path]:
    for part in filter(str.isidentifier, name.split(".")):
        yield from (folder / f"{part}{suffix}" for suffix in all_suffixes())
        yield (folder := folder / part) / "__init__.py"
