"""Parameters and data as dicts, tuples, lists and dataclasses."""

import enum
import pickle
import subprocess
import sys
from collections import OrderedDict, defaultdict, namedtuple
from dataclasses import InitVar, dataclass, field
from functools import cached_property
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import optree
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from tracing import traces

import gradrace as gr

RNG = np.random.default_rng(0)
W, X, Y = RNG.normal(size=3), RNG.normal(size=(5, 3)), RNG.normal(size=5)
PARAMS, DATA = {"w": W, "b": 0.5}, {"X": X, "y": Y}
Pair = namedtuple("Pair", "left right")


def residuals(params, data):
    return data["X"] @ params["w"] + params["b"] - data["y"]


def loss(params, data):
    return np.sum(residuals(params, data) ** 2)


def slopes(params, data):
    r = np.atleast_1d(residuals(params, data))
    return {"w": 2 * r @ np.atleast_2d(data["X"]), "b": 2 * r.sum()}


def assert_same(found, expected, rtol=1e-12):
    assert type(found) is type(expected) and list(found) == list(expected)
    for key in expected:
        assert np.shape(found[key]) == np.shape(expected[key])
        assert_allclose(found[key], expected[key], rtol)


LEAVES = st.sampled_from([(), (1,), (2,), (0,), (2, 3)]).map(lambda shape: RNG.normal(size=shape or None))


def containers(parts):
    dicts = st.dictionaries(st.sampled_from(["z", "a", "m", 3]), parts, max_size=3)
    sequences = st.lists(parts, max_size=3).map(lambda some: [None, *some])
    pairs = st.builds(Pair, parts, parts).map(lambda pair: {"pair": pair})
    ordered = [dicts.map(OrderedDict), dicts.map(lambda d: defaultdict(float, d))]
    return st.one_of(dicts, *ordered, sequences, sequences.map(tuple), pairs)


def in_order(tree):
    if isinstance(tree, dict | list | tuple):
        return [leaf for part in (tree.values() if isinstance(tree, dict) else tree) for leaf in in_order(part)]
    return [] if tree is None else [tree]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(*[containers(st.recursive(LEAVES, containers, max_leaves=5))] * 2)
def test_a_drawn_tree_has_a_gradient_of_its_structure(params, data):
    def scale(data):
        return 1 + sum(k * np.sum(leaf) for k, leaf in enumerate(in_order(data), 1))

    def fn(params, data):
        return scale(data) * sum(k * np.sum(np.sin(leaf)) for k, leaf in enumerate(in_order(params), 1))

    value, grad = gr.value_and_grad(fn)(params, data)
    assert value == pytest.approx(fn(params, data)) and optree.tree_structure(grad) == optree.tree_structure(params)
    for k, (slope, leaf) in enumerate(zip(in_order(grad), in_order(params), strict=True), 1):
        assert type(slope) is type(leaf) and np.shape(slope) == np.shape(leaf)
        assert_allclose(slope, k * scale(data) * np.cos(leaf), 1e-9, 1e-12)


@pytest.mark.parametrize(("engine", "dtype"), [("rust-tuned", "float64"), ("rust-tuned", "float32"), ("rust", float)])
def test_every_method(engine, dtype):
    rtol = 1e-4 if dtype == "float32" else 1e-12
    f, g = (pickle.loads(pickle.dumps(gr.value_and_grad(fn, engine=engine, dtype=dtype))) for fn in (loss, residuals))
    for _, grad in (f(PARAMS, DATA), f(PARAMS, data=DATA), f.sum(PARAMS, DATA)):
        assert_same(grad, slopes(PARAMS, DATA), rtol)
        assert type(grad["b"]) is float and grad["w"].dtype == dtype
    assert_allclose(g.value(PARAMS, DATA), residuals(PARAMS, DATA), rtol)
    assert_same(g.vjp(PARAMS, Y, DATA)[1], {"w": Y @ X, "b": Y.sum()}, rtol)
    assert_same(g.jacobian(PARAMS, DATA), {"w": X, "b": np.ones(5)}, rtol)
    assert_same(f.jacobian(PARAMS, DATA), slopes(PARAMS, DATA), rtol)
    flat = np.append(W, 0.5), np.append(X, Y)
    assert gr.compile(f.graph(PARAMS, DATA)).value(*flat) == pytest.approx(loss(PARAMS, DATA))


def stacked(trees):
    return {key: np.array([tree[key] for tree in trees]) for key in trees[0]}


