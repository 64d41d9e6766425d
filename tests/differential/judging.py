"""Whether a difference from the plain engine is a fault.

Each number is judged by itself, so a small slope cannot hide behind a large one. One that is not close to the plain
engine's is a fault unless one of these explains it:

1. Rounding. The plain engine runs again in float64, with each use of each operand off by a few ulp. That shows how far
   rounding can move the number, be it through cancellation or across a kink or a jump. Any of a long tie may win it.
2. The plain engine is no better. Where it overflows, underflows or meets a pole, the oracle decides.
3. The terms of a slope cancel, by a symmetry that no shake breaks, as in `x / (x - x / 3)` or inside a softmax. The
   oracle has their size, on each side of a kink that a shake crosses.
4. An adjoint underflows, and the plain engine's is right by luck. With the output scaled, it rounds another way.
5. A sum overflows in some orders of its terms and not in others. The sign of a maximum of zeros goes by order too.
6. A slope is NaN where the function jumps or is infinite. In the second case it may be infinite where the plain
   engine's is 0, which the root of an infinity passes on there.
7. A slope is infinite on the other side of 0, as that of `maximum(-x, 0) ** 0.75` is. Sums of such may be NaN.
8. The function branches on a quotient by zero data. That is NaN to the oracle, so it is asked with them a hair off 0.
9. The plain engine has the oracle's number by chance, though rounding took the floats elsewhere: down another branch,
   or to another sine of a huge number. The number is then the oracle's on the floats' way, or NaN if that overflows.
"""

from dataclasses import replace
from functools import cache, cached_property, lru_cache, partial
from types import SimpleNamespace
from unittest import mock

import numpy as np

import gradrace as gr
from gradrace.compiled import compile_with, loader
from gradrace.conformance import oracle
from gradrace.graph.ops import OPCODE
from gradrace.tracing import untraced

CLOSE = {"float64": 1e-12, "float32": 2e-4}
SHAKE_ULP, MOST_SHAKES = 16, 40
#: So many for each operand of an extreme, so that each wins at some shake.
SHAKES_IN_A_TIE = 10
#: How far past the largest of the shakes a number may lie. In a chaotic map they have a long tail.
SPREAD = 8
#: The shakes at which the oracle is asked too, as it is slow.
ORACLE_SHAKES = 6
#: A slope that has grown by this, 1e-300 from a point, is taken to tend to infinity.
HUGE = 1e30
SCALES = [0.5, 0.625, 0.75, 0.875]
#: For the seeds and the weights.
MORE_FACTORS = 100
_CHOOSING, _JUMPING = ("maximum", "minimum", "amax", "amin"), ("lt", "le", "floor")
_COMPARING = [OPCODE[op] for op in _CHOOSING + _JUMPING]
PLAIN = loader.load(loader.resolve("rust"))


@lru_cache(maxsize=1)
def shaken(graph):
    """The graph with more data: a factor for each operand of each op."""
    n_given, n, counts = graph.n_inputs + graph.n_data, len(graph.operands), np.diff(graph.offsets)
    products_before = np.repeat(graph.offsets[1:], np.diff(graph.results))
    number = np.arange(graph.n_values) + n * (np.arange(graph.n_values) >= n_given)
    number[graph.results[0] :] += products_before
    opcodes, lengths, operands = [], [], []
    for opcode, start, count, result in zip(graph.opcodes, graph.offsets, counts, graph.results, strict=False):
        uses = np.arange(start, start + count)
        operands += [np.stack([number[graph.operands[uses]], n_given + uses], 1).ravel()]
        operands += [number[result] - count + np.arange(count)]
        opcodes += [OPCODE["mul"]] * count + [opcode]
        lengths += [2] * count + [count]
    return gr.Graph(
        n_inputs=graph.n_inputs,
        n_data=graph.n_data + n,
        constants=graph.constants,
        opcodes=np.array(opcodes, np.uint8),
        offsets=np.cumsum([0, *lengths]),
        operands=np.concatenate([np.zeros(0, int), *operands]),
        outputs=tuple(number[list(graph.outputs)]),
        output_shape=graph.output_shape,
    )


def exact_uses(graph):
    """The operands that no rounding reaches: a leaf that is only compared, so that a tie of two stays one, and a whole
    constant in an exponent, which would make NaN of a negative base if it were an ulp off."""
    compared = np.repeat(np.isin(graph.opcodes, _COMPARING), np.diff(graph.offsets))
    exponents = graph.offsets[:-1][graph.opcodes == OPCODE["pow"]] + 1
    whole = graph.n_inputs + graph.n_data + np.flatnonzero(graph.constants == np.round(graph.constants))
    leaves = np.flatnonzero(compared & (graph.operands < graph.results[0]))
    return np.append(leaves, exponents[np.isin(graph.operands[exponents], whole)])


