"""Finding and loading engines: built-in, entry point, `.py` file or object, all alike."""

import ast
import importlib
import os
import pkgutil
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gradrace.engines
from gradrace.compiled import wheels
from gradrace.compiled.given import Engine, Given
from gradrace.errors import InputError, Unavailable, unknown
from gradrace.user_text import as_name

if TYPE_CHECKING:
    from gradrace.compiled.folders import Folder

EngineSpec = str | os.PathLike[str] | Engine | Given
Chosen = str | Given

#: For each engine's id: the engine, so that the id is not reused, the `setup` that has run, and its `__spec__` then.
_ready: dict[int, tuple[Any, Any, Any]] = {}
_homes: dict[int, "Folder | None"] = {}  # by the id of an engine that is a file, which stays in sys.modules


@cache
def builtin_names() -> list[str]:
    """Every module of `gradrace.engines` is an engine, unless its name starts with an underscore."""
    modules = pkgutil.iter_modules(gradrace.engines.__path__)
    return [module.name.replace("_", "-") for module in modules if not module.name.startswith("_")]


def entry_points() -> dict[str, Any]:
    from importlib import metadata  # slow to import, and built-in engines do not need it

    return {point.name: point for point in metadata.entry_points(group="gradrace.engines")}


def choose(spec: EngineSpec) -> Chosen:
    """As `resolve`, for a module or another object too."""
    if isinstance(spec, str | os.PathLike):
        return resolve(spec)
    return spec if isinstance(spec, Given) else Given(spec)


def resolve(spec: str | os.PathLike[str]) -> str:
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
    if isinstance(spec := choose(spec), Given):
        return spec.engine
    try:
        if os.path.isabs(spec):
            from gradrace.compiled import folders  # slow to import, and built-in engines do not need it

            engine, _homes[id(engine)] = folders.load(Path(spec))
        elif spec in builtin_names():
            engine = importlib.import_module(f"gradrace.engines.{spec.replace('-', '_')}")
        else:
            engine = entry_points()[spec].load()
    except ImportError as error:
        raise as_unavailable(error) from error
    if not callable(getattr(engine, "compile", None)):
        raise InputError(f"{Path(spec).name} is not an engine: it lacks compile(graph, *, dtype, threads)")
    return engine


def guard(engine: Any) -> Callable[[Any], Any]:
    """A decorator for whatever runs the engine's code, which gives a file its own neighbours."""
    return folder.guarded if (folder := _homes.get(id(engine))) else lambda function: function


def check_libraries(engine: Any) -> None:
    """Refuse a file whose native libraries are not the ones that this process has loaded."""
    if folder := _homes.get(id(engine)):
        folder.check_libraries()


def set_up(engine: Any) -> None:
    """Run the engine's `setup()`, once in a process, and again if it has been redefined or its module reloaded."""
    if (setup := getattr(engine, "setup", None)) is not None:
        _, done, imported = _ready.get(id(engine), (None, None, None))
        if done != setup or imported is not getattr(engine, "__spec__", None):
            setup()
            _ready[id(engine)] = engine, setup, getattr(engine, "__spec__", None)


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
