"""The steps of drawn programs. Each is the axes of its operands and result, as in `np.einsum`, and its source.

Each optimisation of `rust-tuned` needs a step that triggers it, and one that nearly does. A step that is listed
several times is drawn more often.
"""

from gradrace.graph.ops import CORE_OPS, TABLE

Step = tuple[str, str]


def _steps(signature: str, *templates: str) -> list[Step]:
    return [(signature, template) for template in templates]


def _elementwise(*templates: str) -> list[Step]:
    """Steps that apply each template to vectors, to matrices, and with a scalar as the last of several operands."""
    steps = []
    for template in templates:
        n = sum(f"{{{k}}}" in template for k in range(3))
        last = ["i"] * (n - 1) + ["" if n > 1 else "i"]
        steps += [(f"{','.join(axes)}->{axes[0]}", template) for axes in (["i"] * n, ["ij"] * n, last)]
    return steps


def _inside(operand: str, low: float, high: float) -> str:
    """An expression that keeps well within a short part of a domain, and to one side of 0."""
    low = max(low, min(0, high - 1.5))
    width = min(1.5, high - low)
    return f"{low + width / 2:g} + {0.4 * width:g} * np.sin({operand})"


def _path(step: str) -> str:
    """The states of a recurrence over the first operand, as a list."""
    return f"reduce(lambda p, v: [*p, 0.1 + {step} + v * v], {{0}}[1:], [1 + {{0}}[0] ** 2])"


def _running(step: str) -> str:
    """The running total `s[1]` of a term for each state `s[0]` of a recurrence."""
    return f"reduce(lambda s, v: (0.1 + {step} + v * v, s[1] + np.log(s[0]) + {{1}} / s[0]), {{0}}, (1.0, 0.0))[1]"


def _tangle(period: int) -> str:
    """A recurrence whose step `k` applies one of four functions to one of the last few states, by `k % period`."""
    function = f"(np.sin, np.tanh, np.cos, gr.sigmoid)[k[0] ** 3 % {period} % 4]"
    step = f"{function}(p[k[0] ** 2 % {period} % 6] / 4 + k[1] + p[-1] / 2)"
    return f"sum(reduce(lambda p, k: [*p[1:], {step}], enumerate({{0}}.ravel()), [0.5] * 7))"


#: The function of each further op of the table, and its operands' domains. The core ops have steps of their own.
_FURTHER = {
    op.function.replace("numpy.", "np."): {f"{{{k}}}": domain for k, domain in enumerate(op.domain)}
    for op in TABLE.values()
    if op.function and op.name not in CORE_OPS
}
_ANYWHERE = [f"{f}({', '.join(operands)})" for f, operands in _FURTHER.items() if operands]
_INSIDE = [f"{f}({', '.join(_inside(k, *on[k]) for k in on)})" for f, on in _FURTHER.items() if on]
_REDUCTIONS = [f for f, operands in _FURTHER.items() if not operands]

_PRODUCTS = [
    *_steps("ij,j->i", "{0} @ {1}", "{0} @ {1}", "np.tanh({0} @ {1})", "({0} * {1}).sum(axis=1)"),
    *_steps("i,ij->j", "{0} @ {1}", "np.sin({0} @ {1})"),
    *_steps("ij,jk->ik", "{0} @ {1}", "{0} @ {1}", "gr.sigmoid({0} @ {1})"),
    *_steps("ij->ii", "{0} @ {0}.T"),
    *_steps("ij,j,i->i", "{0} @ {1} + {2}", "{2} - {0} @ {1}"),
    *_steps("ij,jk,k->ik", "np.tanh({0} @ {1} + {2})"),
    *_steps("ij,j->", "np.sum(({0} @ {1}) ** 2)", "np.sum(({0} @ {1}) ** 2) + 0.1 * ({1} @ {1})"),
    *_steps("i,ij,j->", "{0} @ {1} @ {2}"),
    *_steps("i,i->", "{0} @ {1}", "np.sum({0} * {1})", "np.mean(({0} - {1}) ** 2)"),
    *_steps("i->", "{0} @ {0}"),
    *_steps("i,j->ij", "np.outer({0}, {1})", "{0}[:, None] - {1}"),
]

