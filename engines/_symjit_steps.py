"""A graph's value and gradient, as steps that symjit has. Constants are folded, and a repeated step is made once."""

import math
import operator
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from gradrace import Graph
from gradrace.compiled.lowering import plain
from gradrace.graph.core_ops import SPARE_TERM
from gradrace.graph.transforms import decompose, vjp

_NAMESAKES = "exp expm1 log1p sin cos tanh erf erfc floor tan arcsin arccos arctan sinh cosh cbrt log2 gamma"
_RENAMED = {"log": "ln", "sqrt": "real_root", "arctan2": "atan2", "gammaln": "loggamma"}
#: symjit's name for each of our ops that it has. Its inverse hyperbolic functions are left out: near -1 `arctanh`
#: can have 2 digits, and the others overflow.
FUNCTIONS = {op: op for op in _NAMESAKES.split()} | _RENAMED
_KEPT = (*FUNCTIONS, "safe_dot", "kink", "amax", "amin")

#: The name of a function of symjit's, and the numbers of its operands. "add" has two or more, and so has each half
#: of our own "dot".
Step = tuple[Any, ...]


def derivative(graph: Graph) -> Graph:
    """The graph whose outputs are the gradient and then the value, if its last input and its last datum are 1.

    The other data are the graph's constants. They are hidden from `vjp`, which would otherwise recognise by its
    constant 0 the guard that the tracer puts round the squares of a norm, and drop it.
    """
    scaled = plain(replace(graph, output_shape=(1,)))
    return decompose(vjp(replace(scaled, n_data=len(graph.constants), constants=graph.constants[:0])), "float64", _KEPT)


