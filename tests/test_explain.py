"""`f.explain` blames the op that begins a NaN or an infinity which gets to the result or the gradient, and no other."""

import itertools
import linecache
import random
import re
import sys
from dataclasses import dataclass
from math import inf, isfinite, isnan, nan
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest

import gradrace as gr
from gradrace.graph.ops import TABLE
from gradrace.scipy import stats

pytestmark = pytest.mark.filterwarnings("error")


def explain(fn, x, *args, **settings):
    return gr.value_and_grad(fn, **settings).explain(x, *args)


def program(folder, lines):
    """A function of `x` in a file, whose body starts on line 2."""
    path, names = folder / f"model{len(list(folder.iterdir()))}.py", {"np": np, "gr": gr}
    path.write_text("def model(x):\n" + "".join(f"    {line}\n" for line in lines))
    exec(compile(path.read_text(), str(path), "exec"), names)
    return names["model"]


def same(a, b):
    return np.array_equal(a, b, equal_nan=True)


def spread(scale):
    return np.log(scale) * 2


def looped(x):
    total = 0
    for i, _ in enumerate(range(5)):
        total = total + spread(x[0] - i)
    return total + np.sqrt(x[1])


def test_the_op_its_place_and_its_callers():
    found = explain(looped, [2.5, -1])
    assert (found.cause, found.op, found.operands, isnan(found.value)) == ("value", "log", (-0.5,), True)
    assert (found.file, found.function, found.source) == (__file__, "spread", "return np.log(scale) * 2")
    assert linecache.getline(found.file, found.line).strip() == found.source
    assert "in looped, i = 3" in str(found) and "Another cause is sqrt(-1) = nan" in str(found)
    assert "    return np.log(scale) * 2\n           ^^^^^^^^^^^^^\n" in str(found)


#: At x = (0, -1, 800, 2), each has a NaN or an infinity in a value or a slope, which gets nowhere.
HARMLESS = [
    "np.where(x[1] > 0, np.sqrt(x[1]), x[3])",
    "np.where(x[0] > 0, np.sqrt(x[0]), 0)",
    "gr.logsumexp(x[2:] + np.array([-np.inf, 0]))",
    "gr.softmax(np.where(x > 0, x, -np.inf))[2]",
    "1 / (1 + np.exp(x[2]))",
    "np.maximum(np.log(x[0]), x[3])",
    "x[0] * np.sqrt(x[0])",
    "np.sqrt(x[0] ** 4)",
    "0 * np.sqrt(x[0])",
    "gr.stop_gradient(np.sqrt(x[0]))",
    "x[1] ** 2 + (np.log(x[1]) > 0)",
]
#: And each of these is a cause.
HARMFUL = [
    ("np.log(x[1])", "value", "log", (-1,)),
    ("np.log(x[0])", "value", "log", (0,)),
    ("np.exp(x[2]) / (1 + np.exp(x[2]))", "value", "exp", (800,)),
    ("x[3] / x[0]", "value", "div", (2, 0)),
    ("x[1] ** 0.5", "value", "pow", (-1, 0.5)),
    ("np.where(x[3] > 0, np.sqrt(x[1] - 1), 0)", "value", "sqrt", (-2,)),
    ("gr.logsumexp([np.log(x[0]), np.sqrt(x[1])])", "value", "sqrt", (-1,)),
    ("np.maximum(np.log(x[0]), np.exp(x[2]))", "value", "exp", (800,)),
    ("np.where(x[3] < 0, np.log(x[1]), np.sqrt(x[1]))", "value", "sqrt", (-1,)),
    ("np.sign(np.log(x[1]))", "value", "log", (-1,)),
    ("np.where(np.log(x[1]) == 0, 0, -np.inf)", "value", "log", (-1,)),
    ("np.median(np.stack([x[3], np.log(x[0]), np.sqrt(x[1])]))", "value", "sqrt", (-1,)),
    ("x[3] + np.inf", "constant", "add", (2, inf)),
    ("np.sqrt(x[0])", "slope", "sqrt", (0,)),
    ("x[0] ** 0.25", "slope", "pow", (0, 0.25)),
    ("np.sin(1e200 * np.sin(1e200 * x[0]))", "product", "mul", (1e200, 0)),
]