#: Smooth wherever their operands are moderate.
SMOOTH = [
    *_PRODUCTS * 4,
    *_steps("ij->i", "{0}.sum(axis=1)", "{0}.mean(axis=1)", "gr.logsumexp({0}, axis=1)", "{0}.var(axis=1)"),
    *_steps("ij->j", "{0}.sum(axis=0)", "gr.logsumexp({0}, axis=0)", "{0}[0]", "sum({0})"),
    *_steps("ij->ij", "gr.softmax({0}, axis=1) * {0}", "gr.softmax({0}, axis=0) ** 2", "{0}[::-1]"),
    *_steps("ii->", "np.trace({0})"),
    # The pullback of a softmax of up to four terms is one instruction.
    *_steps(
        "i,i->i",
        *(f"gr.softmax(np.stack([{{0}}, {{1}}, -{{0}}, {{0}} * 0, 1 - {{1}}][:{n}]), axis=0)[1]" for n in range(2, 6)),
    ),
    *_steps("i->", "np.sum({0})", "sum({0})", "gr.logsumexp({0})", "np.prod(np.cos({0}))", "gr.softmax({0})[0]"),
    *_steps("i->i", "np.cumsum({0})", "np.roll({0}, 1)", "{0} - {0}.mean()", "np.log(gr.softmax({0}))"),
    *_steps("i,i->i", "np.concatenate([{0}[:1], {1}[1:]])", "gr.softmax({0}) * {1}"),
    *_steps("i,i->", "sum(a * b for a, b in zip({0}, {1}))", "sum(np.exp(-a * a) + b for a, b in zip({0}, {1}))"),
    *_steps("ij,j->ij", "{0} + {1}", "{0} * {1}"),
    *_steps("ij,i->ij", "{0} / (2 + {1}[:, None] ** 2)"),
    *_steps("i,->i", "np.polyval([0.5, {1}, -1, 2], np.sin({0}))"),
    # Recurrences.
    *_steps("ij,j->j", "reduce(lambda h, row: np.tanh(h * row + 0.5), {0}, {1})"),
    *_steps("ii,i->i", "reduce(lambda h, _: np.sin({0} @ h), range(3), {1})"),
    *_steps("i,->", "reduce(lambda h, v: 0.1 + 0.7 * h + gr.sigmoid({1}) * v**2 / (1 + h), {0}, 1.0)"),
    # Work beside a recurrence that can wait for its end, and work that the next step needs.
    *_steps("i->i", *(f"np.log(np.stack({_path(step)}))" for step in ("0.7 * p[-1]", "np.log(1 + p[-1])"))),
    *_steps("i,->", *(_running(step) for step in ("0.7 * s[0]", "0.7 * s[0] + gr.sigmoid(s[1]) / 100"))),
    # A tangle in which no two ops are alike, and one that repeats itself.
    *_steps("ij->", *(_tangle(period) for period in (61, 5))),
    # Rows that vectors straddle, and sums whose terms come from two arrays in turn, or one after the other.
    *_steps("ij->ij", "np.roll({0}, 1, axis=1) * {0}", "np.roll({0}, -1, axis=0) - np.roll(np.sin({0}), 1, axis=1)"),
    *_steps("ij,ij->", *(f"np.sum(np.stack([np.sin({{0}}), np.cos({{1}})], axis={k}) ** 2)" for k in (0, 2))),
    *_steps("ij,ij->ii", "np.sin({0}) @ np.cos({1}).T"),
    # The sine and the cosine of one angle in either order, and of two that only look alike.
    *_steps("i,i->i", "np.cos({0}) * {1} - np.sin({0})", "np.sin({0}) * {1} + np.cos({0}) * np.sin(-{0})"),
    *_elementwise("{0} + {1}", "{0} - {1}", "{0} * {1}", "{0} * {1} + {2}", "{0} * {1} - {2}", "{1} - 0.3 * {0}"),
    *_elementwise("{0} * {0} - {1} * {1}", "{0} / (1 + {1} ** 2)", "(1 + {0} ** 2) ** np.sin({1})", "-{0} * 1.0"),
    *_steps("i->i", "{0} ** 3 / 4", "{0} ** 4 / 3", "{0} ** 5", "2 * {0} + 1", "np.exp(np.cos({0}))", "{0} ** 1"),
    *_steps("i->i", *(f"(1 + {{0}} ** 2) ** {power}" for power in (0.5, 1.5, -0.5, -1, -1.5, -2, -2.5))),
    *_steps("i->i", "np.log1p({0} ** 2)", "np.expm1(np.sin({0}))", "np.sqrt(1 + {0} * {0})", "gr.softplus({0})"),
    *_steps("i->i", "gr.erf({0})", "gr.erfc({0})", "np.logaddexp({0}, 1)", "1 / (1 + np.exp(-np.tanh({0})))"),
    *_steps("i->i", "gr.where(1, {0}, 2.0) + gr.exp(gr.where(1, 0.5, {0}))"),
    *_elementwise(*_INSIDE)[::3],
    # A logarithm beside a division, by its operand or by another value, and adjoints that pass through sums.
    *_steps("i,i->", *(f"np.sum(np.log(1 + {{0}} ** 2) + {{1}} / ({c} + {{0}} ** 2))" for c in (1, 2))),
    *_steps("i,i->i", "np.log(1 + {0} ** 2) * {1} / (1 + {0} ** 2)", "np.sin(0.5 - 3 * (2 - 0.25 * {0})) * {1}"),
    *_steps("i,i->", "np.sum((1e-20 * (1e-20 * {0} - 1e-20)) ** 2) + np.sum(np.sin({0} - np.cos({1})))"),
    *_steps("i,i->i", "({0} + {1}) * ((t := 1 + {1} ** 2) / t)", "({0} + {1}) * ((t := 1 + {1} ** 2) / (t + 1))"),
    *_steps("i,i->i", "gr.stop_gradient({0}) * {1}"),
    *_steps("i->i", "np.sin({0}) + gr.stop_gradient({0} * {0} - np.sin({0}))"),
]