def test_rows():
    f, points = gr.value_and_grad(loss), [{"w": W * k, "b": 0.1 * k} for k in range(5)]
    examples = [{"X": x, "y": y} for x, y in zip(X, Y, strict=True)]
    for (_, grads), pairs in [
        (f.batch(stacked(points[:2]), DATA), [(point, DATA) for point in points[:2]]),
        (f.batch(PARAMS, DATA), [(PARAMS, example) for example in examples]),
        (f.batch(stacked(points), DATA, rows=["params", "data"]), zip(points, examples, strict=True)),
        (f.batch(PARAMS | {"b": Y}, DATA, rows='params["b"]'), [(PARAMS | {"b": b}, DATA) for b in Y]),
        (f.batch(PARAMS, DATA, rows="data.y"), [(PARAMS, DATA | {"y": y}) for y in Y]),
    ]:
        assert_same(grads, stacked([slopes(*pair) for pair in pairs]))
    assert f.batch({"w": X[:0], "b": Y[:0]}, DATA)[1]["w"].shape == (0, 3)
    assert_same(f.sum(PARAMS, DATA | {"unused": 2.0}, rows="data")[1], slopes(PARAMS, DATA))
    with pytest.raises(ValueError, match=r"rows=\[0, 1\] or rows=\[0\]"):
        f.batch(stacked(points), DATA)
    with pytest.raises(ValueError, match=r'\(\) in params\["b"\]'):
        f.batch({"w": X[:2], "b": 0.5}, DATA, rows=0)


def test_new_numbers_need_no_trace_and_another_order_does():
    f = gr.value_and_grad(lambda p, d: sum(k * v for k, v in enumerate(p.values())) * next(iter(d.values())))
    with traces() as made:
        assert f({"b": 1.0, "a": 2.0}, {"z": 3.0, "c": 4.0}) == (6, {"b": 0, "a": 3})
        assert f({"b": 1, "a": np.float64(3)}, {"z": 5.0, "c": 4.0}) == (15, {"b": 0, "a": 5})
    assert len(made) == 1
    value, grad = f({"a": 2.0, "b": 1.0}, {"c": 4.0, "z": 3.0})
    assert value == 4 and list(grad.items()) == [("a", 0), ("b", 4)]


def test_a_call_is_the_same_whatever_came_before():
    def fn(p, d, *, z, a):
        first, second = np.ravel(next(iter(p.values())), "K")[:2]
        return scale * (first + 2 * second) * np.sum(d["k"] * d["k"] + d["k"]) * len(d["how"]) * (z - 2 * a)

    def outcome(f, *args, **named):
        try:
            return pickle.dumps(f(*args, **named))
        except TypeError as error:
            return str(error)

    rng, f = np.random.default_rng(1), gr.value_and_grad(fn)
    choices = {
        "w": [X, X + 1, np.asfortranarray(X), X[::-1], X.astype(np.float32), X.T.copy(), [1.0, 2.0]],
        "b": [W, 2 * W, None],
        "k": [np.array([1, 2]), np.array([2**40, 2]), np.array([True, False]), Y[:2], 2, 2.0, True, pd.Series(Y)],
        "how": ["a", "ab"],
        "order": ["wb", "bw"],
        "scale": [1.0, 2.0],
    }
    usual = {key: options[0] for key, options in choices.items()}
    for key, options in choices.items():
        for now in (usual | change for option in options for change in ({}, {key: option}, {key: option})):
            scale, named = now["scale"], dict(zip(rng.permutation([*"za"]).tolist(), rng.normal(size=2), strict=True))
            args = {name: now[name] for name in now["order"]}, {"k": now["k"], "how": now["how"]}
            assert outcome(f, *args, **named) == outcome(gr.value_and_grad(fn), *args, **named)
    assert f._known


def test_what_converts_to_an_array_stays_one():
    f = gr.value_and_grad(lambda p, d: np.sum(p * d))
    for given_ in [(1.0, 2.0), [1, 2], Pair(1.0, 2.0), (W, W), [Pair(1.0, 2.0)], Pair(W, W)]:
        assert type(grad := f(given_, given_)[1]) is np.ndarray and np.array_equal(grad, given_)
    grad = gr.value_and_grad(lambda p: np.sum(p[0]) * p[1])((W, 2.0))[1]
    assert type(grad) is tuple and grad[0].tolist() == [2, 2, 2] and grad[1] == pytest.approx(W.sum())


