"""Giving the arrays of a .npz file to a user's function by name. Arrays `p.mu` and `p.z` make the dict `p`."""

import difflib
import inspect
import keyword
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradrace.errors import InputError
from gradrace.tables import telling
from gradrace.tables.fields import shown
from gradrace.tables.npz import Archive, not_finite

#: A leaf, or a dict of trees.
Tree = Any

_DEEPEST = 20  # further dots are part of a key


def leaves(tree: Tree) -> Iterator[Any]:
    """The leaves, in the order of a graph's inputs."""
    if isinstance(tree, dict):
        for part in tree.values():
            yield from leaves(part)
    else:
        yield tree


def mapped(function: Callable[[Any], Any], tree: Tree) -> Tree:
    return {key: mapped(function, part) for key, part in tree.items()} if isinstance(tree, dict) else function(tree)


def flat(tree: Tree, rows: tuple[int, ...] = ()) -> NDArray[np.float64]:
    """The leaves joined into one vector, or into one for each row if all start with axes of the shape `rows`."""
    return np.concatenate([np.reshape(leaf, (*rows, -1)) for leaf in leaves(tree)], axis=-1, dtype=float)


@dataclass(frozen=True)
class Arguments:
    """A function's arguments, each as a tree of the names of its arrays."""

    first: str
    start: Tree | None  # None if the file has no first argument, which is then a vector
    later: dict[str, Tree]
    n_positional: int  # of the later ones; the rest go by keyword
    arrays: dict[str, NDArray[Any]]

    def values(self) -> dict[str, Tree]:
        """Copies of the later arguments. An array of no dimensions is a number of Python's."""
        copies = {name: array.copy("K") if array.ndim else array.item() for name, array in self.arrays.items()}
        return {name: mapped(copies.get, tree) for name, tree in self.later.items()}

    def split(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The later arguments, as a call takes them."""
        items = list(self.values().items())
        return tuple(value for _, value in items[: self.n_positional]), dict(items[self.n_positional :])

    def parts(self) -> dict[str, NDArray[Any]]:
        """The arrays of the later arguments, each as `static=` would name it."""
        paths = {name: name.split(".", _DEEPEST) for name in leaves(self.later)}
        return {
            root + "".join(f"[{key!r}]" for key in keys): self.arrays[name] for name, (root, *keys) in paths.items()
        }

    def shaped(self, x: NDArray[Any]) -> Tree:
        """The first argument for a flat point, or for rows of them, as a copy."""
        if self.start is None:
            return x.astype(float)
        parts, at = {}, 0
        for name in leaves(self.start):
            shape = self.arrays[name].shape
            part = x[..., at : (at := at + math.prod(shape))].astype(float).reshape(x.shape[:-1] + shape)
            parts[name] = part if part.ndim else part.item()
        return mapped(parts.get, self.start)


def bound(fn: Callable[..., Any], called: str, archive: Archive) -> tuple[Arguments, str]:
    """The arguments, and a line for the user on what was read. `called` is the function's name."""
    try:
        first, *others = inspect.signature(fn).parameters.values()
    except ValueError:
        first = None
    if first is None or first.kind not in (first.POSITIONAL_ONLY, first.POSITIONAL_OR_KEYWORD):
        raise InputError(f"{called} needs a first parameter with a name, to take the arrays of {archive.name}")
    given: dict[str, list[str]] = {}
    for name in archive.names:
        given.setdefault(name.partition(".")[0], []).append(name)
    named = [p for p in others if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    unused = [name for name in given if name not in (first.name, *(p.name for p in named))]

    later, defaults, n_positional = list[str](), list[str](), 0
    for p in named:
        if p.name in given:
            if p.kind is p.POSITIONAL_ONLY and defaults:
                raise InputError(f"{archive.name} needs {defaults[0]!r} too, as {called} takes {p.name!r} by position")
            later.append(p.name)
            n_positional += p.kind is not p.KEYWORD_ONLY and not defaults
        elif p.default is p.empty:
            raise InputError(f"{archive.name} has no array {p.name!r} for {called}; {_remedy(p.name, unused)}")
        else:
            defaults.append(p.name)
    if any(p.kind is p.VAR_KEYWORD for p in others):
        later += [name for name in unused if name.isidentifier() and not keyword.iskeyword(name)]
        unused = [name for name in unused if name not in later]

    trees = {name: _tree(given[name], archive.name) for name in (first.name, *later) if name in given}
    arrays = archive.read([name for argument in trees for name in given[argument]])
    if bad := not_finite({name: arrays[name] for name in given.get(first.name, ())}):
        raise InputError(f"{archive.name}: {bad[0]}, and the start must be finite")
    read = [f"{shown(name)} {array.shape or 'a number'}" for name, array in arrays.items()]
    notes = [f"{first.name!r} is the start"] * (first.name in trees)
    notes += [f"no array {first.name!r}{_nearest(first.name, unused)}"] * (first.name not in trees)
    notes += [f"{name!r} keeps its default{_nearest(name, unused)}" for name in defaults]
    notes += [f"not used: {', '.join(telling.few([*map(shown, unused)]))}"] * bool(unused)
    about = telling.line(archive.name, ", ".join(telling.few(read)) or "no arrays", notes)
    return Arguments(first.name, trees.pop(first.name, None), trees, n_positional, arrays), about


def _tree(names: Sequence[str], file: str, depth: int = 1) -> Tree:
    """The tree of dotted names that share their first `depth` parts."""
    keys: dict[str, list[str]] = {}
    for name in names:
        if len(parts := name.split(".", _DEEPEST)) == depth:
            if others := [other for other in names if other != name]:
                raise InputError(f"{file} has both {shown(name)} and {shown(others[0])}: keep the array or the dict")
            return name
        keys.setdefault(parts[depth], []).append(name)
    return {key: _tree(within, file, depth + 1) for key, within in keys.items()}


def _nearest(name: str, unused: Sequence[str]) -> str:
    lowered = {other.lower(): other for other in unused}
    close = difflib.get_close_matches(name.lower(), lowered, n=1, cutoff=0.5)
    return f" (is {shown(lowered[close[0]])} meant?)" if close else ""


def _remedy(name: str, unused: Sequence[str]) -> str:
    saving = f"save one with np.savez(file, {name}=...)"
    if nearest := _nearest(name, unused):
        return saving + nearest
    spare = f". Nothing takes its {', '.join(telling.few([*map(shown, unused)]))}" * bool(unused)
    return f"{saving}, or a dict's entries as '{name}.key'{spare}"
