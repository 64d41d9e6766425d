"""The reference gradient, in mpmath. It shares no code and no formula table with any engine.

The formulas are the textbook's: with 30 digits and no limit on the exponent, nothing needs rearranging.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from mpmath.ctx_mp import MPContext

from gradrace.graph import Graph

DIGITS = 30

mp = MPContext()  # our own, so that the user's mpmath keeps its precision
mp.dps = DIGITS


def _sigmoid(a: Any) -> Any:
    return 1 / (1 + mp.exp(-a))


def _log1p(a: Any) -> Any:
    return mp.ln(mp.fadd(1, a, exact=True)) if abs(a) > 1e-300 else a


def _bell(a: Any) -> Any:
    return 2 / mp.sqrt(mp.pi) * mp.exp(-a * a)


def _pow(a: Any, b: Any) -> tuple[Any, Sequence[Any]]:
    y = a**b
    return y, (b * a ** (b - 1) if b else 0, mp.nan if a < 0 else 0 if a == 0 and b >= 0 else y * mp.ln(a))


def _logsumexp(*terms: Any) -> tuple[Any, Sequence[Any]]:
    y = mp.ln(mp.fsum(map(mp.exp, terms)))
    return y, [mp.exp(term - y) for term in terms]


def _dot(*terms: Any) -> tuple[Any, Sequence[Any]]:
    left, right = terms[: len(terms) // 2], terms[len(terms) // 2 :]
    return mp.fdot(left, right), right + left


def _safe_dot(*terms: Any) -> tuple[Any, Sequence[Any]]:
    left, right = terms[: len(terms) // 2], terms[len(terms) // 2 :]
    return mp.fsum(a * b for a, b in zip(left, right, strict=True) if a and b), right + left


def _selected(y: Any, terms: Sequence[Any]) -> tuple[Any, Sequence[Any]]:
    if any(map(mp.isnan, terms)):
        return mp.nan, [mp.nan] * len(terms)
    share = mp.one / terms.count(y)
    return y, [share if term == y else 0 for term in terms]


def _sinc(a: Any) -> tuple[Any, Sequence[Any]]:
    y = mp.sincpi(a)
    return y, ((mp.cospi(a) - y) / a if abs(a) > 1 else -(mp.pi**2) * a / 3 * mp.hyp0f1(2.5, -((mp.pi * a / 2) ** 2)),)


def _remainder(a: Any, b: Any) -> tuple[Any, Sequence[Any]]:
    y = a % b
    return y, (1, -mp.nint((a - y) / b))


def _trigamma(a: Any) -> Any:
    return mp.psi(1, a) if a > 0 else (mp.pi / mp.sinpi(a)) ** 2 - mp.psi(1, 1 - a)


def _betaln(a: Any, b: Any) -> tuple[Any, Sequence[Any]]:
    if not (0 < a < mp.inf and 0 < b < mp.inf):
        raise ValueError
    if a < b:
        y, slopes = _betaln(b, a)
        return y, slopes[::-1]
    if b < a * mp.eps:
        return mp.loggamma(b) - b * mp.digamma(a), (-b * _trigamma(a), mp.digamma(b) - mp.digamma(a))
    with mp.extraprec(20 + mp.mag(a / b)):  # for what cancels
        whole = mp.digamma(a + b)
        return mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b), (mp.digamma(a) - whole, mp.digamma(b) - whole)


def _log_ndtr(a: Any) -> tuple[Any, Sequence[Any]]:
    if abs(a) > 1e20:  # mpmath's fails far out
        return (-a * a / 2, (-a,)) if a < 0 else (mp.zero, (0,))
    with mp.extraprec(140):
        return _log1p(-mp.ncdf(-a)) if a > 0 else mp.ln(mp.ncdf(a)), (mp.npdf(a) / mp.ncdf(a),)


def _ndtri(p: Any) -> tuple[Any, Sequence[Any]]:
    if 0 < p < 1e-6:
        y = mp.findroot(lambda y: mp.ln(mp.ncdf(y)) / mp.ln(p) - 1, -mp.sqrt(-2 * mp.ln(p)))
    else:
        y = mp.sqrt(2) * mp.erfinv(mp.fsub(2 * p, 1, exact=True))
    return y, (1 / mp.npdf(y),)


#: For each op but softmax, its value and its partial derivatives.
RULES: dict[str, Callable[..., tuple[Any, Sequence[Any]]]] = {
    "add": lambda a, b: (a + b, (1, 1)),
    "sub": lambda a, b: (a - b, (1, -1)),
    "mul": lambda a, b: (a * b, (b, a)),
    "div": lambda a, b: (a / b, (1 / b, -a / (b * b))),
    "pow": _pow,
    "maximum": lambda a, b: _selected(max(a, b), (a, b)),
    "minimum": lambda a, b: _selected(min(a, b), (a, b)),
    "lt": lambda a, b: (mp.mpf(a < b), (0, 0)),
    "le": lambda a, b: (mp.mpf(a <= b), (0, 0)),
    "neg": lambda a: (-a, (-1,)),
    "abs": lambda a: (abs(a), (mp.sign(a),)),
    "exp": lambda a: (mp.exp(a), (mp.exp(a),)),
    "log": lambda a: (mp.ln(a), (1 / a,)),
    "log1p": lambda a: (_log1p(a), (1 / (1 + a),)),
    "expm1": lambda a: (mp.expm1(a), (mp.exp(a),)),
    "sqrt": lambda a: (mp.sqrt(a), (1 / (2 * mp.sqrt(a)),)),
    "sin": lambda a: (mp.sin(a), (mp.cos(a),)),
    "cos": lambda a: (mp.cos(a), (-mp.sin(a),)),
    "tanh": lambda a: (mp.tanh(a), (mp.sech(a) ** 2,)),
    "erf": lambda a: (mp.erf(a), (_bell(a),)),
    "erfc": lambda a: (mp.erfc(a) if a < 1e100 else _bell(a) / (2 * a), (-_bell(a),)),  # mpmath's fails far out
    "sigmoid": lambda a: (_sigmoid(a), (_sigmoid(a) * _sigmoid(-a),)),
    "softplus": lambda a: (_log1p(mp.exp(a)) if a < 1e3 else a, (_sigmoid(a),)),
    "where": lambda c, a, b: (a, (0, 1, 0)) if c != 0 else (b, (0, 0, 1)),
    "sum": lambda *terms: (mp.fsum(terms), (1,) * len(terms)),
    "dot": _dot,
    "logsumexp": _logsumexp,
    "stop_gradient": lambda a: (a, (0,)),
    "floor": lambda a: (mp.floor(a), (0,)),
    "safe_dot": _safe_dot,
    "amax": lambda *terms: _selected(max(terms), terms),
    "amin": lambda *terms: _selected(min(terms), terms),
    "tan": lambda a: (mp.tan(a), (mp.sec(a) ** 2,)),
    "arcsinh": lambda a: (mp.asinh(a), (1 / mp.sqrt(1 + a * a),)),
    "arctan2": lambda y, x: (mp.atan2(y, x), (x / (x * x + y * y), -y / (x * x + y * y))),
    "gammaln": lambda a: (mp.loggamma(a).real, (mp.digamma(a),)),
    "kink": lambda a: (mp.sign(a), (0 if a else mp.nan,)),
    "arctan": lambda a: (mp.atan(a), (1 / (1 + a * a),)),
    "arcsin": lambda a: (mp.asin(a), (1 / mp.sqrt((1 - a) * (1 + a)),)),
    "arccos": lambda a: (mp.acos(a), (-1 / mp.sqrt((1 - a) * (1 + a)),)),
    "sinh": lambda a: (mp.sinh(a), (mp.cosh(a),)),
    "cosh": lambda a: (mp.cosh(a), (mp.sinh(a),)),
    "arccosh": lambda a: (mp.acosh(a), (1 / mp.sqrt((a - 1) * (a + 1)),)),
    "arctanh": lambda a: (mp.atanh(a), (1 / ((1 - a) * (1 + a)),)),
    "hypot": lambda a, b: (y := mp.hypot(a, b), (a / y, b / y) if y else (0, 0)),
    "log2": lambda a: (mp.log(a, 2), (1 / (a * mp.ln2),)),
    "log10": lambda a: (mp.log10(a), (1 / (a * mp.ln10),)),
    "cbrt": lambda a: (y := mp.sign(a) * mp.cbrt(abs(a)), (1 / (3 * y * y),)),
    "sinc": _sinc,
    "remainder": _remainder,
    "digamma": lambda a: (mp.digamma(a), (_trigamma(a),)),
    "gamma": lambda a: (y := mp.gamma(a), (y * mp.digamma(a),)),
    "betaln": _betaln,
    "logit": lambda p: (2 * mp.atanh(2 * p - 1) if p > 0.25 else mp.ln(p / (1 - p)), (1 / (p * (1 - p)),)),
    "log_ndtr": _log_ndtr,
    "erfinv": lambda a: (y := mp.erfinv(a), (1 / _bell(y),)),
    "ndtri": _ndtri,
}


@dataclass(frozen=True)
class Answer:
    """A value and a gradient, rounded to float64. What is too small for that is 0."""

    value: float
    grad: list[float]


def evaluate(graph: Graph, x: Sequence[float], digits: int = DIGITS) -> Answer:
    """The graph's value and gradient at `x`."""
    with mp.workdps(digits):
        values, partials = _forward(graph, x)
        return _answer(graph, values, _backward(graph, partials, magnitudes=False))