def test_inside_a_tree_a_list_of_numbers_is_an_array_and_one_of_arrays_is_a_list():
    f = gr.value_and_grad(lambda p: np.sum(p["w"] ** 2) + p["layers"][0] @ p["layers"][1])
    grad = f({"w": [(1, 2), (3, 4.0)], "layers": [W, 2 * W]})[1]
    assert grad["w"].tolist() == [[2, 4], [6, 8]]
    assert type(grad["layers"]) is list and np.array_equal(grad["layers"], [2 * W, W])


class Option(NamedTuple):
    T: float
    shape: float

    @property
    def product(self):
        return self.T * self.shape


@pytest.mark.parametrize(
    ("fn", "x"),
    [
        (lambda p: p.left * p.right, Pair(2.0, 3.0)),
        (lambda p: np.prod([getattr(p, name) for name in p._fields]), Pair(2.0, 3.0)),
        (lambda p: np.sum(p.T * p[1]), Option(2.0, 3.0)),
        (lambda p: p.product, Option(2.0, 3.0)),
    ],
)
def test_a_namedtuple_whose_fields_are_read_is_a_tree(fn, x):
    f = gr.value_and_grad(fn)
    assert f(x) == (6, (3, 2)) and type(f(x)[1]) is type(x)
    assert np.array_equal(gr.value_and_grad(fn).batch(type(x)(W, 2 * W))[1], [2 * W, W])
    assert gr.value_and_grad(lambda w, points: w * fn(points[1]))(2.0, [x, x])[0] == 12
    gr.gradcheck(fn, x)


def test_a_namedtuples_constructor_does_not_run_again():
    class Doubled(Pair):
        def __new__(cls, left, right):
            self = super().__new__(cls, 2 * left, right)
            self.third = 5.0
            return self

    f = gr.value_and_grad(lambda p, d: p.left * p.right * d[0].third * d[0].left)
    assert f(Doubled(1.0, 3.0), [Doubled(0.5, 0.0)]) == (30, (15, 10))


def test_a_namedtuple_stays_an_array_if_only_another_object_has_its_fields_read():
    f = gr.value_and_grad(lambda p, other: np.sum(p**2) * other.left, static="other")
    with traces() as made:
        for k in range(4):
            assert f(Pair(k, 2.0), Pair(3, 0))[1].tolist() == [6 * k, 12]
    assert len(made) == 2


def test_a_function_that_starts_to_read_fields_gets_them():
    def inner(p):
        return p[0]

    f = gr.value_and_grad(lambda p: np.sum(inner(p)))
    assert f(Option(2.0, 3.0))[1].tolist() == [1, 0]
    inner = lambda p: p.T  # noqa: E731, F811
    assert f(Option(2.0, 3.0)) == (2, Option(1, 0))


@pytest.mark.parametrize("options", [{}, {"frozen": True}, {"slots": True}, {"kw_only": True, "frozen": True}])
def test_a_dataclass(options):
    @dataclass(**options)
    class Line:
        w: Any
        b: float
        extra: Any = None
        n: int = field(init=False)
        factor: InitVar[float] = 2.0

        def __post_init__(self, factor):
            assert self.b > 0
            object.__setattr__(self, "w", factor * np.asarray(self.w, float))
            object.__setattr__(self, "n", len(self.w))

        def predict(self, X):
            return X[:, : self.n] @ self.w + self.b

    def fn(line, data):
        return -np.sum(line.predict(data.X))

    line, f = Line(w=W, b=0.5), gr.value_and_grad(fn)
    value, grad = f(line, SimpleNamespace(X=X))
    assert value == pytest.approx(fn(line, SimpleNamespace(X=X))) and type(grad) is Line
    assert (grad.b, grad.extra, grad.n) == (-5, None, None) and grad.w == pytest.approx(-X.sum(0))
    gr.gradcheck(fn, line, SimpleNamespace(X=X))
    Line.predict = lambda self, X: self.b
    assert f(line, SimpleNamespace(X=X))[0] == -0.5


@dataclass
class Scaled:
    log: float
    scale: float = field(init=False)

    def __post_init__(self):
        self.scale = np.exp(self.log)

    @cached_property
    def square(self):
        return self.log**2


def test_a_computed_field_is_data_and_no_parameter():
    scaled = Scaled(1.0)
    scaled.scale = 7.0
    assert gr.value_and_grad(lambda w, d: w * d.scale)(2.0, scaled)[0] == 14
    with pytest.raises(TypeError, match=r"p\.scale is not a field.*property"):
        gr.value_and_grad(lambda p: p.scale)(scaled)
    f = gr.value_and_grad(lambda p: p.scale * p.square, static="p.scale")
    assert vars(f(scaled)[1]) == {"log": 14, "scale": None}
    assert scaled.square == 1
    with pytest.raises(TypeError, match=r"p\.square"):
        f(scaled)


