"""What to tell the author of code that cannot be traced: the function that is at fault, and the remedy."""

import re
import sys
from collections.abc import Iterable
from importlib import import_module
from traceback import walk_stack, walk_tb
from types import FrameType, FunctionType
from typing import Any

import numpy as np

from gradrace._rust import Var
from gradrace.libraries import package
from gradrace.tracing.notes import notes, refused
from gradrace.tracing.registry import RULES

PLAIN_ARRAY_ADVICE = (
    "A.dot(x), a list in place of an array, and `array` imported by name give plain object arrays, which trace only "
    "arithmetic: use A @ x, and np.array([a, b]) or np.stack([a, b]) with the `np.` written out"
)
INDEX_ADVICE = (
    "a traced value cannot be an index or a mask: select with gr.where(condition, a, b). For integer labels, name "
    "their argument in static= of gr.value_and_grad, or pass them one-hot"
)
ROUNDING_ADVICE = (
    "a traced value cannot become an integer: round it with np.trunc, np.floor or np.round, which give floats, or "
    "select with gr.where(condition, a, b). For integer labels or counts, name their argument in static= of "
    "gr.value_and_grad"
)
BITS_ADVICE = (
    "the bits of an integer cannot be traced, and & | ^ ~ are for conditions: work on the integers before the call, "
    "or name their argument in static= of gr.value_and_grad"
)
KEY_ADVICE = (
    "traced data or conditions cannot be keys of a dict or members of a set, as their numbers are not known yet: "
    "name their argument in static= of gr.value_and_grad"
)
_GENERAL_ADVICE = (
    "write it with arithmetic and the functions of gradrace, such as gr.exp, gr.sum and gr.where(condition, a, b)"
)
_COMPLEX_ADVICE = (
    "complex numbers do not trace, so carry the real and imaginary parts as two values: np.cos(x) and np.sin(x) for "
    "np.exp(1j * x), np.hypot(re, im) for the size, and np.arctan2(im, re) for the angle"
)
_FOURIER_ADVICE = (
    "FFTs do not trace, but a transform is a product with a constant matrix: with F = np.fft.fft(np.eye(n), axis=0), "
    "its two parts are F.real @ x and F.imag @ x. For a convolution, use np.convolve"
)

#: Keyed by a function's name, or its last part. These fail to trace always, or whenever their positions are traced.
_REMEDIES = {
    name: remedy
    for names, remedy in {
        "argmax argmin argpartition argsort lexsort nanargmax nanargmin unique": (
            "a position among traced values is not known yet: use np.max, np.min or np.sort for the values, "
            "gr.where(x == np.max(x), a, b) to select by them, or gr.softmax for a smooth choice"
        ),
        "partition": "the order of its other elements is not known: use np.sort",
        "digitize histogram searchsorted": (
            "a position among traced values is not known yet: count with np.sum(edges < x), or look up with np.interp"
        ),
        "argwhere bincount choose flatnonzero nonzero take take_along_axis where": INDEX_ADVICE,
        "eig eigh eigvals eigvalsh svd svdvals cond roots schur sqrtm logm": (
            "eigenvalues and singular values do not trace. Use np.linalg.slogdet for a determinant, np.linalg.solve "
            "for an inverse, np.linalg.cholesky for a root of a covariance, and gradrace.scipy.linalg.expm for an "
            "exponential. For the largest eigenvalue, repeat v = A @ v / np.linalg.norm(v) a fixed number of times"
        ),
        **{f"scipy.linalg.{name}": f"use np.linalg.{name}" for name in ("lstsq", "pinv", "qr")},
        "lu solveh_banded spsolve": "use np.linalg.solve on a dense matrix, or gradrace.scipy.linalg.solve_banded",
        "fftconvolve oaconvolve": _FOURIER_ADVICE,
        "angle": _COMPLEX_ADVICE,
        "cdist pdist": "use np.linalg.norm(a[:, None] - b, axis=-1)",
        "odeint solve_ivp": (
            "its steps depend on the numbers, so write a fixed number of Runge-Kutta steps as a loop. For a linear "
            "system, use gradrace.scipy.linalg.expm"
        ),
        "dblquad nquad quad quad_vec tplquad": (
            "its points depend on the numbers, so use fixed ones: np.trapezoid on a grid, or weights @ f(nodes) with "
            "those of np.polynomial.legendre.leggauss"
        ),
        "binom comb factorial multigammaln perm poch": "write it with gradrace.scipy.special.gammaln",
        "polygamma": "that of order 0 is gradrace.scipy.special.digamma, and the higher ones do not trace",
        "vectorize": "call the function on the whole array, with np.where(condition, a, b) for `if`, or in a loop",
        "entropy kl_div": "write it with gradrace.scipy.special.xlogy",
    }.items()
    for name in names.split()
}