def pullback(graph: Graph, x: Sequence[float], weights: Sequence[float]) -> list[float]:
    """The gradient of the weighted sum of the outputs: w'J."""
    return [float(g) for g in _weighted(graph, x, weights)]


def curvature(graph: Graph, x: Sequence[float], weights: Sequence[float], v: Sequence[float]) -> list[float]:
    """The Hessian of that weighted sum times `v`. It is a difference of gradients, taken with twice the digits."""
    with mp.workdps(2 * DIGITS):
        step = mp.mpf(10) ** -DIGITS
        moved = [mp.mpf(a) + step * b for a, b in zip(x, v, strict=True)]
        here, there = _weighted(graph, x, weights), _weighted(graph, moved, weights)
        return [float((b - a) / step) for a, b in zip(here, there, strict=True)]


def _weighted(graph: Graph, x: Sequence[Any], weights: Sequence[float]) -> list[Any]:
    return _backward(graph, _forward(graph, x)[1], magnitudes=False, weights=weights)[: graph.n_inputs]


def magnitudes(graph: Graph, x: Sequence[float]) -> list[float]:
    """For each input, the sum of the sizes of all that adds up to its gradient: the scale of its rounding."""
    values, partials = _forward(graph, x)
    return _answer(graph, values, _backward(graph, partials, magnitudes=True)).grad