def scaled(graph, scale):
    """The graph with each output multiplied by a constant."""
    first, n = graph.results[0], len(graph.outputs)
    operands, outputs = (np.add(values, np.greater_equal(values, first)) for values in (graph.operands, graph.outputs))
    return replace(
        graph,
        constants=[*graph.constants, scale],
        opcodes=np.append(graph.opcodes, [OPCODE["mul"]] * n),
        offsets=np.append(graph.offsets, len(operands) + 2 * np.arange(1, n + 1)),
        operands=np.append(operands, np.stack([outputs, np.full(n, first)], 1)),
        outputs=graph.n_values + 1 + np.arange(n),
    )


def _capped(rule):
    """mpmath would work for ever on `exp(exp(1e300))`, so no value is let past 2^4,000."""

    def capped(*operands):
        value, partials = rule(*operands)
        return (oracle.mp.sign(value) * _CAP if abs(value) > _CAP else value), partials

    return capped


_CAP = oracle.mp.mpf(2) ** 4_000
_RULES = {op: _capped(rule) for op, rule in oracle.RULES.items()}


def _sizes(graph, x):
    return oracle.Answer(0.0, oracle.magnitudes(graph, x))


def every_value(graph, dtype, x):
    """Every value of the plain engine."""
    every = replace(graph, outputs=range(graph.n_values), output_shape=(graph.n_values,))
    return compile_with(PLAIN, every, dtype, 1).value(x[: graph.n_inputs], x[graph.n_inputs :])


def _points(program, n_points):
    return [[*program.flat("input", point), *program.flat("data", point)] for point in range(n_points)]


def _interpret(program, n_points, rule):
    for x in _points(program, n_points):
        program.graph.interpret({op: partial(rule, op) for op in gr.OPS}, x)


def _as_computed(dtype, graph, x):
    """The oracle's answer if each op rounds and branches as the floats do. What has left their range keeps its size.

    A whole number is a hair above its floor, as `gammaln` has a pole there. Other poles give NaN, and excuse nothing.
    """
    floats, real = list(map(oracle.mp.mpf, every_value(graph, dtype, x).tolist())), oracle.real
    steps = ((args, result) for (op, args), result in zip(graph, graph.results, strict=False) if op != "softmax")

    def rounded(op, operands):
        args, result = next(steps)
        if op in _CHOOSING + _JUMPING:
            value, shares = real(op, [floats[arg] for arg in args])
            chosen = [share * operand for share, operand in zip(shares, operands, strict=True) if share]
            if op == "floor" and value == operands[0]:
                value = oracle.mp.fsub(value, 1e-300, exact=True)
            return (oracle.mp.fsum(chosen) if op in _CHOOSING else value), shares
        value, partials = real(op, operands)
        if abs(floats[result] - value) <= CLOSE[dtype] * abs(value):
            value = floats[result]
        return value, [oracle.mp.nan if oracle.mp.isinf(slope) else slope for slope in partials]

    with mock.patch.object(oracle, "real", rounded):
        return oracle.evaluate(graph, x, digits=170)


class _Unsigned:
    """A compiled function whose `sum` drops the signs of the weights, so that the sizes of rows add up."""

    def __init__(self, f):
        self.f = f

    def __getattr__(self, name):
        return getattr(self.f, name)

    def __call__(self, *args):
        return self.f(*args)

    def sum(self, x, data, weights):
        return self.f.sum(x, data, np.abs(weights))


def _oracle_nearby(n_moved, ask, side, **rules):
    """An engine that asks the oracle a hair off the point, where no computed zero meets a pole."""

    def compile(graph, **settings):
        @cache
        def at(point):
            x = np.array(point)
            x[:n_moved] += (x[:n_moved] == 0) * side * np.linspace(1e-300, 2e-300, n_moved)
            with mock.patch.dict(oracle.RULES, _RULES | rules):
                answer = ask(graph, x)
            return answer.value, answer.grad

        return lambda x: at(tuple(x))

    return SimpleNamespace(compile=compile)


