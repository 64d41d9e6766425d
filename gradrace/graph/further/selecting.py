"""The further ops that select among their operands, or that derivatives are made of."""

from collections.abc import Callable
from functools import reduce
from math import inf, nan
from typing import Any

from gradrace.graph.core_ops import other_factors
from gradrace.graph.entry import REALS, Op


def _safe_dot(m: Any, terms: list[Any]) -> Any:
    def product(a: Any, b: Any) -> Any:
        plain = a * b
        return m.where(m.where(a, b, 0.0), plain, m.where(plain <= inf, plain, 0.0))  # CasADi takes x <= x for 1

    return m.sum(*map(product, terms, terms[len(terms) // 2 :]))


def _extreme(code: int, name: str, function: str, of_two: str, reaches: Callable[[Any, Any], Any]) -> Op:
    """The largest or the least of its operands. Those that tie share the slope equally."""

    def partials(m: Any, terms: list[Any], y: Any) -> list[Any]:
        tied = [reaches(term, y) for term in terms]
        shared = (count := m.sum(*tied)) > 1
        # The kink is 1 for a lone winner. At a tie it is 0, and has no slope of its own.
        share = m.where(shared, 1 / count, 0.0) + m.kink(m.where(shared, y - m.stop_gradient(y), 1.0))
        return [m.where(is_tied, share, 0.0) for is_tied in tied]

    def decomposition(m: Any, terms: list[Any]) -> Any:
        y = reduce(getattr(m, of_two), terms)
        count = m.sum(*(reaches(term, y) for term in terms))
        # The mean of the gaps that are 0 is 0 too, and its slopes are the equal shares less those of `y`.
        gaps = m.sum(*(m.where(gap := y - term, 0.0, gap) for term in terms))
        return m.where(count > 1, y - gaps / count, y)

    return Op(code, name, function, (), partials, decomposition)


def _kink(m: Any, a: Any) -> Any:
    """The slope of `abs`, which at 0 takes the middle. Its own slope is NaN there, as that of `(-1) ** a` is.

    With 0 in its place, the second derivative of `abs(x) ** 2` at 0 would come out as 0, and not as unknown.
    """
    return m.where(a, m.where(a < 0, -1.0, a > 0), m.pow(-1.0, m.where(a, 0.0, a)) - 1)


SELECTING = [
    # A dot product in which a factor of 0 gives 0, whatever it meets. Derivatives are made of it.
    Op(30, "safe_dot", "", (), other_factors, _safe_dot),
    _extreme(31, "amax", "numpy.max", "maximum", lambda term, y: term >= y),
    _extreme(32, "amin", "numpy.min", "minimum", lambda term, y: term <= y),
    Op(37, "kink", "", (REALS,), lambda m, a, y: (m.where(a, 0.0, nan),), _kink),
]