def _answer(graph: Graph, values: list[Any], adjoints: list[Any]) -> Answer:
    return Answer(float(values[graph.outputs[0]]), [float(g) for g in adjoints[: graph.n_inputs]])


def _forward(graph: Graph, x: Sequence[Any]) -> tuple[list[Any], list[Sequence[Any]]]:
    values = [leaf if isinstance(leaf, mp.mpf) else mp.mpf(float(leaf)) for leaf in (*x, *graph.constants)]
    partials = []
    for op, args in graph:
        operands = [values[arg] for arg in args]
        if op == "softmax":
            powers = [mp.exp(operand) for operand in operands]
            scale = 1 / mp.fsum(powers)
            saved: Sequence[Any] = [power * scale for power in powers]
            values += saved
        else:
            value, saved = real(op, operands)
            values.append(value)
        partials.append(saved)
    return values, partials


def real(op: str, operands: list[Any]) -> tuple[Any, Sequence[Any]]:
    """Apply a rule. Outside its real domain all is NaN, which only matters if the output uses it."""
    try:
        value, partials = RULES[op](*operands)
        if isinstance(value, mp.mpf):
            return value, partials
    except (ZeroDivisionError, ValueError):
        if op in ("sqrt", "pow") and operands[0] == 0 and operands[-1] >= 0:
            return mp.zero, (mp.inf, 0)[: len(operands)]
    return mp.nan, [mp.nan] * len(operands)


def _backward(
    graph: Graph, partials: list[Sequence[Any]], magnitudes: bool, weights: Sequence[float] = (1,)
) -> list[Any]:
    adjoints = [mp.zero] * graph.n_values
    for output, weight in zip(graph.outputs, weights, strict=False):
        adjoints[output] += weight
    steps = list(zip(graph, graph.results[:-1].tolist(), partials, strict=True))
    for (op, args), result, saved in reversed(steps):
        if op == "softmax":
            incoming = adjoints[result : result + len(args)]
            if any(incoming):
                if not magnitudes:
                    # A shift changes nothing, and this one leaves nothing to cancel when one result is nearly 1.
                    top = incoming[saved.index(max(saved))]
                    incoming = [g - top for g in incoming]
                mean = mp.fdot(incoming, saved)
                for arg, y, g in zip(args, saved, incoming, strict=True):
                    adjoints[arg] += y * (g + mean if magnitudes else g - mean)
        elif g := adjoints[result]:
            for arg, partial in zip(args, saved, strict=True):
                if partial:
                    adjoints[arg] += g * (abs(partial) if magnitudes else partial)
    return adjoints
