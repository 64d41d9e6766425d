"""What the jax engines share: jax's op for each of ours, and the settings that a call runs under."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax._src.xla_bridge import backends_are_initialized
from jax.experimental.compilation_cache import compilation_cache
from jax.scipy import special

from gradrace import Graph
from gradrace.engines._names import ELEMENTARY, as_in_numpy, namesakes

#: Up to this many operands, binary ops measure faster than a stack and a reduction.
_FEW = 4

_ASYNC = "jax_cpu_enable_async_dispatch"

#: XLA's older loop emitters compile in about two thirds of the time, and their code is as fast. jax 0.12 has lost
#: them. There its preset cuts the longest compiles to a third or less, for calls that take up to 1.7 times as long.
#: The releases that have both gain nothing by it.
_QUICK_COMPILES: list[dict[str, Any]] = [
    {"xla_cpu_use_fusion_emitters": False},
    {"xla_cpu_opt_preset": "CPU_OPT_PRESET_FAST_COMPILE"},
]


def _pow(a: Array, b: Any) -> Array:
    """jax turns x**2 into x*x, and the like, only if the exponent is a Python int."""
    whole = isinstance(b, np.floating) and b.is_integer() and abs(b) <= 64
    return jnp.pow(a, int(b) if whole else b)


def _sum(*terms: Array) -> Array:
    return reduce(jnp.add, terms) if len(terms) <= _FEW else jnp.stack(terms).sum()


def _dot(*args: Array) -> Array:
    left, right = args[: len(args) // 2], args[len(args) // 2 :]
    if len(args) <= _FEW:
        return _sum(*map(jnp.multiply, left, right))
    return jnp.dot(jnp.stack(left), jnp.stack(right))


# jax's own functions are each under jit. So are those composed here, so that any op is one dispatch.
EXTRA_RULES: dict[str, Callable[..., Any]] = {
    **as_in_numpy(jnp, f"{ELEMENTARY} hypot log2 log10 cbrt sinc remainder"),
    **{op: jax.jit(rule) for op, rule in as_in_numpy(special, "gamma betaln logit log_ndtr ndtri").items()},
    "gammaln": lax.lgamma,
    "digamma": lax.digamma,
    "erfinv": lax.erf_inv,
    "amax": jax.jit(lambda *args: jnp.stack(args).max()),
    "amin": jax.jit(lambda *args: jnp.stack(args).min()),
}

RULES: dict[str, Callable[..., Any]] = {
    **namesakes(jnp),
    **EXTRA_RULES,
    "stop_gradient": lax.stop_gradient,
    "sub": jnp.subtract,
    "mul": jnp.multiply,
    "div": jnp.divide,
    "pow": _pow,
    "neg": jnp.negative,
    "lt": jax.jit(lambda a, b: (a < b).astype(a.dtype)),
    "le": jax.jit(lambda a, b: (a <= b).astype(a.dtype)),
    "erf": lax.erf,
    "erfc": lax.erfc,
    "sigmoid": jax.nn.sigmoid,
    "softplus": jax.nn.softplus,
    "where": jnp.where,
    "sum": jax.jit(_sum),
    "dot": jax.jit(_dot),
    "logsumexp": jax.jit(lambda *args: jax.nn.logsumexp(jnp.stack(args))),
    "softmax": jax.jit(lambda *args: jnp.unstack(jax.nn.softmax(jnp.stack(args)))),
}


def value_and_grad(graph: Graph, dtype: str) -> Callable[[Sequence[Any]], tuple[Array, Sequence[Array]]]:
    """A function of a sequence of scalars. Indexing one array would make a full-size gradient for each."""
    with np.errstate(over="ignore"):
        constants = list(graph.constants.astype(dtype))
    return jax.value_and_grad(lambda inputs: jnp.asarray(graph.interpret(RULES, inputs, constants)))


@cache
def _start() -> tuple[Any, bool]:
    """The CPU device, and whether it was started here.

    A result is always read at once, so handing the work to another thread only adds to a call. jax reads that switch
    as it starts, and never again. So a program that has already used jax keeps the dispatch that it has.
    """
    ours, before = not backends_are_initialized(), jax.config.read(_ASYNC)
    jax.config.update(_ASYNC, False)
    try:
        return jax.devices("cpu")[0], ours
    finally:
        jax.config.update(_ASYNC, before)


def cpu() -> Any:
    return _start()[0]


@cache
def options() -> dict[str, Any]:
    """The first of `_QUICK_COMPILES` that this XLA knows."""
    with jax.default_device(cpu()), uncached():
        for candidate in _QUICK_COMPILES:
            try:
                jax.jit(lambda: 0).lower().compile(candidate)
            except jax.errors.JaxRuntimeError as error:
                if "No such compile option" not in str(error):
                    raise
            else:
                return candidate
    warnings.warn(f"jax {jax.__version__} knows none of gradrace's options, so XLA has its defaults", stacklevel=1)
    return {}


def settings(*, jit: bool) -> str:
    """For a kernel's `settings`."""
    dispatch = "synchronous dispatch" if _start()[1] else "the program's own dispatch"
    if not jit:
        return dispatch
    return ", ".join([dispatch, *([f"{name}={value}" for name, value in options().items()] or ["XLA's defaults"])])


@contextmanager
def uncached() -> Iterator[None]:
    """Neither read nor write the user's persistent compilation cache."""
    if not (jax.config.jax_compilation_cache_dir and jax.config.jax_enable_compilation_cache):
        yield
        return
    # jax reads the switch once and remembers it, until the cache is reset. That deletes no files.
    jax.config.update("jax_enable_compilation_cache", False)
    compilation_cache.reset_cache()
    try:
        yield
    finally:
        jax.config.update("jax_enable_compilation_cache", True)
        compilation_cache.reset_cache()
