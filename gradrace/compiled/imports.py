"""Which files a module imports, found by reading it, since an import inside a function has not run yet."""

import ast
import contextlib
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from importlib.machinery import all_suffixes
from pathlib import Path

import gradrace

PACKAGE = Path(gradrace.__file__).parent
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))


def is_users(path: str) -> bool:
    """Whether it is no part of Python, of gradrace or of an installed library."""
    installed = {"site-packages", "dist-packages"}.intersection(Path(path).parts)
    return not installed and not any(map(Path(path).is_relative_to, (_STANDARD_LIBRARY, PACKAGE)))


def with_imports(start: Iterable[Path], folders: Sequence[Path], within: tuple[str, ...] = ("",)) -> set[Path]:
    """The files, and all that they may import from the folders. A path must start with one of `within` to count."""
    found, waiting = set(), list(start)
    while waiting:
        if (file := waiting.pop()) not in found and str(file).startswith(within) and os.path.isfile(file):
            found.add(file)
            for level, name in _imports(file):
                if within != ("",) or level or name.partition(".")[0] != "gradrace":
                    for folder in file.parents[level - 1 : level] if level else folders:
                        waiting += _candidates(folder, name)
    return found


def top_names(file: Path, *, late: bool = False) -> set[str]:
    """What the file and the neighbours that it uses import by an absolute name; if `late`, only inside functions."""
    found = [pair for each in with_imports([file], [file.parent]) for pair in _imports(each, late=late)]
    return {name.partition(".")[0] for level, name in found if not level} - {"gradrace", *sys.stdlib_module_names}


def _imports(file: Path, *, late: bool = False) -> Iterator[tuple[int, str]]:
    """The number of leading dots and the name, of all that may be a module."""
    nodes: list[ast.AST] = []
    if file.suffix.lower() == ".py":
        with contextlib.suppress(OSError, SyntaxError, ValueError, RecursionError):
            nodes = list(ast.walk(ast.parse(file.read_bytes())))
    if late:
        nodes = [inner for node in nodes if isinstance(node, ast.FunctionDef | ast.Lambda) for inner in ast.walk(node)]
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