@pytest.mark.parametrize(("fault", "cause", "op", "operands"), HARMFUL, ids=[case[0] for case in HARMFUL])
def test_what_is_harmless_does_not_hide_the_cause(tmp_path, fault, cause, op, operands):
    rng = random.Random(fault)
    for n_harmless in (0, 2, 4, len(HARMLESS)):
        terms = rng.sample(HARMLESS, n_harmless)
        terms.insert(at := rng.randint(n_harmless // 2, n_harmless), fault)
        lines = [f"t{k} = {term}" for k, term in enumerate(terms)]
        model = program(tmp_path, [*lines, "return " + " + ".join(f"t{k}" for k in range(len(terms)))])
        found = explain(model, [0, -1, 800, 2])
        assert (found.cause, found.op, found.operands, found.line) == (cause, op, operands, at + 2), found
        assert "Another" not in str(found)
        assert found.inputs == (("x[0]",) if cause in ("slope", "product") else ())


def test_it_says_when_everything_is_finite(tmp_path):
    found = explain(program(tmp_path, ["return " + " + ".join(HARMLESS)]), [0, -1, 800, 2])
    assert (found.cause, found.op, str(found)) == ("finite", None, "The result and its gradient are finite.")
    assert str(explain(np.sin, [1, 2])) == "The result and its Jacobian are finite."


@pytest.mark.parametrize("op", [op for op in TABLE.values() if op.arity and op.function], ids=lambda op: op.name)
def test_each_op_is_blamed_just_where_it_is_not_finite(op):
    function = resolve_name(op.function)
    f = gr.value_and_grad(lambda x: function(*x) * 1.0)
    points = list(itertools.product([-2.0, -1.0, 0.0, 1.0, 800.0], repeat=op.arity))
    for point in random.Random(0).sample(points, min(len(points), 10)):
        value, grad = f(point)
        found = f.explain(point)
        assert found.cause == ("value" if not isfinite(value) else "finite" if np.isfinite(grad).all() else "slope")
        if found.cause != "finite":
            assert (found.op, found.operands, found.file) == (op.name, point, __file__) and same(found.value, value)


UNARY = ["np.log({})", "np.sqrt({})", "np.exp({})", "np.tanh({})", "abs({})", "{} ** 2", "1 / {}", "-{}"]
BINARY = ["{} + {}", "{} - {}", "{} * {}", "{} / {}", "np.maximum({}, {})", "np.logaddexp({}, {})", "gr.sum([{}, {}])"]


@pytest.mark.parametrize("engine", ["rust-tuned", "rust"])
def test_drawn_programs_are_blamed_on_a_line_that_numpy_finds_at_fault(tmp_path, engine):
    rng, causes = random.Random(0), set()
    for _ in range(150):
        names, lines = ["x[0]", "x[1]", "x[2]"], []
        for k in range(8):
            form = rng.choice([*UNARY, *BINARY, "np.where({} > 0, {}, {})"])
            lines.append(f"v{k} = " + form.format(*rng.choices(names[-5:], k=3)))
            names.append(f"v{k}")
        x = np.array(rng.choices([0, 0, 1, -1, 0.5, 800], k=3), float)
        f = gr.value_and_grad(program(tmp_path, [*lines, "return v7"]), engine=engine)
        (value, grad), found = f(x), f.explain(x)
        causes.add(found.cause)
        assert (found.cause == "finite") == np.isfinite([value, *grad]).all()
        if isfinite(value):
            assert set(found.inputs) <= {f"x[{k}]" for k in np.flatnonzero(~np.isfinite(grad))}
        if found.cause != "finite":
            with np.errstate(all="ignore"):
                plain = program(tmp_path, [*lines, f"return v{found.line - 2}"])(x)
            assert np.isfinite(found.operands).all() and found.value == pytest.approx(plain, nan_ok=True), found
            assert not isfinite(plain if found.cause == "value" else found.slope), found
    assert causes >= {"finite", "value", "slope"}


def test_an_infinity_that_turns_nan(tmp_path):
    found = explain(program(tmp_path, ["a = np.exp(x[0])", "b = 2 * a", "return b - a"]), [800])
    assert (found.op, found.value, found.line) == ("exp", inf, 2)
    assert "The result is nan." in str(found) and "exp(800) = inf, an overflow." in str(found)
    assert f"It turns into NaN in inf - inf, at {found.file}:4 in model." in str(found)


@pytest.mark.parametrize(
    ("fn", "x", "words"),
    [
        (lambda x: np.log(np.exp(-x[0])), [800], "log(0) = -inf, a pole."),
        (lambda x: np.log(3 * np.exp(-x[0])), [800], "The 0 comes from exp(-800)"),
        (lambda x: np.log1p(x[0]), [-1], "log1p(-1) = -inf, a pole."),
        (lambda x: 1 / x[0], [1e-320], "an overflow."),
        (lambda x: np.arccos(x[0]), [1 + 2**-52], "arccos(1.0000000000000002) = nan"),
        (lambda x: x / np.linalg.norm(x), [0, 0], "The 0 comes from np.linalg.norm"),
        (lambda x: x @ x, [1, 1e200, 3, 4], "dot(1e+200 * 1e+200 and 3 more) = inf"),
        (lambda x: np.std(x), [1e200, -1e200], "inside np.std"),
        (lambda x: np.sqrt(x).sum(), [0, 1, 0], "spoils the slope in x[0].\nLater causes spoil the slope in x[2]."),
        (lambda x: np.sqrt(x.sum()), [0] * 9, "in x[0], x[1], x[2], x[3], x[4] and 4 more."),
        (lambda x: np.sqrt(np.sqrt(x[0] * 2)), [0], "Its path goes on through the slope inf of sqrt(0)"),
        (lambda x: np.where(x[0] < 1, x[0], -inf), [2], "the -inf that where gives as 2 < 1 is false"),
        (lambda x: np.linalg.solve(x, np.ones(2)), [[1, 2], [2, 4]], "np.linalg.solve"),
        (lambda x: sum([1 / (x[0] - j) for j in range(4)]), [2], "j = 2"),
        (lambda x: stats.norm.logpdf(1.0, x[0], x[1]), [0, -1], "stats.norm.logpdf"),
        (lambda x: stats.gamma.logpdf(x[0], x[1]), [-7, 2], "(-7)"),
        (lambda x: sum(np.log(v) for v in x), [1, 2, 0], "pass 3"),
    ],
)
def test_the_message(fn, x, words):
    found = explain(fn, x)
    assert words in str(found).replace(found.source, "")


def squares(w, y):
    return np.sum(np.where(y > 9, 0, (w[0] - y) ** 2))


@pytest.mark.parametrize(
    ("w", "y", "argument"), [([nan], [[1, 2]], "w[0]"), ([0], [[inf, 2], [nan, 3]], "y[1, 0]"), ([0], -inf, "y")]
)
def test_an_argument_is_named(w, y, argument):
    found = explain(squares, w, y)
    assert (found.cause, found.argument, found.op, found.function) == ("argument", argument, "sub", "squares")


@dataclass
class Batch:
    y: np.ndarray


class Model:
    @gr.value_and_grad
    def loss(self, params, batch):
        return np.sum((batch.y - params["mean"]) ** 2) * np.sqrt(params["scale"]).sum()


def test_trees_and_methods():
    params, loss = {"none": np.empty(0), "mean": 0.0, "scale": np.array([1.0, 0.0])}, Model().loss
    found = loss.explain(params, Batch(np.array([1.0, 2.0])))
    assert (found.op, found.function, found.inputs) == ("sqrt", "loss", ('params["scale"][1]',))
    found = loss.explain(params, batch=Batch(np.array([1.0, nan])))
    assert (found.op, found.function, found.argument) == ("sub", "loss", "batch.y[1]")


def test_aux_is_no_part_of_the_result():
    def fn(x):
        noted = {"log": np.log(x[0])}
        return np.sqrt(x[1]), noted

    assert explain(fn, [-1, 1], has_aux=True).cause == "finite"
    found = explain(fn, [-1, -2], has_aux=True)
    assert (found.op, found.source) == ("sqrt", "return np.sqrt(x[1]), noted")


def test_an_argument_that_is_returned_as_it_is():
    found = explain(lambda x: x[1], [nan, inf])
    assert (found.argument, found.op, found.line) == ("x[1]", None, None)


def test_a_constant_is_found_where_it_is_kept():
    heights = np.array([1.0, 2.0, nan])
    found = explain(lambda x: np.mean((x[0] - heights) ** 2), [0])
    assert (found.cause, found.element) == ("constant", (2,)) and "heights[2]" in str(found)


def test_float32_overflows_sooner():
    assert explain(lambda x: np.exp(x[0]), [100]).cause == "finite"
    assert "exp(100) = inf, an overflow of float32" in str(explain(lambda x: np.exp(x[0]), [100], dtype="float32"))
    assert "x[0], which is inf in float32" in str(explain(lambda x: 2 * x[0], [1e39], dtype="float32"))
    assert "1e+39, which overflows float32" in str(explain(lambda x: 1e39 * x[0], [1], dtype="float32"))
    assert explain(lambda x: np.sin(1e20 * np.sin(1e20 * x[0])), [0], dtype="float32").cause == "product"


def test_each_engine_is_judged_by_what_it_returns():
    def fn(p, t):
        return (t / p[0]) ** 0.6

    assert explain(fn, [2], 0.0).cause == "finite"
    found = explain(fn, [2], 0.0, engine="rust")
    assert (found.cause, found.op, found.slope) == ("slope", "pow", inf) and "rust-tuned has a finite" in str(found)


def test_a_value_that_spoils_only_the_gradient():
    pytest.importorskip("autograd")
    found = explain(lambda w, y: np.sum(np.where(y > 0, w[0] * y, 0)), [1], [2, nan], engine="autograd")
    assert (found.cause, found.argument, found.inputs) == ("argument", "y[1]", ("w[0]",))


def test_slopes_that_grow_in_a_loop():
    def doubling(x):
        y = x[1]
        for step in range(2000):
            y = 2 * y + 0 * step
        return y + x[0]

    found = explain(doubling, [1, 0])
    assert (found.cause, found.slope, found.inputs) == ("product", 2, ("x[1]",))
    assert f"step = {2000 - sys.float_info.max_exp}" in str(found)


@pytest.mark.parametrize("shape", [(2, 3), (60, 70)])
def test_a_function_that_returns_an_array(shape):
    x = np.ones(shape, order="F")
    x[1, 2] = -1
    found = explain(lambda x: np.sqrt(x).T, x)
    assert (found.cause, found.element) == ("value", (1, 2)) and "Entry [2, 1] of the result is nan" in str(found)
    x[1, 2] = 0
    found = explain(lambda x: np.stack([root := np.sqrt(x), -root]), x)
    assert (found.cause, found.element, found.inputs) == ("slope", (1, 2), ("x[1, 2]",))


def test_code_that_a_library_calls_back_and_code_with_no_source():
    found = explain(lambda x: np.sum([*map(spread, x)]), [1, -1])
    assert (found.function, found.op) == ("spread", "log")
    found = explain(eval("lambda x: 1 / x[0]"), [0])
    assert (found.op, found.file, found.line, found.source) == ("div", "<string>", 1, None)
    found = explain(np.log, [0])
    assert (found.op, found.file) == ("log", None)


def test_no_line_is_given_if_the_function_now_records_other_ops():
    calls = itertools.count()
    f = gr.value_and_grad(lambda x: np.log(x[0] if next(calls) < 2 else -(-x[0])))  # noqa: B002
    found = f.explain([0])
    assert (found.op, found.line) == ("log", None) and "line is not known" in str(found)


def test_it_leaves_a_debugger_and_the_trace_as_they_were():
    def debugger(frame, event, arg):
        return None

    def counted(x):
        hooks.append(sys.gettrace())
        return np.log(x[0])

    hooks, before, f = [], sys.gettrace(), gr.value_and_grad(counted)
    sys.settrace(debugger)
    try:
        graph = f.graph([0])
        assert set(hooks) == {debugger}
        found, after = f.explain([0]), sys.gettrace()
    finally:
        sys.settrace(before)
    assert after is debugger and found.source == "return np.log(x[0])"
    assert f.graph([0]) is graph


def test_the_manual_shows_what_its_example_prints(tmp_path, monkeypatch, capsys):
    page = (Path(__file__).parent.parent / "docs" / "explain.md").read_text()
    code, printed = re.findall(r"```\w+\n(.*?)```", page, re.DOTALL)
    monkeypatch.chdir(tmp_path)
    Path("model.py").write_text(code)
    linecache.checkcache("model.py")
    exec(compile(code, "model.py", "exec"), {})
    assert capsys.readouterr().out == printed


@pytest.mark.parametrize(("x", "line"), [([-1.0, 3.0], 2), ([1.0, 3.0], 4)])
def test_a_function_that_the_tracer_runs_twice(tmp_path, x, line):
    lines = ["a = np.sum(np.asarray(np.log(x)))", "x = np.asarray(x, dtype=float)", "return a + np.sqrt(x - 2).sum()"]
    found = explain(program(tmp_path, lines), x)
    assert (found.line, found.operands, found.element) == (line, (-1,), (0,))