class Link(enum.IntEnum):
    PLAIN = 0
    SQUARE = 1


def test_leaves_of_data_that_are_no_numbers_are_static():
    class Settings:
        scale = 2.0

    def fn(w, d):
        total = getattr(np, d["how"])(d["act"](w) * (d["names"] == "a")) * d["settings"].scale
        return (total**2 if d["link"] is Link.SQUARE else total) + (d["offset"] is None)

    f = gr.value_and_grad(fn)
    data = {"how": "sum", "act": np.sin, "names": np.array([*"aba"]), "settings": Settings(), "link": Link.PLAIN}
    data["offset"] = None
    for change in [{}, {"how": "mean"}, {"act": np.cos}, {"names": np.array([*"baa"])}, {"link": Link.SQUARE}]:
        data |= change
        assert f(W, data)[0] == pytest.approx(fn(W, data))
    data["settings"].scale, data["offset"] = 3.0, 1.0
    assert f(W, data)[0] == pytest.approx(fn(W, data))


def test_keys_and_factories_are_watched():
    class Species:
        mass = 2.0

    f, species = gr.value_and_grad(lambda p: sum(key.mass * amount for key, amount in p.items())), Species()
    assert f({species: 1.0})[0] == 2
    species.mass = 3.0
    assert f({species: 1.0}) == (3, {species: 3})
    g = gr.value_and_grad(lambda w, d: w * len(str(*d)))
    assert [g(1.0, {key: 0.0})[0] for key in (1, True, 1.0)] == [1, 4, 3]
    h, data = gr.value_and_grad(lambda w, d: w * d["absent"]), defaultdict(lambda: species.mass)
    assert h(1.0, data)[0] == 3
    species.mass = 4.0
    assert h(1.0, data)[0] == 4 and not data


def test_static_names_a_part():
    def fn(w, data):
        return np.sum(w[data["group"]] * data["y"])

    with pytest.raises(TypeError, match="static="):
        gr.value_and_grad(fn)(W, {"group": np.array([2, 0]), "y": Y[:2]})
    f = pickle.loads(pickle.dumps(gr.value_and_grad(loss, static='params["b"]')))
    assert f(PARAMS, DATA)[1]["b"] is None
    f = gr.value_and_grad(fn, static='data["group"]')
    with traces() as made:
        for group, y in [([2, 0], [1, 2]), ([2, 0], [3, 4]), ([1, 0], [3, 4])]:
            assert np.array_equal(f(W, data={"group": np.array(group), "y": y})[1], np.bincount(group, y, 3))
    assert len(made) == 2
    assert gr.value_and_grad(lambda w, d: w[d[0]] * d[1], static="d[0]")(W, (1, 2.0))[1].tolist() == [0, 2, 0]
    assert gr.value_and_grad(lambda w, *d: w[d[0]["k"]], static='d[0]["k"]')(W, {"k": 1})[1].tolist() == [0, 1, 0]
    gr.gradcheck(fn, W, {"group": np.array([2, 0]), "y": Y[:2]})


@pytest.mark.parametrize(
    ("fn", "leaves"),
    [
        (lambda w, d: np.sum(w * (d + d)), [np.array([True, False, True]), np.array([1, 0, 1]), W, True, 1, 1.0]),
        (lambda w, d: w[0] * d.ravel("K")[1], [X, np.asfortranarray(X), X[::-1], X.astype(np.float32)]),
        (lambda w, d: (w * d).var(), [W, pd.Series(W)]),
    ],
)
def test_a_leaf_is_what_an_argument_is(fn, leaves):
    f = gr.value_and_grad(lambda p, d: fn(p["w"], d["a"][0]))
    for leaf in leaves:
        assert f({"w": W}, {"a": [leaf, None]})[0] == pytest.approx(fn(W, leaf))


def test_a_leaf_that_is_changed_in_place_is_a_copy():
    def fn(p, d):
        p["w"] *= 2
        d["y"] += 1
        return np.sum(p.pop("w")) * d["y"][0]

    params, data = {"w": np.ones(2)}, {"y": np.ones(2)}
    value, grad = gr.value_and_grad(fn)(params, data)
    assert value == 8 and grad["w"].tolist() == [4, 4] and params["w"].tolist() == data["y"].tolist() == [1, 1]


