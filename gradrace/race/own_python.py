"""The Python that uses an engine on a user's own work. A worker times its last two lines, and the report advises it."""

import json
import keyword
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from importlib.machinery import PathFinder
from pathlib import Path

from gradrace.race import namesakes
from gradrace.race.own import Own
from gradrace.race.own_arguments import Tree
from gradrace.race.own_problem import CENTRE, RADIUS
from gradrace.runs.results import Cell


def from_here(path: str) -> str:
    """A path from the current folder, if it lies under it."""
    return path.removeprefix(os.path.join(os.getcwd(), ""))


class Script:
    """`engine` is a name or a path, and `spell` gives the path that the text has for a file."""

    def __init__(self, own: Own, cell: Cell, engine: str, spell: Callable[[str], str] = from_here) -> None:
        self.own, self._cell, self._spell = replace(own, untraced=None), cell, spell  # so that it pickles
        self._taken = {"np", "gr", "read_numbers", own.function.root if own.function else ""}
        batched, arguments = cell.mode == "batch", own.arguments
        settings = f"engine={self._file(engine)}" + f', dtype="{cell.dtype}"' * (cell.dtype != "float64")
        settings += f", threads={cell.threads}" * (cell.threads > 1)

        #: The script's names for the first argument, the later ones, and the results.
        self.point = self._fresh(arguments.first if arguments else "X" if batched else "x")
        later = arguments.later if arguments else ["data"] * (own.data is not None)
        self.later = {name: self._fresh(name) for name in later}
        self.f, self.value, self.grad = map(self._fresh, ("f", "value" + "s" * batched, "grad" + "s" * batched))

        given, results = [self.point, *self.later.values()], f"{self.value}, {self.grad}"
        if own.function is None:
            made = f"gr.compile(gr.load({self._file(own.spec)}), {settings})"
        elif arguments is None:
            sizes = f"{own.graph.n_inputs}" + f", n_data={own.graph.n_data}" * bool(self.later)
            made = f"gr.compile(gr.trace({own.function.scalar}, {sizes}), {settings})"
        else:
            static = f"static=[{', '.join(map(_literal, own.static))}], " * bool(own.static)
            aux = "has_aux=True, " * own.function.has_aux
            made = f"gr.value_and_grad({own.function.plain}, {static}{aux}{settings})"
            for k, (name, variable) in enumerate(self.later.items()):
                given[k + 1] = f"{name}=" * (k >= arguments.n_positional) + variable
            given += [f"rows=[{_literal(arguments.first)}]"] * batched
            results = f"({self.value}, {self._fresh('aux')}), {self.grad}" if aux else results
        self.make = f"{self.f} = {made}"
        self.call = f"{results} = {self.f}{'.batch' * batched}({', '.join(given)})"
        self._arrays = self._fresh("arrays")

    def text(self) -> str:
        """The whole script, once the cell has run."""
        cell = self._cell
        inputs = self._named_inputs() if self.own.arguments else self._flat_inputs()
        imports = ["import numpy as np"] * any("np." in line for line in inputs) + ["import gradrace as gr"]
        imports += ["from gradrace.tables import read_numbers"] * any("read_numbers(" in line for line in inputs)
        often = f"until {cell.evals:,} rows are done" if cell.chunk else f"{cell.evals:,} time{'s' * (cell.evals > 1)}"
        timed = [f"{self.make}  # once", f"{self.call}  # {often}"]
        return "\n".join([*imports, *self._import(), *inputs, *timed])

    def _import(self) -> list[str]:
        if (function := self.own.function) is None:
            return []
        path, folder = Path(function.path), os.path.dirname(self._spell(function.path))
        how = "insert(0, " if folder and namesakes.are_hidden(path) else "append("
        lines = [f"import sys; sys.path.{how}{_literal(folder)})"] * bool(folder)
        if _is_importable(path):
            return [*lines, f"from {path.stem} import {function.root}"]
        found = f"runpy.run_path({self._file(function.path)})[{_literal(function.root)}]"
        return [*lines, f"import runpy; {function.root} = {found}"]

    def _flat_inputs(self) -> list[str]:
        own = self.own
        cast = f'.astype("{self._cell.dtype}")' * (self._cell.dtype != "float64")
        lines = [f"{self.point} = {self._points()}{cast}"]
        if own.data is not None and own.data_file:
            rows = self._table(own.data_file, own.graph.n_data, by_rows=len(own.data) > 1)
            lines.append(f"{self.later['data']} = {rows}{cast}")
        return lines

    def _named_inputs(self) -> list[str]:
        arguments, chunk = self.own.arguments, self._cell.chunk
        assert arguments and self.own.data_file

        def array(name: str, cast: str = "") -> str:
            return f"{self._arrays}[{_literal(name)}]{cast}" + ".item()" * (not arguments.arrays[name].ndim)

        def start(name: str) -> str:
            """As the timed calls get it, in float64 and C order."""
            given = arguments.arrays[name]
            one = array(name, '.astype("float64", order="C")' * (given.dtype != float or not given.flags.c_contiguous))
            return f"np.array([{one}] * {chunk})" if chunk else one

        first = self._points() if arguments.start is None else _written(arguments.start, start)
        lines = [f"{self._arrays} = np.load({self._file(self.own.data_file)})", f"{self.point} = {first}"]
        return lines + [f"{self.later[name]} = {_written(tree, array)}" for name, tree in arguments.later.items()]

    def _points(self) -> str:
        width, chunk = self.own.graph.n_inputs, self._cell.chunk
        if self.own.points_file:
            return self._table(self.own.points_file, width, by_rows=True)
        return f"np.random.uniform({CENTRE - RADIUS}, {CENTRE + RADIUS}, {(chunk, width) if chunk else width})"

    def _table(self, path: str, width: int, *, by_rows: bool) -> str:
        table, chunk = f"read_numbers({self._file(path)}, {width}).values", self._cell.chunk
        return f"np.resize({table}, ({chunk}, {width}))" if chunk and by_rows else f"{table}[0]"

    def _file(self, path: str) -> str:
        return _literal(self._spell(path))

    def _fresh(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name


def _is_importable(path: Path) -> bool:
    """Whether importing its stem finds this file, wherever its folder is on the path."""
    name = path.stem
    if not name.isidentifier() or keyword.iskeyword(name) or name in sys.stdlib_module_names or name[:2] == "__":
        return False
    found = [PathFinder.find_spec(name, folders) for folders in ([str(path.parent)], [os.getcwd()], sys.path)]
    return bool(found[0]) and all(spec.origin == str(path) for spec in found if spec)


def _written(tree: Tree, leaf: Callable[[str], str]) -> str:
    if not isinstance(tree, dict):
        return leaf(tree)
    entries = [f"{_literal(key)}: {_written(part, leaf)},".replace("\n", "\n    ") for key, part in tree.items()]
    return "\n    ".join(["{", *entries]) + "\n}"


def _literal(text: str | int) -> str:
    return json.dumps(text, ensure_ascii=False) if str(text).isprintable() else ascii(text)
