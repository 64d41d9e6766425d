"""Running a user's file to trace a function in it. An error in their code becomes one line that says where it is."""

import contextlib
import inspect
import os
import runpy
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import gradrace as gr
from gradrace.compiled import folders, turns
from gradrace.errors import InputError, unknown
from gradrace.function import ValueAndGrad, examined
from gradrace.race.own_arguments import Arguments


class Function(NamedTuple):
    """Where a function is, and the Python that names it."""

    path: str
    plain: str  # the expression for it without any `gr.value_and_grad` round it
    has_aux: bool

    @property
    def root(self) -> str:
        """The name in the file with which the expression starts."""
        return self.plain.partition(".")[0]

    @property
    def scalar(self) -> str:
        """The expression for a function that returns the value alone."""
        return f"lambda *args: {self.plain}(*args)[0]" if self.has_aux else self.plain


class Traced(NamedTuple):
    graph: gr.Graph
    seconds: float
    static: tuple[int | str, ...] = ()  # the arguments that are part of the graph
    data: NDArray[np.float64] | None = None  # the others, as its one row of data


def names_in(path: str) -> dict[str, Any]:
    turn = contextlib.nullcontext() if folders.is_first(Path(path)) else turns.within(folders.around(Path(path)))
    with turn, _blamed(path):
        return runpy.run_path(path, run_name="_gradrace_scenario")


class Found:
    """A function of the user's, loaded from its file."""

    def __init__(self, path: str, name: str) -> None:
        file, names = os.path.basename(path), names_in(path)
        self._folder = folders.around(Path(path))  # another scenario's neighbours may have the same names
        first, *attributes = name.split(".")
        if first not in names:
            functions = [key for key, value in names.items() if callable(value) and not key.startswith("_")]
            fault = unknown("function", first, functions) if functions else "it has no function"
            raise InputError(f"{file}: {fault}")
        with turns.within(self._folder), _blamed(path):
            fn = reduce(getattr, attributes, names[first])
        if not callable(fn):
            raise InputError(f"{file}: {name} is not a function, but of type {type(fn).__name__}")
        self.function, self._declared = Function(path, name, False), list[int | str]()
        if isinstance(fn, ValueAndGrad):
            self.function, self._declared = Function(path, f"{name}.__wrapped__", fn._function.has_aux), [*fn._static]
            fn = fn._fn
        self.fn: Callable[..., Any] = fn
        code = getattr(inspect.unwrap(fn), "__code__", None)
        self._where = f"{os.path.basename(code.co_filename)}, line {code.co_firstlineno}" if code else file

    def scalar(self, *args: Any, **named: Any) -> Any:
        result = self.fn(*args, **named)
        return result[0] if self.function.has_aux else result

    def untraced(self, *args: Any, **named: Any) -> float:
        """Its value. An error in it is an InputError."""
        with turns.within(self._folder), _blamed(self.function.path, self._where), np.errstate(all="ignore"):
            return float(np.asarray(self.scalar(*args, **named), float).item())

    def traced_flat(self, n_inputs: int, n_data: int) -> Traced:
        try:
            inspect.signature(self.fn, follow_wrapped=False).bind(*[None] * (2 if n_data else 1))
        except TypeError as error:
            call = "(x, data), as --data is given" if n_data else "(x), or with --data as (x, data)"
            raise InputError(
                f"{self._where}: the race calls the function as {self.function.plain}{call}: {error}. "
                "To give it arrays by name, use --data FILE.npz"
            ) from None
        except ValueError:
            pass  # some built-in functions have no signature
        with turns.within(self._folder), _blamed(self.function.path, self._where):
            start = time.perf_counter()
            graph = gr.trace(self.scalar, n_inputs, n_data=n_data)
            return Traced(graph, time.perf_counter() - start)

    def traced_named(self, arguments: Arguments, point: NDArray[np.float64]) -> Traced:
        """An array is static only if it was declared so, or if tracing fails otherwise, as for labels that index."""

        def attempt(more: list[str]) -> Traced:
            x, (args, named), static = arguments.shaped(point), arguments.split(), (*self._declared, *more)
            with turns.within(self._folder), _blamed(self.function.path, self._where):
                start = time.perf_counter()
                f = gr.value_and_grad(self.fn, static=static, has_aux=self.function.has_aux)
                graph = f.graph(x, *args, **named)
                seconds = time.perf_counter() - start
                data = examined(f, x, args, named)[1][None].astype(float) if graph.n_data else None
            return Traced(graph, seconds, static, data)

        parts = arguments.parts()
        whole = [part for part, array in parts.items() if array.dtype.kind != "f"]
        choices = list({tuple(choice): choice for choice in ([], whole, list(parts))}.values())
        for needed in choices:
            try:
                traced = attempt(needed)
                break
            except InputError:
                if needed is choices[-1]:
                    raise
        for part in needed if len(needed) > 1 else ():
            with contextlib.suppress(InputError):
                traced = attempt(fewer := [other for other in needed if other != part])
                needed = fewer
        if traced.graph.n_inputs != len(point):
            raise InputError(f"{self._where}: the race takes no static part in {arguments.first}: make it an argument")
        return traced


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
