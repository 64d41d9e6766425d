"""A *tree* is dicts, tuples, lists and dataclasses, nested to any depth. optree takes it apart and rebuilds it."""

import atexit
import dataclasses
import json
import math
import warnings
from collections import OrderedDict, defaultdict, deque
from contextlib import ExitStack, suppress
from enum import Enum
from functools import cache, lru_cache, partial
from types import ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gradrace._rust import Var
from gradrace.function.methods import KEY
from gradrace.function.names import Param, Path

if TYPE_CHECKING:
    from optree import PyTreeSpec

#: Leaves that are no numbers, and are handed on as they are.
NON_NUMBERS = (type(None), str, bytes, Enum)

_NAMESPACE = "gradrace"
_COMMON = {dict, np.ndarray, float, np.float64, int, str}
_NUMBERS = (int, float, np.integer, np.floating, np.bool_, Var)
_ARRAY_PROTOCOLS = ("__array__", "__array_interface__", "__array_struct__", "__float__", "__getitem__")


@cache
def _optree() -> ModuleType:
    """Import optree on first use, so that a program that has only arrays does not wait for it."""
    import optree

    # By default, dicts that differ only in their order have one structure. A function may tell them apart.
    stack = ExitStack()
    stack.enter_context(optree.dict_insertion_ordered(True, namespace=_NAMESPACE))
    atexit.register(stack.close)
    return optree


def _fields(value: Any) -> tuple[list[Any], tuple[str, ...], tuple[str, ...]]:
    state: Any = vars(value) if type(value) is SimpleNamespace else object.__getstate__(value)
    own, slots = state if type(state) is tuple else (state, {})
    held = {**(value._asdict() if is_namedtuple(value) else {}), **(own or {}), **slots}
    held.pop(KEY, None)
    return list(held.values()), tuple(held), tuple(held)


def _rebuilt(kind: Any, names: tuple[str, ...], values: Any) -> Any:
    """It skips the constructor and `__post_init__`, which ran on these values already, and might reject a gradient."""
    return with_attributes(kind, dict(zip(names, values, strict=True)))


def with_attributes(kind: Any, held: dict[str, Any]) -> Any:
    if issubclass(kind, tuple):
        value: Any = tuple.__new__(kind, [held.pop(name) for name in kind._fields])
    else:
        value = SimpleNamespace() if kind is SimpleNamespace else object.__new__(kind)
    for name, part in held.items():
        object.__setattr__(value, name, part)
    return value


@lru_cache(maxsize=1024)
def _has_fields(kind: type) -> bool:
    """Whether it is a dataclass, a SimpleNamespace or a subclass of a namedtuple. If so, register it with optree."""
    is_heir = issubclass(kind, tuple) and hasattr(kind, "_asdict") and "_asdict" not in vars(kind)
    if kind is not SimpleNamespace and not dataclasses.is_dataclass(kind) and not is_heir:
        return False
    optree = _optree()
    with suppress(ValueError), warnings.catch_warnings(action="ignore"):  # it is known already, or is a namedtuple
        optree.register_pytree_node(
            kind, _fields, partial(_rebuilt, kind), path_entry_type=optree.GetAttrEntry, namespace=_NAMESPACE
        )
    return True


def is_its_dict(value: Any) -> bool:
    """Whether the items of a container are just those of its `vars`, and so for any of its class with those names."""
    kind: type = type(value)
    if not _has_fields(kind) or isinstance(value, tuple) or any(vars(base).get("__slots__") for base in kind.__mro__):
        return False
    return [*getattr(value, "__dict__", [None])] == [*_fields(value)[1]]


def is_namedtuple(value: Any) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_fields")


def is_container(value: Any) -> bool:
    kind: type = type(value)
    return kind in (dict, list, tuple, OrderedDict, defaultdict, deque) or _has_fields(kind) or is_namedtuple(value)


def is_never_an_array(value: Any) -> bool:
    """Whether it is a container that numpy does not convert."""
    kind: type = type(value)
    if kind in (dict, OrderedDict, defaultdict):
        return True
    return _has_fields(kind) and not any(hasattr(kind, name) for name in _ARRAY_PROTOCOLS)


def _shape(value: Any) -> tuple[int, ...] | None:
    """The shape of nested lists or tuples of numbers, or None if they are no array."""
    if type(value) not in (list, tuple) or not value:
        return None
    if all(issubclass(kind, _NUMBERS) for kind in set(map(type, value))):
        return (len(value),)
    inner = _shape(value[0])
    return (len(value), *inner) if inner and all(_shape(part) == inner for part in value[1:]) else None


def _is_an_array(value: Any) -> bool:
    kind: type = type(value)
    return kind not in _COMMON and not _has_fields(kind) and _shape(value) is not None


def _meet(value: Any) -> bool:
    is_container(value)  # which shows optree a new dataclass
    return False


def flatten(tree: Any) -> tuple[list[Any], "PyTreeSpec"]:
    """The leaves and the structure of an argument. Inside it, a list or a tuple of numbers is one leaf."""
    is_leaf = _is_an_array if type(tree) not in (list, tuple) else lambda part: part is not tree and _is_an_array(part)
    return _optree().tree_flatten(tree, is_leaf, none_is_leaf=True, namespace=_NAMESPACE)