#: The remedy for any other function of a module. Some of those do trace, so this is used only after a failure.
_BY_MODULE = {
    "np.fft": _FOURIER_ADVICE,
    "scipy.fft": _FOURIER_ADVICE,
    "scipy.fftpack": _FOURIER_ADVICE,
    "scipy.optimize": (
        "its steps depend on the numbers, so write a fixed number of Newton's steps as a loop, with np.linalg.solve "
        "for several unknowns. To optimise the function itself, call the optimiser outside, on gr.value_and_grad of it"
    ),
    "scipy.interpolate": (
        "use np.interp. If only the values are traced, a spline is a product with a constant matrix: "
        "scipy.interpolate.CubicSpline(knots, np.eye(len(knots)))(points) @ values"
    ),
    "scipy.sparse": (
        "a sparse matrix can multiply traced values, as in A @ x and A.multiply(x), and no more. Build a dense one "
        "with np.zeros_like(x, shape=(n, n)) and assignment, and solve it with np.linalg.solve"
    ),
    "scipy.special": (
        "write it with the functions of gradrace.scipy.special, as a series with np.polyval or as an integral with "
        "np.trapezoid, or look it up in a table with np.interp"
    ),
    "scipy.stats": (
        "gradrace.scipy.stats has the common densities, but not this. Write its formula with numpy and "
        "gradrace.scipy.special, as with np.log and gradrace.scipy.special.gammaln"
    ),
}

#: numpy and scipy raise these without asking the traced value, so they are recognised by their words.
_BY_WORDS = {
    "valid indices": INDEX_ADVICE,
    "arrays used as indices": INDEX_ADVICE,
    "loop of ufunc does not support": PLAIN_ARRAY_ADVICE,
    "not supported for the input types": PLAIN_ARRAY_ADVICE,
    "dtype('O') to dtype('int": INDEX_ADVICE,
    **dict.fromkeys(
        ("numpy.object_'> not inexact", "dtype('O') not compatible with finfo"),
        "the dtype of a traced array is object: write np.finfo(float)",
    ),
    "'Var' object is not subscriptable": "a traced scalar takes no index: use np.reshape(x, shape) to give it axes",
    "> to numeric": "pandas cannot do this on traced values: convert its objects first, with .to_numpy()",
}

#: Users cannot change the code that sympy.lambdify writes, so they need other remedies. A key is matched in the error.
_FOR_SYMPY = {
    "special.polygamma": (
        "For order 0, give sympy.lambdify modules=[{'polygamma': lambda n, x: {0: scipy.special.digamma}[n](x)}, "
        "'scipy']"
    ),
    r"special\.(comb|factorial|poch)": "Give sympy.lambdify the expression's .rewrite(sympy.gamma)",
    "no number yet|cannot decide a branch": (
        "sympy.lambdify takes what its modules lack from the math module, or writes an `if`: give it modules='scipy', "
        "and the expression's .rewrite(sympy.Piecewise) if it has a KroneckerDelta"
    ),
}

#: What Python and the tracer say of a complex operand or dtype.
_COMPLEX = re.compile(r"'complex' and 'Var'|'Var' and 'complex'|cannot trace (a|.* with dtype) c(omplex|longdouble)")

#: What compiled code says of traced values, which a callback may have handed to it.
_OBJECTS = re.compile(r"dtype\('O'\)|dtype object|input type 'object'|not a proper array of floats")

_LIBRARIES = {"numpy", "scipy", "pandas", "sklearn"}


def untraceable(name: str) -> TypeError:
    """The error for a function that does not trace, given its dotted name, or its bare name if it is a ufunc."""
    name = _library_call(_callers()) or _in_full(name)
    return refused(f"cannot trace this call of {name}: {_remedy(name) or _module_remedy(name) or _GENERAL_ADVICE}")


def absent(module: str, name: str) -> AttributeError:
    """The error for a name that a module of gradrace.scipy lacks."""
    theirs = module.removeprefix("gradrace.")
    if name.startswith("_") or not hasattr(import_module(theirs), name):
        return AttributeError(f"module {module!r} has no attribute {name!r}")
    remedy = _remedy(f"{theirs}.{name}") or _module_remedy(theirs) or _GENERAL_ADVICE
    return AttributeError(f"{module} has no {name}. On plain numbers use scipy's own. On traced values, {remedy}")


def refusal(message: str) -> TypeError:
    """The error for a use of a traced value. If a library made that use, it names the call that the user wrote."""
    if name := _library_call(_callers()):
        message = f"cannot trace this call of {name}: {_remedy(name) or _module_remedy(name) or message}"
    return refused(message)


def refuse_if_hopeless() -> None:
    """Stop a library's function that is known not to trace, before it fails in words that do not name it."""
    if (name := _library_call(_callers())) and _remedy(name):
        raise untraceable(name)


def advice_on(error: Exception) -> str | None:
    """The remedy for an error that was raised while a function was traced, if it is one of ours to explain."""
    advice = _advice_on(error)
    if any(frame.f_code.co_name == "_lambdifygenerated" for frame, _ in walk_tb(error.__traceback__)):
        said = advice or str(error)
        return next((f"{said}. {more}" for known, more in _FOR_SYMPY.items() if re.search(known, said)), advice)
    return advice


