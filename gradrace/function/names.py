"""The names and positions by which a user speaks of a function's arguments, and of their parts."""

import ast
import inspect
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np

#: An argument's position, or its name if it was given by keyword.
Param = int | str
Names = Param | Iterable[Param]
#: The keys, indices and attributes that lead to a part of an argument. It is empty for the whole.
Path = tuple[Any, ...]


def _parameters(fn: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(fn).parameters.values())
    except (TypeError, ValueError):
        return []


def positional_names(fn: Callable[..., Any]) -> list[str]:
    return [p.name for p in _parameters(fn) if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def takes(fn: Callable[..., Any], keyword: str) -> bool:
    return any(p.name == keyword or p.kind is p.VAR_KEYWORD for p in _parameters(fn))


def name_of(fn: Callable[..., Any], param: Param) -> str:
    if isinstance(param, str):
        return param
    if param < len(positional := positional_names(fn)):
        return positional[param]
    rest = [p.name for p in _parameters(fn) if p.kind is p.VAR_POSITIONAL]
    return f"{rest[0] if rest else 'args'}[{param - len(positional)}]"


def listed(names: Names) -> tuple[Param, ...]:
    return (names,) if isinstance(names, int | str) else tuple(names)


def parts(fn: Callable[..., Any], names: Names, what: str) -> dict[Param, dict[Path, Param]]:
    """For every position and keyword by which a named argument can be given, the paths into it and their names."""
    if not (names := listed(names)):
        return {}
    parameters, positional = _parameters(fn), positional_names(fn)
    named = [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), None) if parameters else "args"
    any_name = not parameters or any(p.kind is p.VAR_KEYWORD for p in parameters)
    found: dict[Param, dict[Path, Param]] = {}
    for text in names:
        name, path = _parsed(text)
        if name == rest and path and isinstance(path[0], int):
            name, path = len(positional) + path[0], path[1:]
        if name in positional or name in range(len(positional)):
            position = positional.index(name) if isinstance(name, str) else name
            ways: list[Param] = [position, positional[position]]
        elif (any_name or name in named) if isinstance(name, str) else (rest and name >= 0):
            ways = [name]
        else:
            raise ValueError(f"{what}= names {text!r}, and the function's arguments are {', '.join(named)}")
        for param in ways:
            found.setdefault(param, {})[path] = text
    return found


def _parsed(text: Param) -> tuple[Param, Path]:
    """`data["group"]` and `data.group` are both the path `("group",)` into `data`."""
    if isinstance(text, str) and not text.isidentifier():
        with suppress(SyntaxError, ValueError):
            node, path = ast.parse(text, mode="eval").body, []
            while isinstance(node, ast.Attribute | ast.Subscript):
                path.append(node.attr if isinstance(node, ast.Attribute) else ast.literal_eval(node.slice))
                node = node.value
            if isinstance(node, ast.Name):
                return node.id, tuple(reversed(path))
    return text, ()


def refuse_two_meanings(fn: Callable[..., Any], n_positional: int, method: str, **keywords: Any) -> None:
    """Refuse a keyword that was given to a method of ours, if the function would take it too."""
    if all(value is None for value in keywords.values()):
        return
    for position, p in enumerate(_parameters(fn)):
        is_open = p.kind is p.KEYWORD_ONLY or (p.kind is p.POSITIONAL_OR_KEYWORD and position >= n_positional)
        if is_open and keywords.get(p.name) is not None:
            raise TypeError(
                f"{p.name}= has two meanings here, as both {method} and the function take it: give the function its "
                f"own {p.name} by position, or wrap it in a function that has no such argument"
            )


def element(array: str, shape: tuple[int, ...], position: Any) -> str:
    """The name of the element at a flat position."""
    return f"{array}[{', '.join(map(str, np.unravel_index(position, shape)))}]" if shape else array
