"""How the objects of a class keep what a function may read from them."""

import contextvars
import functools
import gc
import sys
from collections.abc import Callable, Collection
from enum import Enum, auto
from types import FunctionType, MemberDescriptorType
from typing import Any

from gradrace.libraries import INERT, is_library, package

#: What `namespace` gives for an object that has none.
NO_NAMES: dict[str, Any] = {}

#: Classes of libraries whose objects hold only what the user puts in them.
_HOLDERS = {("argparse", "Namespace"), ("builtins", "function"), ("types", "SimpleNamespace"), ("_thread", "_local")}
#: To inherit from a class of these modules adds no code that reads an object's attributes.
_NEUTRAL = {"_thread", "abc", "argparse", "builtins", "collections.abc", "enum", "types", "typing"}
_GENERATORS = {("numpy", "BitGenerator"), ("numpy", "Generator"), ("numpy", "RandomState"), ("random", "Random")}
#: They never change, or only when pandas reads them.
_INERT = {("builtins", "generator"), *(("pandas", name) for name in ("BlockPlacement", "BlockValuesRefs", "Index"))}


class Role(Enum):
    #: The user's code reads its attributes by name.
    USERS = auto()
    #: It is the user's, and code that it inherits from a library may read any of them.
    MIXED = auto()
    #: All that it holds may be read.
    LIBRARYS = auto()
    #: It makes random numbers.
    GENERATOR = auto()
    INERT = auto()


class Class:
    """`libraries` names more packages that are not the user's."""

    def __init__(self, kind: type, libraries: Collection[str] = ()) -> None:
        bases = [(package(base.__module__), base.__name__) for base in kind.__mro__]
        own = [base for base in kind.__mro__ if _is_users(base, libraries)]
        #: The dicts of the user's classes among its bases, in order. `vars` gives only a view of each.
        self.namespaces: list[dict[str, Any]] = [gc.get_referents(vars(base))[0] for base in own]
        #: What those classes define, by name.
        self.members = {name: member for names in reversed(self.namespaces) for name, member in names.items()}
        if not _GENERATORS.isdisjoint(bases):
            self.role = Role.GENERATOR
        elif own:
            neutral = all(base in own or base.__module__ in _NEUTRAL for base in kind.__mro__)
            self.role = Role.USERS if neutral else Role.MIXED
        elif bases[0] in _HOLDERS:
            self.role = Role.USERS
        else:
            self.role = Role.INERT if bases[0][0] in INERT or not _INERT.isdisjoint(bases) else Role.LIBRARYS
        self.is_users = self.role in (Role.USERS, Role.MIXED)

    def computes(self, name: str) -> bool:
        """Whether the attribute is a method, a property or their like, and not just stored."""
        kind = type(self.members.get(name))
        return hasattr(kind, "__get__") and kind is not MemberDescriptorType

    def operators(self, *, constructing: bool) -> list[str]:
        """The methods that Python may call on the way to a result, although no code names them."""
        idle = {"__del__", "__hash__", "__repr__", "__str__"} | (set() if constructing else {"__init__", "__new__"})
        special = [name for name in self.members if name.startswith("__") and name not in idle]
        return [name for name in special if isinstance(self.members[name], FunctionType | staticmethod | classmethod)]


def _is_users(kind: type, libraries: Collection[str]) -> bool:
    """A class that `exec` made says that it is of the module `builtins`, so its methods count too."""
    module = sys.modules.get(kind.__module__)
    if not is_library(vars(module) if module else {"__name__": kind.__module__}, libraries):
        return True
    methods = (member for member in vars(kind).values() if type(member) is FunctionType)
    return kind.__module__ == "builtins" and not all(is_library(method.__globals__) for method in methods)


def namespace(value: Any) -> dict[str, Any]:
    """An object's own attributes, without asking its `__getattr__`."""
    try:
        names = type(value).__getattribute__(value, "__dict__")  # type: ignore[call-arg]
    except (AttributeError, ReferenceError):
        return NO_NAMES
    return names if isinstance(names, dict) else NO_NAMES


def probe(value: Any) -> Callable[[], Any] | None:
    """A function that tells the state of an object which shows it in no other way."""
    kind = type(value)
    if kind is contextvars.ContextVar:
        return functools.partial(_identified, value)
    if kind.__module__ == "multiprocessing.sharedctypes" and hasattr(value, "get_obj"):
        return probe(value.get_obj())
    if kind in (bytearray, memoryview) or any(base.__module__ in ("array", "_ctypes") for base in kind.__mro__):
        return functools.partial(bytes, value)
    if any((base.__module__, base.__name__) == ("torch", "Tensor") for base in kind.__mro__):
        return value.tolist
    return None


def _identified(variable: contextvars.ContextVar[Any]) -> tuple[int, Any]:
    value = variable.get(None)
    return id(value), value