@lru_cache(maxsize=6)
def _compiled(graph, what, data_too=False):
    if ask := {"oracle": partial(oracle.evaluate, digits=170), "sizes": _sizes}.get(what):
        return compile_with(_oracle_nearby(graph.n_inputs + data_too * graph.n_data, ask, 1), graph, "float64", 1)
    return compile_with(PLAIN, graph, what, 1)


def _compiled_below(graph):
    """The oracle a hair below the point. `stop_gradient` stays behind, as `x - stop_gradient(x)` is 0 at it alone."""

    def behind(a):
        return oracle.mp.fadd(a, 1e-300, exact=True), (0,)

    nearby = _oracle_nearby(graph.n_inputs, partial(oracle.evaluate, digits=170), -1, stop_gradient=behind)
    return compile_with(nearby, graph, "float64", 1)


def _compiled_as_computed(graph, dtype):
    return compile_with(_oracle_nearby(0, partial(_as_computed, dtype), 1), graph, dtype, 1)


@np.errstate(all="ignore")
def may_overflow_by_order(program, n_points):
    """Whether some sum has finite terms of both signs, and those of one sign alone overflow."""
    found, largest = [], np.finfo(program.dtype).max

    def rule(op, *operands):
        if op in ("sum", "dot"):
            terms = np.prod(np.reshape(operands, (2 if op == "dot" else 1, -1)) / 1.0, axis=0)
            above, below = terms[terms > 0].sum(), -terms[terms < 0].sum()
            found.append(np.isfinite(operands).all() and min(above, below) > 0 and max(above, below) > largest)
        return untraced.evaluate(op, *operands)

    _interpret(program, n_points, rule)
    return any(found)


@np.errstate(all="ignore")
def jumps(program, n_points):
    """Whether at some point a value is infinite, or far from the oracle's a hair off it, or an angle has no side."""
    points = [(program.flat("input", point), program.flat("data", point)) for point in range(n_points)]
    at, beside = ([_compiled(program.graph, what).value(*point) for point in points] for what in ("float64", "oracle"))
    if not (np.abs(np.subtract(at, beside)) <= 0.01 * (1 + np.abs(beside))).all():
        return True
    angles = np.array([args for op, args in program.graph if op == "arctan2"], int).reshape(-1, 2)
    each = (every_value(program.graph, program.dtype, x) for x in _points(program, n_points))
    return any((floats[angles] == 0).all(axis=1).any() for floats in each)


@np.errstate(all="ignore")
def is_infinite(program, n_points):
    f = _compiled(program.graph, program.dtype)
    return any(np.isinf(f.value(program.flat("input", k), program.flat("data", k))).any() for k in range(n_points))


def picks_among_turned_sines(program, n_points):
    """Whether an extreme reads the sine of an angle that rounding moves by whole turns. Any term may then win."""
    graph, most = program.graph, 2 * np.pi / np.finfo(program.dtype).eps
    angles = {
        result: args[0]
        for result, (op, args) in zip(graph.results[: len(graph)], graph, strict=True)
        if op in ("sin", "cos")
    }
    read = [angles[arg] for op, args in graph if op in ("amax", "amin") for arg in args if arg in angles]
    return any((abs(every_value(graph, program.dtype, x)[read]) > most).any() for x in _points(program, n_points))


class _EitherZero(float):
    """The largest or the least of both 0.0 and -0.0."""


def shows_a_zero_by_order(program, n_points):
    """Whether an angle or a quotient reads the sign of such a zero."""
    found = []

    def rule(op, *operands):
        value = untraced.evaluate(op, *operands)
        found.append(op in ("arctan2", "div") and isinstance(operands[op == "div"], _EitherZero))
        either = op in ("amax", "amin") and value == 0 and len({np.signbit(x) for x in operands if x == 0}) == 2
        return _EitherZero(value) if either else value

    _interpret(program, n_points, rule)
    return any(found)


