"""What to tell the author of code that cannot be traced: the function that is at fault, and the remedy."""

import sys
from types import FrameType

from gradrace.tracing.notes import refused
from gradrace.tracing.registry import RULES

PLAIN_ARRAY_ADVICE = (
    "np.asarray(x), np.array([a, b]) and A.dot(x) give plain object arrays, which trace only arithmetic: "
    "use np.asanyarray(x), np.stack([a, b]) and A @ x"
)
INDEX_ADVICE = (
    "a traced value cannot be an index or a mask: select with gr.where(condition, a, b). For integer labels, name "
    "their argument in static= of gr.value_and_grad, or pass them one-hot"
)
ROUNDING_ADVICE = (
    "a traced value can be rounded only by np.floor: build other steps from it or from gr.where(condition, a, b). For "
    "integer labels or counts, name their argument in static= of gr.value_and_grad"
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

_REMEDIES = {
    name: remedy
    for names, remedy in {
        "argmax argmin argpartition argsort median partition percentile quantile searchsorted sort unique": (
            "the order of traced values is not known, so use np.max, np.min, gr.softmax or gr.where(condition, a, b)"
        ),
        "argwhere bincount choose compress flatnonzero nonzero take take_along_axis where": INDEX_ADVICE,
        "around astype ceil divmod floor_divide fmod remainder rint round trunc": ROUNDING_ADVICE,
        "cholesky det eig eigh inv lstsq pinv qr slogdet solve svd": (
            "factor or invert a constant matrix outside the function and use A @ x, or write the elimination as loops"
        ),
        "einsum": "write it with @, np.tensordot, or * and np.sum(axis=)",
        "isfinite isinf isnan nan_to_num nanmean nansum": (
            "check the arguments before the call, or select with gr.where(x == x, x, 0)"
        ),
        "logsumexp": "use gr.logsumexp",
        "softmax": "use gr.softmax",
        "log_softmax": "use x - gr.logsumexp(x)",
        "log_expit": "use -gr.softplus(-x)",
        "log2 log10": "use np.log(x) / np.log(base)",
        "sign heaviside": "use gr.where(x > 0, a, b)",
        "sinh cosh": "write it with np.exp(x) and np.exp(-x)",
        "hypot": "use np.sqrt(a * a + b * b)",
    }.items()
    for name in names.split()
}

#: numpy and scipy raise these without asking the traced value, so they are recognised by their words.
_BY_WORDS = {
    "valid indices": INDEX_ADVICE,
    "arrays used as indices": INDEX_ADVICE,
    "loop of ufunc does not support": PLAIN_ARRAY_ADVICE,
    "not supported for the input types": PLAIN_ARRAY_ADVICE,
    "dtype('O') to dtype('int": INDEX_ADVICE,
    "no supported conversion for types": "a sparse matrix cannot multiply traced values: use A.toarray() @ x",
    "> to numeric": "pandas cannot do this on traced values: convert its objects first, with .to_numpy()",
    "object arrays are not supported": "scipy.linalg cannot take traced values: use np.linalg.inv(A) @ x or loops",
}

_LIBRARIES = {"numpy", "scipy", "pandas", "sklearn"}


def untraceable(name: str) -> TypeError:
    """The error for a function, given its dotted name."""
    name = _library_call(sys._getframe(1)) or name
    return refused(f"cannot trace this call of {name}: {_remedy(name) or _GENERAL_ADVICE}")


def refusal(message: str) -> TypeError:
    """The error for a use of a traced value. Inside a library's function, that is what the user can change."""
    name = _library_call(sys._getframe(1))
    return refused(f"cannot trace this call of {name}: {_remedy(name) or message}" if name else message)


def refuse_if_hopeless() -> None:
    """Stop a library's function that is known not to trace, before it fails in words that do not name it."""
    if (name := _library_call(sys._getframe(1))) and _remedy(name):
        raise untraceable(name)


def advice_on(error: Exception) -> str | None:
    """The remedy for an error that a library raised while a function was traced, if it is one of ours to explain."""
    if isinstance(error, AttributeError) and error.name in RULES and type(error.obj).__name__ in ("Var", "float"):
        return PLAIN_ARRAY_ADVICE
    return next((advice for words, advice in _BY_WORDS.items() if words in str(error)), None)


def _remedy(name: str) -> str | None:
    return _REMEDIES.get(name.rpartition(".")[2])


def _library_call(frame: FrameType | None) -> str | None:
    """The library function that the user's code called on the way to `frame`, if there is one."""
    name = None
    while frame:
        module = frame.f_globals.get("__name__", "").split(".")
        if module[0] in _LIBRARIES:
            if not frame.f_code.co_name.startswith(("_", "<", "wrapper")) or not name:
                public = [part for part in module[:2] if not part.startswith("_")]
                name = ".".join([*public, frame.f_code.co_name]).replace("numpy.", "np.", 1)
        elif module[:2] != ["gradrace", "tracing"] or module[2:] == ["tracer"]:
            break
        frame = frame.f_back
    return name
