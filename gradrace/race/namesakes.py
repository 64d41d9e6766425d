"""Keeping apart two modules of one name, such as a helper.py beside a user's function and another beside an engine."""

import os
import sys
from collections.abc import Sequence
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from gradrace.compiled.folders import location
from gradrace.compiled.imports import top_names
from gradrace.runs import neighbours


def arrange(engine: str, function: str | None) -> None:
    """In a worker, before either is loaded: have the engine and the function's file each import their own neighbours.

    If names clash, only one folder is put first on the path. The other takes *turns*: its modules are swapped in while
    its code runs. That is the function's folder if it imports them only as it loads. Otherwise it is the engine's,
    which then pays for a turn in each call, as it does in the user's program.
    """
    first = [engine] if function is None else [function, engine]
    if function and os.path.isabs(engine) and (names := _clashing(Path(engine), file := Path(function))):
        at_load = not names & top_names(file, late=True) and all(_where(name, [str(file.parent)]) for name in names)
        first = [engine if at_load else function]
    for path in first:
        neighbours.put_first(path)


def are_hidden(function: Path) -> bool:
    """Whether a script in the current folder would find another module for one of the file's neighbours."""
    for name in top_names(function):
        own, other = _where(name, [str(function.parent)]), _where(name, [os.getcwd(), *sys.path])
        if own and other and own != other and not neighbours.is_library(name):
            return True
    return False


def _clashing(engine: Path, function: Path) -> set[str]:
    """The function's imports that may mean another module to the engine."""
    imported = top_names(engine)

    def clashes(name: str) -> bool:
        engines, functions = (_where(name, [str(file.parent)]) for file in (engine, function))
        if engines or (name in imported and functions):
            return engines != (functions or _where(name, sys.path)) and not neighbours.is_library(name)
        return name in imported and name not in sys.modules and not find_spec(name)  # each may add a folder for it

    return set(filter(clashes, top_names(function)))


def _where(name: str, folders: Sequence[str]) -> str | None:
    return location(PathFinder.find_spec(name, folders))
