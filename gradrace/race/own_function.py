"""Running a user's file to trace a function in it. An error in their code becomes one line that says where it is."""

import contextlib
import inspect
import os
import runpy
import sys
import time
import traceback
from collections.abc import Iterator
from functools import reduce
from pathlib import Path

import gradrace as gr
from gradrace.errors import InputError, unknown


def traced(path: str, name: str, n_inputs: int, n_data: int) -> tuple[gr.Graph, float, str]:
    """The graph, the seconds that tracing took, and the expression for the plain function in the file."""
    file = os.path.basename(path)
    if (folder := os.path.dirname(path)) not in sys.path:
        sys.path.append(folder)  # so that it can import its neighbours
    with _blamed(path):
        names = runpy.run_path(path, run_name="_gradrace_scenario")
    first, *attributes = name.split(".")
    if first not in names:
        functions = [key for key, value in names.items() if callable(value) and not key.startswith("_")]
        raise InputError(f"{file}: {unknown('function', first, functions) if functions else 'it has no function'}")
    with _blamed(path):
        fn = reduce(getattr, attributes, names[first])
    if not callable(fn):
        raise InputError(f"{file}: {name} is not a function, but of type {type(fn).__name__}")
    if type(fn).__module__.startswith("gradrace.") and hasattr(fn, "__wrapped__"):
        fn, name = fn.__wrapped__, f"{name}.__wrapped__"

    code = getattr(inspect.unwrap(fn), "__code__", None)
    where = f"{os.path.basename(code.co_filename)}, line {code.co_firstlineno}" if code else file
    try:
        inspect.signature(fn, follow_wrapped=False).bind(*[None] * (2 if n_data else 1))
    except TypeError as error:
        call = "(x, data), as --data is given" if n_data else "(x), or with --data as (x, data)"
        raise InputError(f"{where}: the race calls the function as {name}{call}: {error}") from None
    except ValueError:
        pass  # some built-in functions have no signature
    with _blamed(path, where):
        start = time.perf_counter()
        graph = gr.trace(fn, n_inputs, n_data=n_data)
        return graph, time.perf_counter() - start, name


@contextlib.contextmanager
def _blamed(path: str, otherwise: str | None = None) -> Iterator[None]:
    """Runs the user's code. An error in it becomes one message, with the last line of theirs that ran."""
    argv, sys.argv = sys.argv, [path]  # a script that reads its flags must not find ours
    try:
        with contextlib.chdir(os.getcwd()):
            yield
    except (Exception, SystemExit) as error:
        where = _location(error, path) or otherwise or os.path.basename(path)
        what = error.msg if isinstance(error, SyntaxError) else str(error)[:600]
        raise InputError(f"{where}: {type(error).__name__}: {what}".removesuffix(": ")) from None
    finally:
        sys.argv = argv


def _location(error: BaseException, path: str) -> str | None:
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        return f"{os.path.basename(error.filename)}, line {error.lineno}"
    libraries = (sys.prefix, sys.base_prefix, os.path.dirname(gr.__file__))
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        file = Path(frame.filename)
        beside = file.is_relative_to(Path(path).parent) and not any(map(file.is_relative_to, libraries))
        if frame.filename == path or beside:
            return f"{file.name}, line {frame.lineno}"
    return _location(error.__cause__, path) if error.__cause__ else None