def _advice_on(error: Exception) -> str | None:
    words = str(error)
    if _COMPLEX.search(words):
        return _COMPLEX_ADVICE
    if words.startswith("cannot trace this call") and error in notes().refusals:
        return None
    frames = _library_frames(reversed([*walk_tb(error.__traceback__)]))
    is_traced = _OBJECTS.search(words) or any(_holds_traced([*frame.f_locals.values()]) for frame in frames)
    name = _library_call(frames) if is_traced else None
    if not name and (ufunc := re.match(r"ufunc '(\w+)' not supported for the input types", words)):
        name = _in_full(ufunc[1])
    if name and (remedy := _remedy(name) or _module_remedy(name)):
        return f"cannot trace this call of {name}: {remedy}"
    if isinstance(error, AttributeError) and (name or error.name in RULES) and type(error.obj) in (Var, float):
        return PLAIN_ARRAY_ADVICE
    if advice := next((advice for known, advice in _BY_WORDS.items() if known in words), None):
        return advice
    if name and (_OBJECTS.search(words) or "object array" in words) and error not in notes().refusals:
        return f"cannot trace this call of {name}: {PLAIN_ARRAY_ADVICE if name.startswith('np.') else _GENERAL_ADVICE}"
    return None


def _remedy(name: str) -> str | None:
    if _is_ours(name):
        return f"use gradrace.{name}"
    is_distribution = name.startswith("scipy.stats.") and name.count(".") > 2
    return None if is_distribution else _REMEDIES.get(name) or _REMEDIES.get(name.rpartition(".")[2])


def _module_remedy(name: str) -> str | None:
    return _BY_MODULE.get(".".join(name.split(".")[:2]))


def _is_ours(name: str) -> bool:
    """Whether gradrace.scipy has a function of this name."""
    library, *path = name.split(".")
    if library != "scipy" or len(path) < 2:
        return False
    found = import_module("gradrace.scipy")
    for part in path:
        if part not in getattr(found, "__all__", dir(found)):
            return False
        found = getattr(found, part)
    return True


def _in_full(ufunc: str) -> str:
    is_scipys = hasattr(sys.modules.get("scipy.special"), ufunc) and not isinstance(vars(np).get(ufunc), np.ufunc)
    return f"scipy.special.{ufunc}" if is_scipys else ufunc


def _holds_traced(value: Any, depth: int = 3) -> bool:
    """Whether a Var is in it. A library call that got only plain numbers has failed for reasons of its own."""
    if isinstance(value, np.ndarray):
        return value.dtype == object and Var in map(type, np.asarray(value).flat)
    if isinstance(value, list | tuple | dict) and depth:
        return any(_holds_traced(item, depth - 1) for item in (value.values() if isinstance(value, dict) else value))
    return type(value) is Var


def _callers() -> list[FrameType]:
    return _library_frames(walk_stack(sys._getframe()))


def _library_frames(stack: Iterable[tuple[FrameType, int]]) -> list[FrameType]:
    """The frames that belong to libraries, from the innermost one out to the user's code."""
    frames = []
    for frame, _ in stack:
        module = frame.f_globals.get("__name__", "").split(".")
        if module[0] in _LIBRARIES:
            frames.append(frame)
        elif module[:2] != ["gradrace", "tracing"] or module[2:] == ["tracer"]:
            break
    return frames


def _library_call(frames: list[FrameType]) -> str | None:
    """The library function that the user's code called: the outermost one that is public."""
    names = [_name_of(frame) for frame in reversed(frames)]
    return next((name for name in names if not re.search(r"\.[_<]", name)), names[-1] if names else None)


def _name_of(frame: FrameType) -> str:
    module, name, owner = frame.f_globals["__name__"], frame.f_code.co_name, frame.f_locals.get("self")
    if "<locals>" in frame.f_code.co_qualname:  # a decorator may fail before it calls the function that it wraps
        free = [frame.f_locals.get(variable) for variable in frame.f_code.co_freevars]
        functions = (f for f in free if isinstance(f, FunctionType) and f.__name__[0] not in "_<")
        function = next((f for f in functions if package(f.__module__) in _LIBRARIES), None)
        module, name = (function.__module__, function.__name__) if function else (module, f"<{name}>")
    elif owner is not None:
        kind = type(getattr(owner, "dist", owner) if module.startswith("scipy.stats") else owner).__name__
        distribution = re.fullmatch(r"(\w+)_(gen|frozen)", kind)
        if name in ("__init__", "__call__"):
            name = distribution[1] if distribution else kind
        elif distribution:
            name = f"{distribution[1]}.{name}"
    public = module.partition("._")[0].split(".")[: 3 if package(module) == "scipy" else 2]
    return re.sub(r"^numpy(\.lib)?", "np", ".".join([*public, name]))
