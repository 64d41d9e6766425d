"""The locations outside its arguments from which a function may read, found by following its code into its objects.

A chain such as `settings.rate` or `options["rate"]` is followed step by step, so its neighbours are free to change.
An object that is used in any other way is *loose*. Any code may then read it: all of it if it is a container, an
array or a library's object, and else those attributes that the user's code names anywhere.
"""

import contextvars
import gc
import operator
import os
import re
import sys
import weakref
from collections import Counter, deque
from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from importlib.util import resolve_name
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any, Literal, NamedTuple

import numpy as np

from gradrace.function.classes import NO_NAMES, Class, Role, namespace, probe
from gradrace.function.coverage import Coverage
from gradrace.function.reads import Step, reads
from gradrace.libraries import is_installed, is_library, package


class Spot(NamedTuple):
    """A location, as `Guards` takes it."""

    kind: Literal["item", "attribute", "members", "numbers", "probe"]
    owner: Any
    key: Any = None


_ABSENT: Any = object()
_ATOMS = {type(None), bool, int, float, complex, bytes, range, np.float64, np.int64, CodeType, FrameType}
_CONTAINERS = (list, dict, set, deque)
#: A container's methods that read nothing of it.
_WRITERS = {"add", "append", "appendleft", "clear", "extend", "insert", "update"}
_ENTROPY = {"SystemRandom", "secrets", "urandom", "uuid4"}
_GENERATORS = {"MT19937", "PCG64", "Random", "RandomState", "SeedSequence", "default_rng", "seed"}
_CLOCKS = {"datetime", "itertools", "time", "timeit"}
#: Code that has one of these names may ask for the type of an argument.
_TYPE_TESTS = {"dtype", "isinstance", "issubdtype", "result_type", "type"}

#: An installed package may be the user's own. If a function reaches more of its functions than this, it is a library.
_MOST_FUNCTIONS = 100


class _IsLibrary(Exception):
    """Ends a survey that has met such a package, and carries the package's name."""


def survey(roots: Sequence[Any], changing: Iterable[Hashable], coverage: Coverage, libraries: set[str]) -> "Survey":
    """The first root is the function. `libraries` gains each installed package that turns out to be a library."""
    while True:
        try:
            return Survey(roots, changing, coverage, libraries)
        except _IsLibrary as found:
            libraries.update(found.args)