def flatten_all(tree: Any) -> tuple[list[Any], "PyTreeSpec"]:
    """As `flatten`, but each number of a list is a leaf, as it must be in a result."""
    return _optree().tree_flatten(tree, _meet, none_is_leaf=True, namespace=_NAMESPACE)


def flatten_known(tree: Any) -> tuple[list[Any], "PyTreeSpec"]:
    """As `flatten_all`, but quicker, since it registers no new dataclass. An unknown one is a leaf."""
    return _optree().tree_flatten(tree, none_is_leaf=True, namespace=_NAMESPACE)


def nodes(tree: Any) -> list[Any]:
    """Its containers and its leaves."""
    found: list[Any] = []

    def note(node: Any) -> bool:
        found.append(node)
        return _meet(node)

    _optree().tree_flatten(tree, note, namespace=_NAMESPACE)
    return found


def stray_keys(tree: Any, like: Any) -> list[Any]:
    """The keys of the tree's dicts that no dict in `like` has."""
    own, known = ({key: 0 for node in nodes(one) if isinstance(node, dict) for key in node} for one in (tree, like))
    return [key for key in own if key not in known]


def codes(spec: "PyTreeSpec") -> list[str]:
    """What follows the name of a tree to reach each leaf, such as `["layers"][0].bias`."""

    def code(step: Any) -> str:
        is_text = isinstance(step, _optree().MappingEntry) and type(step.entry) is str
        return f"[{json.dumps(step.entry, ensure_ascii=False)}]" if is_text else step.codify()

    return ["".join(map(code, steps)) for steps in spec.accessors()]


def makers(spec: "PyTreeSpec") -> list[Any]:
    """The classes of its containers, and the factories of its defaultdicts. A function may run their code."""
    found: list[Any] = []

    def note(kind: type, about: Any, _: Any) -> None:
        found.extend([kind, about[0]] if kind is defaultdict else [kind])

    spec.walk([None] * spec.num_leaves, note)
    return found


def _is_derived(step: Any) -> bool:
    """Whether it leads to an attribute of a dataclass that was computed, and not given."""
    if not dataclasses.is_dataclass(step.type):
        return False
    field = step.type.__dataclass_fields__.get(step.entry)
    return field is None or (not field.init and hasattr(step.type, "__post_init__"))


class Structure:
    """A tree whose arrays lie one after another in a flat one. `shapes` has theirs, by their numbers as leaves."""

    def __init__(self, spec: "PyTreeSpec", shapes: dict[int, tuple[int, ...]]) -> None:
        self._spec, start = spec, 0
        self._parts = [(k, start, start := start + math.prod(shape), shape) for k, shape in shapes.items()]

    def filled(self, flat: NDArray[Any], leaves: list[Any] | None = None) -> Any:
        """The tree whose arrays are cut from the last axis of `flat`. Its other leaves are those given, or None."""
        leaves = leaves or [None] * self._spec.num_leaves
        outer = flat.shape[:-1]
        for k, start, end, shape in self._parts:
            if outer or len(shape) > 1:
                leaves[k] = flat[..., start:end].reshape(outer + shape)
            else:
                leaves[k] = flat[start:end] if shape else flat.item(start)
        return self._spec.unflatten(leaves)

    def squared(self, flat: NDArray[Any]) -> Any:
        """As `filled`, from the last two axes: a tree with a whole tree in place of each array."""
        leaves = [None] * self._spec.num_leaves
        for k, start, end, shape in self._parts:
            leaves[k] = self.filled(flat[..., start:end, :].reshape(*flat.shape[:-2], *shape, flat.shape[-1]))
        return self._spec.unflatten(leaves)


class Tree:
    """The structure of an argument, and what follows from that alone. A leaf goes by its argument and its number."""

    def __init__(self, param: Param, spec: "PyTreeSpec", static: tuple[Path, ...]) -> None:
        accessors = spec.accessors()
        self.leaves = [(param, k) for k in range(spec.num_leaves)]
        #: The names of each step to each leaf. A namedtuple's field has two.
        self._steps = [[(step.entry, getattr(step, "field", step.entry)) for step in steps] for steps in accessors]
        self.static = {leaf for path in static for leaf in self.under(path)}
        #: The static paths that lead to nothing.
        self.strays = [path for path in static if not self.under(path)]
        #: Whether a dict has keys that are not text, which may be equal and yet differ, or have attributes.
        self.odd_keys = any(
            isinstance(step, _optree().MappingEntry) and type(step.entry) is not str
            for steps in accessors
            for step in steps
        )
        owners = {
            leaf: next((steps.path[:depth] for depth, step in enumerate(steps) if _is_derived(step)), None)
            for leaf, steps in zip(self.leaves, accessors, strict=True)
            if param == 0 and leaf not in self.static
        }
        given = {leaf for leaf, owner in owners.items() if owner is None}
        #: The leaves that a dataclass in the first argument may have computed from others that get a gradient.
        self.derived = {leaf for leaf, owner in owners.items() if owner is not None and given & {*self.under(owner)}}

    def under(self, path: Path) -> list[tuple[Param, int]]:
        def leads(steps: list[tuple[Any, Any]]) -> bool:
            return len(path) <= len(steps) and all(key in names for key, names in zip(path, steps, strict=False))

        return [leaf for leaf, steps in zip(self.leaves, self._steps, strict=True) if leads(steps)]


tree_of = lru_cache(maxsize=4096)(Tree)
