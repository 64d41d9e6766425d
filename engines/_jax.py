"""What the jax engines share: jax's op for each of ours, and the settings that a call runs under."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.compilation_cache import compilation_cache
from jax.scipy import special

from gradrace import Graph
from gradrace.engines._names import ELEMENTARY, as_in_numpy, namesakes

#: Up to this many operands, binary ops measure faster than a stack and a reduction.
_FEW = 4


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
def cpu() -> Any:
    return jax.devices("cpu")[0]


@cache
def options() -> dict[str, bool]:
    """XLA's older loop emitters, if it has them: their code is as fast, and compiles in half the time."""
    older = {"xla_cpu_use_fusion_emitters": False}
    try:
        jax.jit(lambda: 0).lower().compile(older)
    except jax.errors.JaxRuntimeError:
        return {}
    return older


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