class Survey:
    """`changing` has the keys of the locations that the function itself changes. A dict there brings its items."""

    def __init__(
        self, roots: Sequence[Any], changing: Iterable[Hashable], coverage: Coverage, libraries: set[str]
    ) -> None:
        #: Each location, under a key that is the same in every survey.
        self.spots: dict[Hashable, Spot] = {}
        #: What must stay alive for those keys, and the addresses in object arrays, to keep their meaning.
        self.kept: dict[int, Any] = {}
        self.generators: list[Any] = []
        #: Whether it may read a clock or an iterator, or make a generator that has no seed.
        self.clock = self.unseeded = False
        self.tests_types = self.compares_objects = self.has_pandas = False

        self.changing = set(changing)
        self._coverage, self._libraries = coverage, libraries
        self._home = package(getattr(getattr(roots[0], "func", roots[0]), "__module__", None))
        self._functions: Counter[str] = Counter()
        self._finds_modules = False
        self._pending: list[Any] = []
        self._classes: dict[int, Class] = {}
        #: The user's loose objects, each with how many of the `_chains` have been tried on it.
        self._loose: list[tuple[Any, int]] = []
        self._chains: dict[tuple[Step, ...], None] = {}
        self._optional: set[str] = set()
        self._reflective = False
        self._strings: set[str] = set()
        self._evaluated: dict[int, dict[str, Any]] = {}
        self._seen: set[Hashable] = set()
        self._loosen(*roots)
        while self._pending:
            while self._pending:
                self._visit(self._pending.pop())
            self._spread()

    def may_read(self, names: set[str]) -> set[str]:
        """Those of these attributes that the code may ask of an argument."""
        named = {steps[0][1] for steps in self._chains}
        return {name for name in names if name in named or (self._reflective and not name.startswith("_"))}

    def _guard(self, kind: Any, owner: Any, key: Any = None) -> None:
        self.spots[kind, id(owner), key] = Spot(kind, owner, key)

    def _item(self, names: dict[Any, Any], key: Any) -> Any:
        self._guard("item", names, key)
        return dict.get(names, key, _ABSENT)

    def _loosen(self, *values: Any) -> None:
        for value in values:
            if (kind := type(value)) is str:
                self._strings.add(value)
            elif kind not in _ATOMS and value is not _ABSENT and id(value) not in self.kept:
                self.kept[id(value)] = value
                self._pending.append(value)

    def _class(self, value: Any) -> Class:
        """The `Class` of a value's type, or of the value itself if it is a class."""
        kind = value if issubclass(type(value), type) else type(value)
        return self._classes.get(id(kind)) or self._classes.setdefault(id(kind), Class(kind, self._libraries))

    def _is_new(self, *key: Hashable) -> bool:
        return key not in self._seen and not self._seen.add(key)  # type: ignore[func-returns-value]

    # Code

    def _function(self, fn: FunctionType) -> None:
        if is_library(fn.__globals__, self._libraries):  # a decorator's wrapper has the user's function in its closure
            cells = [member for cell in fn.__closure__ or () for member in gc.get_referents(cell)]
            keeps_state = fn.__globals__["__name__"] == "functools"
            self._loosen(*(cell for cell in cells if keeps_state or callable(cell)))
            if fn is os.getenv:
                self._loosen(os.environ)
            return
        if is_installed(fn.__globals__) and (top := package(fn.__globals__.get("__name__"))) != self._home:
            self._functions[top] += 1
            if self._functions[top] > _MOST_FUNCTIONS:
                raise _IsLibrary(top)
        code, found = fn.__code__, reads(fn.__code__, self._coverage)
        for name in ["__code__", "__defaults__", "__kwdefaults__"][: 3 if code.co_kwonlyargcount else 2]:
            self._guard("attribute", fn, name)
        self._loosen(fn.__defaults__, fn.__kwdefaults__)
        self._loose.append((fn, 0))
        cells_of = dict(zip(code.co_freevars, fn.__closure__ or (), strict=True))
        for root, name, steps in found.chains:
            if root == "any":
                self._chains[steps] = None
            elif root == "global":
                self._follow(self._item(fn.__globals__, name), steps)
            else:
                self._guard("members", cells_of[name])
                self._follow(next(iter(gc.get_referents(cells_of[name])), _ABSENT), steps)
        for name, dots in found.modules:
            if dots and fn.__globals__.get("__package__"):
                name = resolve_name("." * dots + name, fn.__globals__["__package__"])
            self._loosen(self._item(sys.modules, name), sys.modules.get(package(name)))
        if not {"eval", "exec", "globals", "query"}.isdisjoint(found.names):
            self._evaluated[id(fn.__globals__)] = fn.__globals__
        self._finds_modules |= not {"__import__", "import_module"}.isdisjoint(found.names)
        self._optional |= found.optional
        self._strings |= found.strings
        self._reflective |= found.reflective
        if "AttributeError" in found.names:
            self._optional.update(chain.steps[0][1] for chain in found.chains if chain.root == "any")
        self.unseeded |= bool(_ENTROPY & found.names or _GENERATORS & found.called_bare)
        self.tests_types |= bool(_TYPE_TESTS & found.names) or found.tests_identity
        self.compares_objects |= found.compares_objects

    def _spread(self) -> None:
        """Try each chain that starts from any value on each loose object that has its first attribute."""
        chains, loose = list(self._chains), self._loose
        self._loose = [(value, len(chains)) for value, _ in loose]
        for value, done in loose:
            of_class, own = self._class(value), namespace(value)
            for steps in chains[done:]:
                if steps[0][1] in own or steps[0][1] in of_class.members:
                    self._follow(value, steps)
            for name in self._optional:
                self._attribute(value, name)
            if (self._reflective or of_class.role is Role.MIXED) and self._is_new("all", id(value)):
                if own is not NO_NAMES and type(value) is not FunctionType:
                    self._guard("members", own)
                for name in [*own, *of_class.members]:
                    if isinstance(name, str) and not name.startswith("__") and type(own.get(name)) is not ModuleType:
                        self._follow(value, (("attribute", name),))
        if self._finds_modules:  # by names that it has as text
            self._loosen(*[self._item(sys.modules, text) for text in self._strings if len(text) < 200])
        for names in self._evaluated.values():  # its text names the globals, or their beginnings
            words = tuple({word for text in self._strings for word in re.findall(r"[^\W\d]\w*", text)})
            for name in [name for name in names if name.startswith(words) and self._is_new(id(names), name)]:
                self._loosen(self._item(names, name))

    # Chains

    def _follow(self, value: Any, steps: tuple[Step, ...]) -> None:
        for kind, key in steps:
            if value is _ABSENT:
                return
            if kind == "attribute":
                value = self._attribute(value, key)
            elif kind == "item":
                value = self._element(value, key)
            elif kind == "set item":
                value = _ABSENT if isinstance(value, (*_CONTAINERS, np.ndarray)) else value
            else:  # only a property or a __setattr__ reads anything for it
                for name in ["__setattr__", key][: 2 if self._class(value).computes(key) else 1]:
                    self._inherited(value, name)
                return
        self._loosen(value)

    def _element(self, value: Any, key: int | str) -> Any:
        kind = type(value)
        if kind is dict:
            return self._item(value, key)
        if kind is tuple and isinstance(key, int) and -len(value) <= key < len(value):
            return value[key]
        self._loosen(value)
        return _ABSENT

    def _attribute(self, value: Any, name: str) -> Any:
        """What `value.name` is, if that is stored. If it is computed, then what computes it is loose."""
        kind = type(value)
        if issubclass(kind, ModuleType):
            return self._of_module(value, name)
        if kind in _CONTAINERS and name in _WRITERS:
            return _ABSENT
        if name == "__class__":
            return kind
        of_class, own = self._class(value), namespace(value)
        if of_class.is_users:
            if of_class.computes(name):
                self._inherited(value, name)
            elif name in own or name in of_class.members or issubclass(kind, type):
                self._guard("attribute", value, name)
                return getattr(value, name, _ABSENT)
            if own is not NO_NAMES:  # what is put here hides a method, or is a cached property's value
                self._loosen(self._item(own, name))
        self._loosen(value)
        return _ABSENT

    def _of_module(self, module: ModuleType, name: str) -> Any:
        names = vars(module)
        self.clock |= names.get("__name__") in _CLOCKS
        if name not in names:
            self._loosen(names.get("__getattr__"))
        elif is_library(names, self._libraries) and (callable(held := names[name]) or type(held) is ModuleType):
            return held if type(held) is ModuleType or held is os.getenv else _ABSENT
        return self._item(names, name)

    def _inherited(self, value: Any, name: str) -> None:
        """Loosen each definition of a method or a property among the bases, as `super` may reach any."""
        if name in (of_class := self._class(value)).members:
            self._loosen(value)
            self.spots["class", id(value)] = Spot("probe", value, partial(type, value))
            if self._is_new(id(of_class), name):
                self._loosen(*[self._item(names, name) for names in of_class.namespaces])

    # Loose values

    def _visit(self, value: Any) -> None:
        kind = type(value)
        if kind is FunctionType:
            self._function(value)
        elif value is sys.modules:
            self._finds_modules = True
        elif kind is np.ufunc:  # np.frompyfunc makes one of the user's function
            self._loosen(*filter(callable, _parts(value, NO_NAMES)))
        elif kind in (operator.attrgetter, operator.methodcaller):
            self._reflective = True
        elif kind is MethodType:
            self._loosen(value.__func__, value.__self__)
        elif kind is BuiltinFunctionType:
            if type(value.__self__) not in _CONTAINERS or value.__name__ not in _WRITERS:
                self._loosen(value.__self__)
        elif issubclass(kind, ModuleType):
            self.clock |= vars(value).get("__name__") in _CLOCKS
            if not is_library(vars(value), self._libraries):
                self._loose.append((value, 0))
        else:
            is_class, of_class = issubclass(kind, type), self._class(value)
            self.clock |= package((value if is_class else kind).__module__) in _CLOCKS or kind is GeneratorType
            if not is_class:
                self._contents(value, of_class.role)
            if of_class.is_users:
                self._loose.append((value, 0))
                if self._is_new("operators", id(of_class), is_class):
                    for name in of_class.operators(constructing=is_class):
                        self._inherited(value, name)

    def _contents(self, value: Any, role: Role) -> None:
        kind, own = type(value), namespace(value)
        self.has_pandas |= package(kind.__module__) == "pandas"
        if issubclass(kind, np.ndarray):
            self._array(value)
            if role is Role.LIBRARYS:  # such as the mask of a masked array
                self._state(value, own)
        elif issubclass(kind, (*_CONTAINERS, tuple, frozenset)):
            self._container(value, own)
            if role is Role.LIBRARYS:  # such as a sparse matrix in the DOK format
                self._attributes(own)
        elif role is Role.GENERATOR:
            self.generators.append(value)
        elif "__wrapped__" in own or kind in (staticmethod, classmethod):
            self._loosen(value.__wrapped__)
            if hasattr(kind, "cache_clear"):  # it returns what it has stored
                self._hidden(value, own)
        elif issubclass(kind, weakref.ref):
            self._loosen(value())
        elif tell := probe(value):
            self.spots["probe", id(value)] = Spot("probe", value, tell)
            self._loosen(value.get(None) if kind is contextvars.ContextVar else None)
        elif role is Role.LIBRARYS:
            self._state(value, own)

    def _array(self, array: np.ndarray) -> None:
        self._guard("numbers", array)
        if array.dtype.hasobject:
            elements = np.ndarray.tolist(np.ndarray.ravel(array))
            self.kept[id(elements)] = elements
            self._members(elements)

    def _container(self, value: Any, own: dict[str, Any]) -> None:
        if isinstance(value, dict) and ("members", id(value), None) in self.changing and len(value) <= 1000:
            # Each item has its own guard, so that a counter among them does not hide the others.
            self.spots["keys", id(value)] = Spot("probe", value, partial(_addresses, value))
            keys = [*dict.keys(value)]
            self.changing |= {("keys", id(value)), *(("item", id(value), key) for key in keys)}
            for key in keys:
                self._item(value, key)
        elif not isinstance(value, tuple | frozenset):
            self._guard("members", value)
        self._members(_parts(value, own))

    def _members(self, members: list[Any]) -> None:
        if not _ATOMS.issuperset(map(type, members)):
            self._loosen(*members)

    def _state(self, value: Any, own: dict[str, Any]) -> None:
        """Guard all that a library's object holds, but for what it caches."""
        self._hidden(value, own)
        self._attributes(own)

    def _hidden(self, value: Any, own: dict[str, Any]) -> None:
        if type(value).__name__.endswith("BlockManager") and hasattr(value, "blocks") and hasattr(value, "axes"):
            for name in ("blocks", "axes"):  # the rest of this part of pandas is caches
                self._guard("attribute", value, name)
                self._loosen(getattr(value, name))
        elif hidden := _parts(value, own):
            self._guard("members", value)
            self._members(hidden)

    def _attributes(self, own: dict[str, Any]) -> None:
        for name in list(own):
            if "cache" not in name:
                self._loosen(self._item(own, name))


def _addresses(names: dict[Any, Any]) -> list[int]:
    """The ids of its keys, which the guards of its items keep alive. Comparing traced keys would record an op."""
    return [*map(id, dict.keys(names))]


def _parts(value: Any, own: dict[str, Any]) -> list[Any]:
    """What an object refers to, beside its class and the dict of its attributes."""
    return [part for part in gc.get_referents(value) if part is not own and part is not type(value)]
