"""`gr.value_and_grad` on a method: each instance has a function of its own, and so traces of its own."""

from collections.abc import Callable
from functools import lru_cache, wraps
from types import MethodType
from typing import Any

from gradrace.function.classes import NO_NAMES, namespace
from gradrace.function.names import positional_names
from gradrace.function.statics import Identity

#: A trace's guards refer to the instance. So it keeps its functions itself, under this name, and they go with it.
KEY = "_gradrace_methods"
#: An instance with no `__dict__` cannot, so this module keeps the functions of this many recently used ones.
MOST_KEPT = 64


class _Functions:
    def __init__(self, instance: Any) -> None:
        self.instance = instance
        self.bound: dict[Method, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """A deep copy or a pickle of the instance has None in its place."""
        return type(None), ()


@lru_cache(maxsize=MOST_KEPT)
def _kept(instance: Identity) -> _Functions:
    return _Functions(instance.value)


def _functions(instance: Any) -> _Functions:
    if (own := namespace(instance)) is NO_NAMES:
        return _kept(Identity(instance))
    functions = own.get(KEY)
    if functions is None or functions.instance is not instance:  # a shallow copy has those of its original
        functions = own[KEY] = _Functions(instance)
    return functions


def is_method(fn: Any) -> bool:
    """Any other function may be an attribute of a class too, and gets no instance."""
    return not isinstance(fn, staticmethod | MethodType) and positional_names(fn)[:1] in (["self"], ["cls"])


class Method:
    """`make` turns the function, once it is bound, into what the user calls."""

    def __init__(self, fn: Callable[..., Any], make: Callable[[MethodType], Any], *, of_class: bool) -> None:
        self._fn, self._make, self._of_class = fn, make, of_class

        @wraps(fn)
        def unbound(instance: Any, /, *args: Any, **named: Any) -> Any:
            return self.bound(instance)(*args, **named)

        self._unbound = unbound

    def get(self, instance: Any, owner: type | None) -> Any:
        if self._of_class:
            return self.bound(owner or type(instance))
        return self._unbound if instance is None else self.bound(instance)

    def bound(self, instance: Any) -> Any:
        bound = _functions(instance).bound
        return bound.get(self) or bound.setdefault(self, self._make(MethodType(self._fn, instance)))


def recipe(descriptor: Any, instance: Any) -> tuple[Any, ...]:
    """How to pickle a bound function. The class that defines it is named, as a subclass may override it."""
    for owner in [*type(instance).__mro__, *(instance.__mro__ if isinstance(instance, type) else ())]:
        for name, member in vars(owner).items():
            if _descriptor(member) is descriptor:
                return _found, (owner, name, instance)
    raise TypeError(f"cannot pickle {descriptor.__name__}, which is no longer a method of its class")


def _found(owner: type, name: str, instance: Any) -> Any:
    return _descriptor(vars(owner)[name])._method.bound(instance)


def _descriptor(member: Any) -> Any:
    """The `ValueAndGrad` behind a class's attribute, which `classmethod` or `gr.grad` may have wrapped."""
    member = member.__func__ if isinstance(member, classmethod) else member
    return namespace(member).get("_of", member)
