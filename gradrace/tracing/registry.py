"""The rules: a rule is what the tracer runs in place of a function of numpy's or scipy's.

The rules of functions that stand for one op come from the op table. Other modules add theirs with `traces`.
"""

import sys
from collections.abc import Callable
from functools import lru_cache, partial
from pkgutil import resolve_name
from typing import Any, TypeVar

import numpy as np

from gradrace.graph.ops import TABLE
from gradrace.tracing.array import apply

Rule = TypeVar("Rule", bound=Callable[..., Any])

#: The elementwise ops, keyed by the names of their functions, so that scipy need not be imported.
OP_OF = {op.function.rpartition(".")[2]: op.name for op in TABLE.values() if op.function and op.arity}

#: Those that stand for a function of numpy's, keyed by the function itself.
NUMPY_OPS = {resolve_name(op.function): op for op in TABLE.values() if op.function.startswith("numpy.") and op.arity}

#: A key is a function that numpy hands over, the name of a ufunc, or that of its method, such as "add.reduce".
RULES: dict[Any, Callable[..., Any]] = {name: partial(apply, op) for name, op in OP_OF.items()}

#: The module that registered each key with `traces`. `catalogue.py` groups the functions by it.
HOMES: dict[Any, str] = {}

_LIBRARIES = ("numpy", "numpy._core.umath", "scipy.special", "scipy.special._ufuncs")


def traces(*keys: Any) -> Callable[[Rule], Rule]:
    """Register a rule, which takes the function's own parameters. A rule for `reduce` reduces the last axis."""
    HOMES.update(dict.fromkeys(keys, sys._getframe(1).f_globals["__name__"].rpartition(".")[2]))

    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(keys, rule))
        return rule

    return register


@lru_cache(maxsize=256)
def name_of(ufunc: np.ufunc) -> str:
    """Anyone can make a ufunc that is called `exp`, so only numpy's and scipy's own go by their names."""
    homes = [vars(sys.modules[home]) for home in _LIBRARIES if home in sys.modules]
    names = (name for name in (*RULES, ufunc.__name__) if any(home.get(name) is ufunc for home in homes))
    return next(names, f"the ufunc {ufunc.__name__!r}, which is neither numpy's nor scipy's")
