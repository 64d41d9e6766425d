"""Keys for static arguments, which are equal only for values that trace alike."""

from collections.abc import Hashable
from functools import lru_cache
from types import MemberDescriptorType
from typing import Any

import numpy as np

from gradrace._rust import digest
from gradrace.function.classes import Class, Role, namespace
from gradrace.function.names import Param, Path

#: Deeper values, which may hold themselves, count by identity.
_DEPTH = 100
_ATOMS = {type(None), bool, int, str, bytes, range}
_FLOATS = {float, complex, *(np.dtype(code).type for code in np.typecodes["AllFloat"])}


class Identity:
    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Identity) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


class Statics:
    """A function's static arguments, and the static parts of its others."""

    def __init__(self, parts: dict[Param, dict[Path, Param]]) -> None:
        self.params = frozenset(param for param, paths in parts.items() if () in paths)
        self.paths = {param: paths for param, paths in parts.items() if () not in paths}
        #: The ones that the function itself has changed, such as a list that it logs to. They count by identity.
        self.changing: set[Hashable] = set()

    def key(self, leaf: Hashable, value: Any, objects: list[Any] | None = None) -> Hashable:
        """`objects` gets the parts of the value that can change without changing its key."""
        return _key(value, [] if objects is None else objects, 0 if leaf in self.changing else _DEPTH, set())


def _key(value: Any, objects: list[Any], depth: int, outer: set[int]) -> Any:
    """1 is not 1.0, nor 0.0 -0.0. Arrays, containers and the user's own value classes count by their contents."""
    kind = type(value)
    if kind in _ATOMS:
        return kind, value
    if kind in _FLOATS:
        return kind, repr(value)
    if depth and id(value) not in outer:
        if kind is np.ndarray and not value.dtype.hasobject:
            return kind, value.dtype, value.shape, digest(value)
        if (parts := _parts(value)) is not None:
            if kind not in (list, tuple, dict, set, frozenset):
                objects.append(value)  # for its class's code and attributes
            inside = outer | {id(value)}
            return kind, *(_key(part, objects, depth - 1, inside) for part in parts)
    objects.append(value)
    try:
        hash(value)
    except TypeError:
        return Identity(value)
    return (kind, value) if depth and not Class(kind).is_users else Identity(value)


def _parts(value: Any) -> list[Any] | None:
    """All that a value holds, if a copy of it would do as well."""
    kind: type = type(value)
    held = []
    if isinstance(value, dict):
        held = [*value, *value.values()]
    elif isinstance(value, list | tuple | set | frozenset):
        held = [*value]
    elif kind.__hash__ is None or kind.__eq__ is object.__eq__ or not (of_class := Class(kind)).is_users:
        return None
    elif of_class.role is Role.MIXED or isinstance(value, int | float | complex | str | bytes):
        try:  # what a native base class holds shows only in the arguments from which a copy is made
            held = [part for part in value.__reduce_ex__(2)[1] if part is not kind]
        except Exception:
            return None
    return [*held, *namespace(value).items(), *[getattr(value, name, None) for name in _slots(kind)]]


@lru_cache(maxsize=1024)
def _slots(kind: type) -> list[str]:
    """The attributes that are stored outside `__dict__`, among them a defaultdict's factory."""
    members = (item for base in kind.__mro__ for item in vars(base).items())
    return [name for name, member in members if type(member) is MemberDescriptorType and name[:2] != "__"]