def test_the_comparison_moves_scalars_apart():
    f = gr.value_and_grad(lambda p: p["a"] if isinstance(p["a"], float) else p["b"])
    for start in (0.0, 0.5):
        with pytest.raises(TypeError, match="not the function"):
            f({"a": start, "b": start})


@pytest.mark.parametrize(
    ("params", "data", "options", "error", "words"),
    [
        (PARAMS | {"b": "1e-3"}, DATA, {}, TypeError, r'params\["b"\] cannot be differentiated'),
        (PARAMS | {"b": Link.SQUARE}, DATA, {}, TypeError, r'params\["b"\] cannot be differentiated'),
        (PARAMS | {"b": True}, DATA, {}, TypeError, r'params\["b"\] cannot be differentiated'),
        (PARAMS, {"X": [X, Pair(1, 2j)]}, {}, TypeError, r'data\["X"\]\[1\]\.right cannot be data'),
        (PARAMS, DATA | {"y": np.ma.array(Y, mask=True)}, {}, TypeError, r'data\["y"\].*masked'),
        (PARAMS, DATA, {"static": "data.z"}, ValueError, "'data.z'.* no such part"),
        (PARAMS, DATA, {"static": "dta.y"}, ValueError, "'dta.y'.* params, data"),
        (PARAMS, Y, {"static": "data.y"}, ValueError, "'data.y'.* no such part"),
    ],
)
def test_a_mistake_names_the_leaf(params, data, options, error, words):
    with pytest.raises(error, match=words):
        gr.value_and_grad(loss, **options)(params, data)


def test_gradcheck():
    for fn in (loss, residuals, gr.value_and_grad(loss), lambda p, d: (loss(p, d), dict(sorted(slopes(p, d).items())))):
        gr.gradcheck(fn, PARAMS, DATA)
    for grad, words in [
        (slopes(PARAMS, DATA) | {"b": 0.0}, r'at p\["b"\] = 0.5'),
        ({"w": W}, r'nothing for p\["b"\]'),
        ({"w": Y, "b": 0.0}, r'p\["w"\] has shape \(5,\)'),
    ]:
        with pytest.raises(AssertionError, match=words):
            gr.gradcheck(lambda p, d, grad=grad: (loss(p, d), grad), PARAMS, DATA)
    with pytest.raises(AssertionError, match=r'params\["w"\]\[1\] is not finite'):
        gr.gradcheck(loss, PARAMS | {"w": [0, np.nan, 0]}, DATA)


def test_only_a_tree_imports_optree():
    code = """
import sys, gradrace as gr
gr.value_and_grad(lambda x, y: x @ y)([1.0], (2,))
assert "optree" not in sys.modules
gr.value_and_grad(lambda x: x["a"])({"a": 1.0})
"""
    done = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("kind", [list, tuple])
def test_lists_in_a_tree_are_not_joined_as_if_they_were_arrays(kind):
    f = gr.value_and_grad(lambda p, data: np.sum(np.square(data["first"] + p["rest"])))
    assert f({"rest": np.array([2.0, 3.0])}, {"first": np.array([1.5])})[0] == 3.5**2 + 4.5**2
    with pytest.raises(TypeError, match="do not join or repeat"):
        f({"rest": kind([2.0, 3.0])}, {"first": kind([1.5])})


def test_a_function_that_takes_a_list_in_a_tree_for_an_array_is_still_compared():
    def fn(p, kind):
        p["a"] *= 2
        return np.sum(p["a"] * (p["b"] - 1)) * (1 + isinstance(p["a"][0], kind))

    f, p = gr.value_and_grad(fn, static="kind"), {"a": np.array([2.0, 3.0]), "b": [4.0, 5.0]}
    assert f(p, str)[0] == 36
    with pytest.raises(TypeError, match="36 traced, and 72 untraced"):
        f(p, float)


@pytest.mark.parametrize("in_a_tree", [False, True])
def test_keywords_come_in_the_callers_order(in_a_tree):
    f = gr.value_and_grad(lambda p, **columns: (p["w"] if in_a_tree else p) @ np.array([*columns.values()]))
    for columns in [{"z": 2.0, "a": 3.0}, {"a": 3.0, "z": 2.0}] * 3:
        assert f({"w": W[:2]} if in_a_tree else W[:2], **columns)[0] == pytest.approx(W[:2] @ [*columns.values()])
