"""Finding and loading engines: built-in, entry point or `.py` file, all alike."""

import ast
import hashlib
import importlib
import importlib.machinery
import importlib.util
import os
import pkgutil
import sys
from functools import cache
from pathlib import Path
from typing import Any

import gradrace.engines
from gradrace.compiled import wheels
from gradrace.errors import InputError, Unavailable, unknown
from gradrace.user_text import as_name

EngineSpec = str | os.PathLike[str]

_ready: dict[int, Any] = {}  # engines whose setup has run, by id; holding them keeps the ids unique


@cache
def builtin_names() -> list[str]:
    """Every module of `gradrace.engines` is an engine, unless its name starts with an underscore."""
    modules = pkgutil.iter_modules(gradrace.engines.__path__)
    return [module.name.replace("_", "-") for module in modules if not module.name.startswith("_")]


def entry_points() -> dict[str, Any]:
    from importlib import metadata  # slow to import, and built-in engines do not need it

    return {point.name: point for point in metadata.entry_points(group="gradrace.engines")}


def resolve(spec: EngineSpec) -> str:
    """An engine's exact name, or its file's absolute path. Runs none of its code."""
    text = os.fspath(spec).strip()
    if text in builtin_names():
        return text
    if text.lower().endswith(".py"):
        path = Path(text).expanduser()
        if not path.is_file():
            raise InputError(f"there is no engine file {text!r}")
        return str(path.absolute())
    name = as_name(text)
    if name in builtin_names():
        return name
    for installed in entry_points():
        if as_name(installed) == name:
            return installed
    raise unknown("engine", text, [*builtin_names(), *entry_points()])


def default_name(spec: str) -> str:
    """What a resolved engine is called if it has no `NAME`."""
    return Path(spec).stem if os.path.isabs(spec) else spec


def about(name: str) -> str:
    """One line on a built-in or installed engine, found without importing it."""
    if name not in builtin_names():
        return f"From {entry_points()[name].module}."
    source = Path(gradrace.engines.__file__).with_name(f"{name.replace('-', '_')}.py").read_text()
    return (ast.get_docstring(ast.parse(source)) or "").partition("\n")[0].replace("`", "")


def load(spec: EngineSpec) -> Any:
    """Import an engine. A missing library raises Unavailable."""
    spec = resolve(spec)
    try:
        if os.path.isabs(spec):
            engine = _load_file(Path(spec))
        elif spec in builtin_names():
            engine = importlib.import_module(f"gradrace.engines.{spec.replace('-', '_')}")
        else:
            engine = entry_points()[spec].load()
    except ImportError as error:
        raise as_unavailable(error) from error
    if not callable(getattr(engine, "compile", None)):
        raise InputError(f"{Path(spec).name} is not an engine: it lacks compile(graph, *, dtype, threads)")
    return engine


def set_up(engine: Any) -> None:
    """Run the engine's `setup()`, once in a process."""
    if id(engine) not in _ready:
        if hasattr(engine, "setup"):
            engine.setup()
        _ready[id(engine)] = engine


def as_unavailable(error: ImportError) -> Unavailable:
    """An ImportError, with the command that most likely cures it."""
    library = (error.name or "").partition(".")[0]
    if isinstance(error, Unavailable) or not library:
        return Unavailable(str(error))
    if library == "gradrace":
        return Unavailable(f"{error}; build it in gradrace's checkout with: pip install -e .")
    if wheels.left_out(library):
        return Unavailable(f"{error}; it has no wheel here: use Python 3.11 to 3.14, on Linux or Apple silicon")
    return Unavailable(f"{error}; install it with: pip install {library}")


def _load_file(path: Path) -> Any:
    """Import a file once for each of its contents, under a name that cannot hide a real module."""
    source = path.read_bytes()
    name = f"_gradrace_engine_{hashlib.sha256(bytes(path) + source).hexdigest()[:16]}"
    if name not in sys.modules:
        module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, None))
        module.__file__ = str(path)
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))  # so that it can import its neighbours
        sys.modules[name] = module
        try:
            exec(compile(source, path, "exec"), module.__dict__)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
