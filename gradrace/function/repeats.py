"""A sampler makes one kind of call over and over. Native code recognises it by the patterns that are made here.

A `Repeat` stands for the calls that a `Call` would read alike, and for which the trace would check nothing but its
guards and the numbers. It serves no other.
"""

from collections.abc import Callable, Hashable, Iterator
from functools import partial
from operator import methodcaller
from typing import TYPE_CHECKING, Any

import numpy as np

from gradrace._rust import Pattern, Program, Repeat, Repeating
from gradrace.compiled.backend import Floats
from gradrace.function import trees
from gradrace.function.arguments import Call, Leaf
from gradrace.function.names import Param
from gradrace.function.sharing import twins
from gradrace.function.statics import Statics
from gradrace.function.trace import Trace

if TYPE_CHECKING:
    from optree import PyTreeSpec

#: How many kinds of call a function keeps.
KINDS = 8
#: Of the calls that a trace serves in full, the first and then one in this many is made a `Repeat`. Making one costs
#: more than a call, and is wasted if there are more kinds of call than are kept.
RARELY = 32

_NUMBERS = {bool, int, float, np.float64, np.float32, np.int64, np.int32}
_DTYPES = {np.dtype(kind) for kind in _NUMBERS}
_CONSTANTS = {type(None), bool, int, float, str}
#: A part of a tree that lies deeper is left to optree.
_DEPTH = 32


class Products(Repeating):
    """The calls of `f.hvp` that native code takes, with `v` as a last keyword. It gives None for any other."""

    V = "<v>"
    _known: tuple[Repeat, ...] = ()

    def _call_in_full(self, /, *args: Any, **named: Any) -> None: ...

    def learn(self, call: Call, trace: Trace) -> None:
        assert trace.compiled
        program = None if trace.checks_numbers else trace.compiled._derivatives.hvp_program
        if program and (new := repeat(call, trace, program)):
            self._known = new, *self._known[: KINDS - 1]


def repeat(call: Call, trace: Trace, of_products: Program | None = None) -> Repeat | None:
    """The calls like one that the trace has just served, unless they need more checks or have rarer types."""
    if not trace.settled or trace.changed or call.foreign or call.patterns or call.namedtuples:
        return None
    if any(tree.odd_keys for tree in call.trees) or (trace.compares_objects and twins(call.given)):
        return None
    for value in map(call.given.get, call.arrays):
        if not (value.dtype in _DTYPES if type(value) is np.ndarray else type(value) in _NUMBERS):
            return None
        if type(value) is bool and trace.tests_types:
            return None
    patterns = {param: _of_argument(call, param) for param in call.given if not isinstance(param, tuple)}
    positional = [pattern for param, pattern in patterns.items() if isinstance(param, int)]
    named = [(param, pattern) for param, pattern in patterns.items() if isinstance(param, str)]
    guards = [guards for guards in (trace.watch.own_guards, trace.watch.guards) if guards]
    single = call.dtype == np.float32
    keywords, kernel = call.keywords, of_products or _kernel(call, trace)
    if of_products:
        keywords, named = (*keywords, Products.V), [*named, (Products.V, positional[0])]
    return Repeat(positional, keywords, named, trace.compares_objects, guards, kernel, single, bool(of_products))


def _of_argument(call: Call, param: Param) -> Pattern:
    if found := call.tree(param):
        return _of_tree(call, call.given[param], found[1], iter(found[0].leaves), _DEPTH)
    return _of_leaf(call, param)


def _of_tree(call: Call, value: Any, spec: "PyTreeSpec", leaves: Iterator[Leaf], depth: int) -> Pattern:
    if spec.is_leaf():
        return _of_leaf(call, next(leaves))

    def of_plain(plain: Any) -> Pattern:
        items = zip(plain.values() if type(plain) is dict else plain, spec.children(), strict=True)
        return Pattern(type(plain).__name__, plain, [_of_tree(call, *item, leaves, depth - 1) for item in items])

    if depth and type(value) in (dict, list, tuple):
        return of_plain(value)
    if depth and trees.is_its_dict(value):
        return Pattern("tree", value, [of_plain(vars(value))], [_its_dict, partial(_with_dict, type(value))])
    own = [_of_leaf(call, next(leaves)) for _ in range(spec.num_leaves)]
    return Pattern("tree", value, own, [partial(_opened, spec), spec.unflatten])


def _of_leaf(call: Call, leaf: Leaf) -> Pattern:
    value = call.given[leaf]
    if leaf in call.arrays:
        return Pattern("array" if type(value) is np.ndarray else "number", value)
    if type(value) in _CONSTANTS:
        return Pattern("constant", value)
    return Pattern("tested", value, [], [partial(_has_key, call.function.statics, leaf, call.keys[leaf])])


def _opened(spec: "PyTreeSpec", tree: Any) -> list[Any] | None:
    leaves, its_spec = trees.flatten_known(tree)
    return leaves if its_spec == spec else None


def _its_dict(value: Any) -> list[dict[str, Any]]:
    return [vars(value)]


def _with_dict(kind: type, items: list[dict[str, Any]]) -> Any:
    return trees.with_attributes(kind, items[0])


def _has_key(statics: Statics, leaf: Leaf, key: Hashable, value: Any) -> bool:
    return statics.key(leaf, value) == key


def _kernel(call: Call, trace: Trace) -> Program | Callable[[Floats], Any]:
    """The native program, if that is all there is to a call."""
    compiled, aux = trace.compiled, trace.aux
    assert compiled is not None and trace.graph is not None
    if isinstance(program := compiled._backend.direct, Program) and not (aux or trace.checks_numbers):
        return program
    n = trace.graph.n_inputs
    like_x = methodcaller("reshape", call.arrays[0].shape) if 0 in call.arrays else call.structure(()).filled

    def run(numbers: Floats) -> tuple[Any, Any] | None:
        point, data = numbers[:n], numbers[n:]
        if trace.doubts(data):
            return None
        value, grad = compiled(point, data) if data.size else compiled(point)
        if not aux:
            return None if trace.foreign and value != value else (value, like_x(grad))
        extra = aux.values(point, data)
        if trace.foreign and (value != value or np.isnan(extra).any()):
            return None
        return (value, aux.tree(extra)), like_x(grad)

    return run