#: These select or round, and so have kinks or jumps.
KINKED = [
    *_elementwise("np.maximum({0}, {1})", "np.minimum({0}, {1})", "np.where({0} < {1}, {0}, {1} * {1})", "abs({0})"),
    *_elementwise("np.maximum({0}, 0)", "np.clip({0}, -0.5, 0.5)", "({0} >= {1}) * {0}", "np.where({0}, {1}, {2})"),
    *_steps("ij,j->i", "np.maximum({0} @ {1}, 0)"),
    *_elementwise("np.floor(3 * {0}) * {1}", "{0} - np.floor({0})"),
    *_elementwise("apply('kink', {0} + 0.3) * {1}"),  # an op of derivatives' graphs, which has no slope at 0
    *_steps("ij->i", *(f"{f}({{0}}, axis=1)" for f in _REDUCTIONS)),
    *_steps("i->", *(f"{f}({{0}})" for f in _REDUCTIONS)),
    *_steps("ij->j", *(f"{f}({{0}}, axis=0)" for f in _REDUCTIONS)),
    *_steps("i,i->i", *(f"{f}([{{0}}, {{1}}, np.sin({{0}})], axis=0)" for f in _REDUCTIONS)),
    *_steps("i->i", "np.exp({0} - gr.stop_gradient(np.max({0})))", "{0} * (np.min(np.sin({0})) < -0.5)"),
    # Ties, and terms that are masked.
    *_steps("i,i->", "np.max(np.concatenate([{0}, {1}, {0}[:2]]))", "np.min(np.where({1} > 0, {0}[0], {0}))"),
    *_steps("i,i->", "np.max(np.append(np.where({1} > 0, {0}, -np.inf), {0}[0]))"),
    *_steps("ij->i", "np.linalg.norm({0}, axis=1)", "{0}.std(axis=1)"),
    *_steps("i->", "np.linalg.norm({0})", "np.linalg.norm({0}, 3)"),
]

#: These meet poles, leave a domain in a branch not taken, or overflow.
EDGY = [
    *_elementwise("{0} / {1}", "np.exp({0})", "np.log(abs({0}))", "abs({0}) ** {1}", "np.sqrt(np.maximum({0}, 0))"),
    *_elementwise("np.where({0} > 0, np.sqrt({0}) * {1}, {1})", "np.where({0} <= 0, {1}, {0} * np.log({0}))"),
    *_elementwise("np.where({0} > 0, (((np.log({0}) * {1} + 1) * {1} + 2) * {1} + 3) * {1}, 0)"),
    *_elementwise("np.where({0} < 0, {1}, np.where({0} < 0.5, {0} ** 1.5, {0}))", "{1} * np.sqrt(abs({0}))"),
    *_elementwise("np.log(1 / (1 + np.exp(-{0})))", "np.exp(-np.exp({0}))", "np.exp(-1 / {0} ** 2)"),
    *_elementwise("np.exp(-(abs({0} / (2 + np.sin({1}))) ** 0.75))", "np.where(np.sqrt({0}) > 0.5, {1}, 1)"),
    *_elementwise("np.exp(-np.exp(1000 * {0})) + np.sin({0})", "np.exp(-1 / {0} ** 2) * {1} + np.tanh({0})"),
    *_elementwise("1 / (1 + (abs({0}) / abs({1})) ** 1.5)"),
    *_steps("i->i", "np.maximum({0}, 0) ** 1.5", "np.tanh(abs({0}) ** -0.5)", "np.exp(-({0} ** -2))"),
    *_elementwise(*(template for template in _ANYWHERE if "{1}" in template)),
    *_steps("i->i", *(template for template in _ANYWHERE if "{1}" not in template)),
    *_elementwise("np.where(np.sqrt({0}) * {1} > 0.1, np.sqrt({0}) * {1}, {1})"),
    # A pole behind or ahead of what passes no slope.
    *_elementwise("gr.stop_gradient(np.sqrt(abs({0}))) * {1}", "np.sqrt(np.floor(abs({0}))) * {1}"),
    *_elementwise("np.sqrt(({0} - gr.stop_gradient({0})) ** 2 + np.minimum({1}, 0) ** 2)"),
    *_steps("i->", "np.max(np.sqrt(abs({0})))", "np.max(np.log(abs({0})))", "np.min(1 / {0} ** 2)"),
    *_steps("ij->ii", "np.linalg.norm({0}[:, None] - {0}, axis=2)"),
    *_steps(
        "i,i->", "np.sqrt({0} @ {0} - 2 * ({0} @ {1}) + {1} @ {1} + 1e-30)", "gr.logsumexp(np.log({0} ** 2) + {1})"
    ),
    *_steps("i->", "np.exp(np.sum(np.log(abs({0}))))", "1 / np.sum(1 / {0} ** 2)"),
]