class Steps:
    """Numbered values, of which the inputs are the first. A *mask* has all bits set or none, as a comparison gives.

    If it is `careful`, an adjoint of 0 contributes nothing, whatever slope it meets. Otherwise that may be NaN.
    """

    def __init__(self, graph: Graph, careful: bool) -> None:
        self.n_inputs, self.careful = graph.n_inputs, careful
        #: What makes each value, which is None for an input or a constant.
        self.steps: list[Step | None] = [None] * graph.n_inputs
        self.known: dict[int, float] = {}
        self._numbers: dict[Step, int] = {}
        self._masks: dict[int, int] = {}  # the mask from which a condition's 1 or 0 was made
        self._by_bits: dict[str, int] = {}  # the constants
        self._totals: dict[tuple[int, ...], int] = {}  # the logsumexp of these terms
        self.zero, self.one, self.minus_one, self.minus_zero = map(self.constant, (0.0, 1.0, -1.0, -0.0))
        self._trivial = {self.zero, self.one, self.minus_one, self.minus_zero}
        self._counts = {self.zero: self.zero}  # for a slope, the condition under which it is not the constant 0
        both = derivative(graph)
        given = [*range(graph.n_inputs), self.one, *self._constants(graph), self.one]
        self.outputs: list[int] = both.interpret(self._rules(), given, self._constants(both))

    def _constants(self, graph: Graph) -> list[int]:
        return list(map(self.constant, graph.constants.tolist()))

    def constant(self, value: float) -> int:
        number = self._by_bits.setdefault(value.hex(), len(self.steps))
        if number == len(self.steps):
            self.steps.append(None)
            self.known[number] = value
        return number

    def step(self, *step: Any) -> int:
        steps = self.steps
        number = self._numbers.setdefault(step, len(steps))
        if number == len(steps):
            steps.append(step)
        return number

    def _operand_of(self, name: str, a: int) -> int | None:
        step = self.steps[a]
        return step[1] if step and step[0] == name else None

    def neg(self, a: int) -> int:
        if a in self.known:
            return self.constant(-self.known[a])
        inner = self._operand_of("neg", a)
        return self.step("neg", a) if inner is None else inner

    def abs(self, a: int) -> int:
        if a in self.known:
            return self.constant(abs(self.known[a]))
        inner = self._operand_of("neg", a)
        return self.step("abs", a if inner is None else inner)

    def add(self, a: int, b: int) -> int:
        if a in self.known and b in self.known:
            return self.constant(self.known[a] + self.known[b])
        return a if b == self.minus_zero else self.step("add", a, b)

    def sub(self, a: int, b: int) -> int:
        return self.add(a, self.neg(b))  # symjit reads no subtraction, but makes one of this

    def mul(self, a: int, b: int) -> int:
        if a in self.known:
            if b in self.known:
                return self.constant(self.known[a] * self.known[b])
            a, b = b, a
        if b == self.one:
            return a
        return self.neg(a) if b == self.minus_one else self.step("mul", a, b)

    def div(self, a: int, b: int) -> int:
        if a in self.known and self.known.get(b):
            return self.constant(self.known[a] / self.known[b])
        return a if b == self.one else self.step("div", a, b)

    def pow(self, a: int, b: int) -> int:
        """A small whole power is a product, whose parts all lie between the base and the result."""
        n = self.known.get(b, math.inf)
        if n not in range(-8, 9):
            return self.step("power", a, b)
        if n < 0:
            return self.pow(self.div(self.one, a), self.constant(-n))
        if n == 0:
            return self.one
        root = self.pow(a, self.constant(n // 2))
        return self.mul(self.mul(root, root), a if n % 2 else self.one)

    def sum(self, *terms: int) -> int:
        return reduce(self.add, terms) if len(terms) < 3 else self.step("add", *terms)

    def dot(self, *factors: int) -> int:
        half = len(factors) // 2
        return self._products(factors[:half], factors[half:])

    def _products(self, left: Sequence[int], right: Sequence[int]) -> int:
        if len(left) < 3:
            return reduce(self.add, map(self.mul, left, right))
        if self._trivial.isdisjoint(left) and self._trivial.isdisjoint(right):
            return self.step("dot", *left, *right)
        return self.step("add", *map(self.mul, left, right))

    def safe_dot(self, *factors: int) -> int:
        """The factors are adjoints, then slopes. A term with a constant 0 on either side is dropped."""
        half, trivial = len(factors) // 2, self._trivial
        if half == 1 and not self.careful and trivial.isdisjoint(factors):
            return self.mul(*factors)
        adjoints: Sequence[int] = factors[:half]
        slopes: Sequence[int] = factors[half:]
        if self.zero in factors or self.minus_zero in factors:
            pairs = [pair for pair in zip(adjoints, slopes, strict=True) if 0 not in map(self.known.get, pair)]
            if not pairs:
                return self.zero
            adjoints, slopes = zip(*pairs, strict=True)
        if self.careful:
            return self.sum(*map(self._guarded, adjoints, slopes))
        return self._products(adjoints, slopes)

    def _guarded(self, adjoint: int, slope: int) -> int:
        product = self.where(adjoint, self.mul(adjoint, slope), self.zero)
        return self.where(self._counts.get(slope, self.one), product, self.zero)

    def select(self, condition: int, a: int, b: int) -> int:
        """The op `where`. A branch that is the constant 0, as in the slope of `maximum`, is 0 all round the point."""
        chosen = self.where(condition, a, b)
        if self.careful:
            self._counts[chosen] = self.where(condition, *(self._counts.get(one, self.one) for one in (a, b)))
        return chosen

    def _condition(self, name: str, compare: Callable[[float, float], bool], a: int, b: int) -> int:
        if a in self.known and b in self.known:
            return self.one if compare(self.known[a], self.known[b]) else self.zero
        mask = self.step(name, a, b)
        number = self.step("and", mask, self.one)
        self._masks[number] = mask
        return number

    def lt(self, a: int, b: int) -> int:
        return self._condition("lt", operator.lt, a, b)

    def where(self, condition: int, a: int, b: int) -> int:
        """It chooses by operations on bits. symjit's `join` would compare a mask with 0 again, and store the result."""
        if condition in self.known:
            return a if self.known[condition] else b
        if a == b:
            return a
        mask = self._masks.get(condition) or self.step("neq", condition, self.zero)
        if b == self.zero:
            chosen = self.step("and", mask, a)
            if a == self.one:
                self._masks[chosen] = mask
            return chosen
        return self.step("xor", self.step("and", self.step("xor", a, b), mask), b)

    def _larger(self, a: int, b: int) -> int:
        """It is `a` if either is NaN."""
        return self.where(self.lt(a, b), b, a)

    def _smaller(self, a: int, b: int) -> int:
        return self.where(self.lt(b, a), b, a)

    def _extreme(self, choose: Callable[[int, int], int], *terms: int) -> int:
        first, *rest = sorted(terms, key=self.known.__contains__)
        chosen = reduce(choose, rest, first)
        for term in rest:
            if math.isnan(self.known.get(term, math.nan)):
                chosen = self.step("or", chosen, self.step("neq", term, term))  # a full mask is a NaN
        return chosen

    def _decay(self, a: int) -> int:
        return self.step("exp", self.neg(self.abs(a)))

    def sigmoid(self, a: int) -> int:
        small = self._decay(a)
        return self.div(self.where(self.lt(a, self.zero), small, self.one), self.add(self.one, small))

    def softplus(self, a: int) -> int:
        return self.add(self.where(self.lt(self.zero, a), a, self.zero), self.step("log1p", self._decay(a)))

    def _powers(self, terms: Sequence[int], top: int) -> list[int]:
        """exp(term - top) of each term. All are 0 if all the terms are minus infinity."""
        shift = self._larger(top, self.constant(-sys.float_info.max))
        return [self.step("exp", self.sub(term, shift)) for term in terms]

    def _spare_power(self, terms: tuple[int, ...], last: int) -> int | None:
        """The power of `last`, if that is the `SPARE_TERM` that the slope of a logsumexp of `terms` adds to them."""
        if terms not in self._totals:
            return None
        masked = self.constant(-math.inf)
        some = self.lt(masked, self._totals[terms])
        return self.sub(self.one, some) if last == self.where(some, masked, self.constant(SPARE_TERM)) else None

    def softmax(self, *terms: int) -> list[int]:
        """As a logsumexp's slope, it shifts by the same term, and so shares its exponentials."""
        if (spare := self._spare_power(terms[:-1], terms[-1])) is None:
            powers = self._powers(terms, reduce(self._larger, terms))
        else:
            powers = [*self._powers(terms[:-1], reduce(self._larger, terms[:-1])), spare]
        scale = self.div(self.one, self.sum(*powers))
        return [self.mul(power, scale) for power in powers]

    def logsumexp(self, *terms: int) -> int:
        """The largest term's 1 is kept out of the sum, where it would swallow a small rest."""
        top = reduce(self._larger, terms)
        powers = self._powers(terms, top)
        rest = self.sum(*map(self.where, [self.lt(term, top) for term in terms], powers, [self.zero] * len(terms)))
        ties = self.sub(self.step("round", self.sub(self.sum(*powers), rest)), self.one)
        finite = self.lt(self.abs(top), self.constant(math.inf))
        total = self.add(top, self.step("log1p", self.add(rest, ties)))
        self._totals[terms] = self.where(finite, total, self._extreme(self._larger, *terms))
        return self._totals[terms]

    def kink(self, a: int) -> int:
        return self.sub(self.lt(self.zero, a), self.lt(a, self.zero))

    def _rules(self) -> dict[str, Callable[..., Any]]:
        own = "add sub mul div pow neg abs lt sum dot safe_dot sigmoid softplus softmax logsumexp kink"
        return {
            **{op: partial(self.step, name) for op, name in FUNCTIONS.items()},
            **{op: getattr(self, op) for op in own.split()},
            **dict.fromkeys(("maximum", "amax"), partial(self._extreme, self._larger)),
            **dict.fromkeys(("minimum", "amin"), partial(self._extreme, self._smaller)),
            "where": self.select,
            "le": partial(self._condition, "leq", operator.le),
            "stop_gradient": lambda a: a,
        }
