"""What the distributions of `stats` share: scipy's ways to call them, a location, a scale and a support."""

from collections.abc import Callable
from functools import partial, reduce, update_wrapper
from math import inf, nan
from operator import and_
from typing import Any

import numpy as np

from gradrace.scipy._operands import floats, is_just, is_traced, select

Function = Callable[[Any], Any]
#: The methods of a distribution whose parameters are given, by name.
Methods = dict[str, Function]


class Distribution:
    """Decorates a function from parameters to methods. Work that it does outside the methods serves all points."""

    def __init__(self, define: Callable[..., Methods], *methods: str) -> None:
        update_wrapper(self, define, updated=())
        self._define, self._name, self._methods = define, define.__name__, methods

    def __call__(self, *args: Any, **options: Any) -> "Frozen":
        return Frozen(self, [*map(_parameter, args)], {name: _parameter(value) for name, value in options.items()})

    def __getattr__(self, method: str) -> Callable[..., Any]:
        self._check(method)
        return partial(self._call, method)

    def _call(self, method: str, /, *args: Any, **options: Any) -> Any:
        point = {name: options.pop(name) for name in ("x", "k", "q") if name in options}
        return self(*args[1:], **options)._call(method, *args[:1], **point)

    def _check(self, method: str) -> None:
        if method not in self._methods:
            raise AttributeError(
                f"gradrace.scipy.stats.{self._name} has {', '.join(self._methods)}, and not {method!r}: for plain "
                f"numbers, use scipy.stats.{self._name}"
            )

    def __dir__(self) -> tuple[str, ...]:
        return self._methods

    def __reduce__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"gradrace.scipy.stats.{self._name}"


def _parameter(value: Any) -> Any:
    return None if value is None else floats(value)


class Frozen:
    """A distribution with copies of its parameters. `value_and_grad` counts on gradrace's objects never changing."""

    def __init__(self, distribution: Distribution, args: list[Any], options: dict[str, Any]) -> None:
        self._distribution, self._args, self._options = distribution, args, options
        with np.errstate(all="ignore"):
            self._methods = distribution._define(*args, **options)

    def __getattr__(self, method: str) -> Callable[..., Any]:
        self._distribution._check(method)
        return partial(self._call, method)

    @np.errstate(all="ignore")
    def _call(self, method: str, /, *args: Any, **point: Any) -> Any:
        name = "k" if method.endswith("pmf") else "q" if method in ("ppf", "isf") else "x"
        if len(args) + len(point) != 1 or point.keys() - {name}:
            raise TypeError(f"{self._distribution}.{method} takes one array of points, {name}")
        return self._methods[method](floats(*args, *point.values()))

    def __dir__(self) -> tuple[str, ...]:
        return self._distribution._methods

    def __reduce__(self) -> tuple[Any, ...]:
        return Frozen, (self._distribution, self._args, self._options)


def having(*methods: str) -> Callable[[Callable[..., Methods]], Distribution]:
    return lambda define: Distribution(define, *methods)


continuous, discrete = having("logpdf", "pdf"), having("logpmf", "pmf")


def with_exp(name: str, logarithm: Function) -> Methods:
    return {f"log{name}": logarithm, name: lambda x: np.exp(logarithm(x))}


def standard(x: Any, loc: Any, scale: Any = 1) -> Any:
    """`(x - loc) / scale`, with no ops for a plain `loc` of 0 or a plain `scale` of 1."""
    shifted = x if is_just(loc, 0) else x - loc
    return shifted if is_just(scale, 1) else shifted / scale


def on_the_line(cost: Function, constant: Any, loc: Any, scale: Any) -> Methods:
    """The density exp(constant - cost(z)) of z = (x - loc) / scale. A scale of 0 or less gives NaN with no check."""
    constant = standard(constant, np.log(scale))
    return with_exp("pdf", lambda x: constant - cost(standard(x, loc, scale)))


def bounded(cost: Function, constant: Any, outside: Function, loc: Any, scale: Any, *positive: Any) -> Methods:
    """As `on_the_line`, but 0 where `outside(z)` holds. The last arguments are parameters that must be positive."""
    logpdf = _guarded(standard(constant, np.log(scale)), [parameter > 0 for parameter in (scale, *positive)])
    return with_exp("pdf", lambda x: logpdf(outside(z := standard(x, loc, scale)), cost(z)))


def counting(cost: Function, constant: Any, most: Any, loc: Any, *valid: Any) -> Methods:
    """The mass exp(constant - cost(k)) at each whole k = x - loc from 0 to `most`. A count has no slope."""
    guarded = _guarded(constant, list(valid))

    def logpmf(x: Any) -> Any:
        whole = np.floor(k := standard(x, loc))
        return guarded((whole if is_just(most, inf) else np.minimum(whole, most)) < abs(k), cost(whole))

    return with_exp("pmf", logpmf)


def _guarded(constant: Any, conditions: list[Any]) -> Callable[[Any, Any], Any]:
    """The parameters are checked once, and a point then costs one selection. A NaN is not outside, so it stays."""
    valid = reduce(and_, [one for one in conditions if is_traced(one) or not is_just(one, True)] or [True])
    constant, nothing = select(valid, constant, nan), select(valid, -inf, nan)
    return lambda outside, cost: select(outside, nothing, constant - cost)