class Judge:
    """Of what one method returns for one graph."""

    def __init__(self, graph, dtype, method, has_slopes):
        self.graph, self.dtype, self.method = graph, dtype, method
        with np.errstate(all="ignore"):
            self.plain = method(_compiled(graph, dtype))
        self.noise, self.shakes = np.zeros_like(self.plain), 0
        self.undefined, self.infinite = has_slopes and np.isnan(self.plain).any(), False
        widest = np.diff(graph.offsets)[np.isin(graph.opcodes, _COMPARING)].max(initial=0)
        self.most_shakes = max(MOST_SHAKES, SHAKES_IN_A_TIE * int(widest))

    @cached_property
    def double(self):
        return self.method(_compiled(self.graph, "float64"))

    @cached_property
    def exact(self):
        return self.method(_compiled(self.graph, "oracle"))

    @cached_property
    def sizes(self):
        f = _Unsigned(_compiled(shaken(self.graph), "sizes"))
        each = [self.method(f, self.factors(shake)) for shake in range(ORACLE_SHAKES + 1)]
        return np.nan_to_num(np.abs(each), posinf=0).max(axis=0)

    @cached_property
    def underflow(self):
        each = [self.method(compile_with(PLAIN, scaled(self.graph, s), self.dtype, 1)) / s for s in SCALES]
        return np.nan_to_num(np.abs(each - self.plain), posinf=0).max(axis=0)

    def factors(self, shake):
        """Shake 0 leaves all as it is."""
        errors = np.random.default_rng(shake).uniform(-1, 1, len(self.graph.operands) + MORE_FACTORS) * (shake > 0)
        errors[exact_uses(self.graph)] = 0
        return 1 + errors * SHAKE_ULP * float(np.finfo(self.dtype).eps)

    def shake(self):
        self.shakes += 1
        moved = np.abs(self.method(_compiled(shaken(self.graph), "float64"), self.factors(self.shakes)) - self.double)
        self.noise = np.maximum(self.noise, np.nan_to_num(moved, nan=np.inf, posinf=np.inf))

    @cached_property
    def noise_of_rows(self):
        """Only some rows of a sum may run again, and so round another way. Their errors then do not cancel."""
        f = _Unsigned(_compiled(shaken(self.graph), "float64"))
        first, *others = (self.method(f, self.factors(shake)) for shake in range(ORACLE_SHAKES + 1))
        return np.nan_to_num(np.abs(others - first), posinf=0).max(axis=0)

    def near(self, got, want, spread=1):
        floor = 4 * float(np.finfo(self.dtype).smallest_normal)
        room = CLOSE[self.dtype] * np.abs(want) + floor + spread * self.noise
        got = np.clip(got, -np.finfo(self.dtype).max, np.finfo(self.dtype).max)
        return np.isfinite(want) & ((np.abs(got - want) <= room) | np.isinf(self.noise))

    @np.errstate(all="ignore")
    def fault(self, got, tally):
        tally.numbers += len(got)
        # A NaN or an infinity is no promise, as `rust-tuned` may know the limit.
        odd = np.isfinite(self.plain) & ~(np.abs(got - self.plain) <= CLOSE[self.dtype] * np.abs(self.plain))
        tally.excused += int(np.sum(odd | ~np.isfinite(self.plain) & np.isfinite(got)))
        while (odd := odd & ~self.near(got, self.plain, SPREAD)).any() and self.shakes < MOST_SHAKES:
            odd &= self.near(self.plain, self.double) & ~self.near(got, self.double)
            self.shake()
        if self.undefined:  # the plain engine has finite slopes for some NaN values, which prove nothing
            odd &= ~np.isnan(got)
        if odd.any():
            odd &= ~(np.abs(got - self.plain) <= 2 * self.underflow)
        if odd.any():
            odd &= self.near(self.plain, self.double) & self.near(self.plain, self.exact) & ~self.near(got, self.exact)
        if odd.any():
            odd &= ~(np.abs(got - self.exact) <= SHAKE_ULP * np.finfo(self.dtype).eps * self.sizes)
        if (odd & ~np.isfinite(got)).any():
            below = self.method(_compiled_below(self.graph))
            unbounded = np.abs(below) >= HUGE * np.maximum(1, np.abs(self.plain))
            odd &= ~(unbounded & (np.isnan(got) | (got == np.copysign(np.inf, below))))
        if odd.any() and self.undefined:
            odd &= ~self.near(got, self.method(_compiled(self.graph, "oracle", data_too=True)))
        if odd.any():
            want = self.method(_compiled_as_computed(self.graph, self.dtype))
            close = np.abs(got - want) <= CLOSE[self.dtype] * np.abs(want)
            odd &= ~np.where(np.isinf(want), np.isnan(got) | (got == want), close)
        if self.infinite:
            odd &= ~(np.isinf(got) & (self.plain == 0))
        while (odd := odd & ~self.near(got, self.plain, SPREAD)).any() and self.shakes < self.most_shakes:
            self.shake()
        if odd.any():
            odd &= ~(np.abs(got - self.plain) <= self.noise_of_rows)
        for k in np.flatnonzero(odd)[:1]:
            return f"number {k} of {len(got)} is {got[k].item()!r}, not {self.plain[k].item()!r}"
        return None
