"""Arguments that share memory. A trace keeps them apart, which matters if the function changes one in place."""

from collections.abc import Iterable, Mapping
from operator import is_
from typing import Any

import numpy as np

from gradrace.function import trees
from gradrace.function.arguments import Call, Leaf
from gradrace.function.classes import NO_NAMES, namespace
from gradrace.function.names import Param


class Snapshot:
    """The traced arrays and the trees that a function is about to get."""

    def __init__(self, arrays: dict[Leaf, Any], containers: dict[Param, Any]) -> None:
        held = {leaf: np.asarray(array) for leaf, array in arrays.items() if isinstance(array, np.ndarray)}
        self._arrays = {leaf: (array, array.copy()) for leaf, array in held.items()}
        self._trees = {param: (tree, *trees.flatten_all(tree)) for param, tree in containers.items()}

    def changed(self) -> list[Leaf]:
        # The bytes of an array of objects are their addresses.
        found = [leaf for leaf, (array, before) in self._arrays.items() if array.tobytes() != before.tobytes()]
        for param, (tree, leaves, spec) in self._trees.items():
            now, its_spec = trees.flatten_all(tree)
            found += [param] * (its_spec != spec or not all(map(is_, now, leaves)))
        return found


def shared(call: Call, changed: list[Leaf], outside: Iterable[Any]) -> Leaf | None:
    """One of the `changed` leaves that shares memory with another leaf, or with something that the function reads."""
    held = [part for param, given in call.given.items() if not isinstance(param, tuple) for part in _parts(given)]
    held += outside
    ids, arrays = [*map(id, held)], [part for part in held if isinstance(part, np.ndarray)]
    for leaf in changed:
        for part in _parts(call.given[leaf]):
            if not isinstance(part, np.ndarray):
                if ids.count(id(part)) > 1:
                    return leaf
            elif leaf in call.arrays and sum(np.shares_memory(part, other) for other in arrays) > 1:
                return leaf
    return None


def _parts(value: Any) -> list[Any]:
    """The arrays in it, and the containers that can change, once for each time that they occur."""
    if isinstance(value, np.ndarray):
        return [value]
    found: list[Any] = []
    for part in trees.nodes(value):
        if hasattr(type(part), "__array__") and not isinstance(part, np.generic):
            found.append(np.asarray(part))
        elif trees.is_container(part) and not isinstance(part, tuple):
            found += [part] if isinstance(part, dict) or (own := namespace(part)) is NO_NAMES else [own]
    return found


def twins(values: Mapping[Any, Any]) -> dict[Any, Any]:
    """From each key to an earlier one that has the same array. A function may ask if one `is` the other."""
    first: dict[int, Any] = {}
    found = {key: first.setdefault(id(value), key) for key, value in values.items() if type(value) is np.ndarray}
    return {key: earlier for key, earlier in found.items() if key != earlier}
