"""Native code takes the usual calls. It must give what the path with every check gives, or leave the call to that."""

import gc
import inspect
import pickle
import weakref
from collections import OrderedDict
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import gradrace as gr
from gradrace.compiled import Compiled
from gradrace.function import ValueAndGrad, trees

X = np.array([[0.5, 1.5, 2.5], [3.0, 0.25, 2.0]])
LONG = np.linspace(0.5, 2, 300)


@dataclass
class Layer:
    w: object
    b: object


@dataclass(slots=True)
class Slotted:
    w: object
    b: object


@pytest.fixture
def in_full(monkeypatch):
    """It has an entry for each call that native code did not take."""
    calls = []
    for kind in (Compiled, ValueAndGrad):

        def counted(self, *args, real=kind._call_in_full, **named):
            calls.append(self)
            return real(self, *args, **named)

        monkeypatch.setattr(kind, "_call_in_full", counted)
    return calls


def outcome(f, *args, **named):
    try:
        return pickle.dumps(f(*args, **named))
    except (TypeError, ValueError, OverflowError) as error:
        return str(error)


def weighed(*args, **named):
    """It tells apart the places of the numbers, their order in memory, and the keys."""
    leaves = trees.flatten_all((args, named))[0]
    numbers = np.concatenate([np.ravel(leaf, "K") * 1.0 for leaf in leaves if not isinstance(leaf, trees.NON_NUMBERS)])
    words = [leaf for leaf in leaves if isinstance(leaf, str)]
    return np.sum(numbers * np.arange(len(numbers))) * numbers[0] * (1 + len("".join(words)))


def unaligned(array):
    return np.frombuffer(b"." + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


USUAL = {
    "array": X,
    "transposed": X.T,
    "Fortran": np.asfortranarray(X),
    "backwards": X[::-1, ::-2],
    "broadcast": np.broadcast_to(X[0], X.shape),
    "unaligned": unaligned(X),
    "long": LONG,
    **{kind: (X * 2).astype(kind) for kind in ("float32", "int64", "int32", "bool")},
    **{kind.__name__: kind(3) for kind in (float, int, np.float64, np.float32, np.int32)},
    "dict": {"w": X, "b": 2.0},
    "other order": {"b": 2.0, "w": X},
    "other key": {"w": X, "c": 2.0},
    "longer dict": {"w": X, "b": 2.0, "c": None},
    "nested": {"a": [LONG, (X, None, X[:0])], "b": (LONG[::-1], 2, LONG + 1, 0.5)},
    "tuple": (X, 2.0),
    "list": [X, 2.0],
    "longer list": [X, 2.0, 3.0],
    "dataclass": {"layer": Layer(X + 1, [X + 2, 2.0])},
    "other dataclass": {"layer": Layer(X + 1, (X + 2, 2.0))},
    "slots": Slotted(X + 1, 2.0),
    "namespace": SimpleNamespace(w=X + 1, b=2.0),
    "ordered": OrderedDict(w=X, b=2.0),
}
RARE = [
    X.astype(">f8"),
    X.astype(np.float16),
    np.ma.masked_array(X, X > 2),
    np.full(X.shape, 2**53 + 2**29 + 1),
    np.array(2.0),
    10**400,
    [1.0, 2.0],
    {"w": X, "b": [1.0, 2.0]},
    {"w": X, "b": "text"},
    {1: X},
    {1.0: X},
    None,
]


@pytest.mark.parametrize("place", ["x", "data"])
@pytest.mark.parametrize("settings", [{}, {"dtype": "float32"}, {"engine": "rust"}], ids=str)
def test_a_repeat_serves_its_own_kind_of_call_and_no_other(place, settings, in_full):
    before = [X] * (place == "data")
    expected = [outcome(gr.value_and_grad(weighed, **settings), *before, other) for other in [*USUAL.values(), *RARE]]
    for k, (name, value) in enumerate(USUAL.items()):
        f = gr.value_and_grad(weighed, **settings)
        f(*before, value)
        in_full.clear()
        assert outcome(f, *before, value) == expected[k] and f not in in_full, name
        f._call_in_full = lambda *_: "declined"
        for other, wanted in zip([*USUAL.values(), *RARE], expected, strict=True):
            assert outcome(f, *before, other) in (wanted, pickle.dumps("declined")), (name, other)


def test_keywords_count_in_their_order(in_full):
    f = gr.value_and_grad(weighed)
    for named in [{"z": X, "a": 2.0}, {"a": 2.0, "z": X}, {"a": X, "z": 2.0}, {"a": X}, {"b": X}, {}]:
        assert outcome(f, X, **named) == outcome(gr.value_and_grad(weighed), X, **named)
        in_full.clear()
        assert outcome(f, X + 1, **named) == outcome(gr.value_and_grad(weighed), X + 1, **named) and f not in in_full


def test_static_values_count_by_their_contents(in_full):
    f = gr.value_and_grad(lambda x, static: x * sum(map(ord, repr(static))), static="static")
    listed = [1]
    for static in [1, 1.0, True, 2, 0.0, -0.0, "a", "b", None, (1,), (1.0,), listed, listed, X, X + 1]:
        listed[0] += 1
        assert f(1.0, static)[0] == sum(map(ord, repr(static)))
        in_full.clear()
        assert f(2.0, pickle.loads(pickle.dumps(static)))[0] == 2 * sum(map(ord, repr(static))) and not in_full


def test_a_repeat_leaves_doubtful_numbers_to_the_comparison():
    table = pd.Series([1.0, 2.0])
    for fn, usual, doubtful in [
        (lambda x, k: x * np.sum(k * k), np.array([1, 2]), np.array([2**40, 2])),
        (lambda x, d: (table * d * x).sum(), np.array([1.0, 2.0]), np.array([np.nan, 2.0])),
        (lambda x, flag: x * (2 if flag is True else 3), False, True),
    ]:
        f = gr.value_and_grad(fn)
        assert f(2.0, usual) == f(2.0, usual)
        assert outcome(f, 2.0, doubtful) == outcome(gr.value_and_grad(fn), 2.0, doubtful)
        with pytest.raises(TypeError, match="not the function"):
            f(2.0, doubtful)


def test_one_array_twice_is_no_repeat_for_a_function_that_can_tell():
    f = gr.value_and_grad(lambda x, a, b: x * (2 if a is b else 3))
    assert f(1.0, X, X + 1) == f(1.0, X + 1, X) and f._known
    with pytest.raises(TypeError, match="not the function"):
        f(1.0, X, X)


def test_aux_comes_with_a_repeat(in_full):
    f = gr.value_and_grad(lambda p, d: (np.sum(p["w"] * d), {"twice": 2 * p["w"]}), has_aux=True)
    f({"w": X}, X)
    (value, aux), grad = f({"w": X + 1}, X + 2)
    assert in_full.count(f) == 1 and value == np.sum((X + 1) * (X + 2))
    assert np.array_equal(aux["twice"], 2 * (X + 1)) and np.array_equal(grad["w"], X + 2)


def test_a_function_with_repeats_is_collected():
    def made():
        f = gr.value_and_grad(lambda p, static: p.b * (f is not None), static="static", engine="rust")
        f(Layer(X, 2.0), [f])
        assert f._known
        return weakref.ref(f)

    f = made()
    gc.collect()
    assert f() is None


@pytest.mark.parametrize("engine", ["rust-tuned", "rust"])
def test_a_compiled_function_converts_or_refuses_what_is_not_ready(engine, in_full):
    f, x = gr.compile(gr.trace(lambda x: x @ (x + 1), 3), engine), X[0]
    assert f(x)[1].tolist() == [2, 4, 6] and not in_full
    for given in [x[::-1].copy()[::-1], x.astype(">f8"), x.astype(np.float32), unaligned(x), [*x]]:
        assert f(given)[1].tolist() == f(x=given)[1].tolist() == [2, 4, 6]
    for wrong in [(X[:1],), (x[:2],), (x, x), (np.ma.masked_array(x, x > 2),), ()]:
        with pytest.raises((TypeError, ValueError), match=r"shape|mask|missing"):
            f(*wrong)
    assert [*inspect.signature(f).parameters] == ["x", "data"]


def test_a_compiled_function_takes_data_natively(in_full):
    f = gr.compile(gr.value_and_grad(lambda x, d: x @ d[1:]).graph(X[0, 1:], X[1]))
    assert [f(X[0, 1:], X[1] + k)[1].tolist() for k in range(2)] == [[0.25, 2], [1.25, 3]] and len(in_full) == 1
    assert f.batch(X[:, 1:], X[1])[1].tolist() == [[0.25, 2]] * 2
    for wrong in [(X[1], X[0, 1:]), (X[0, 1:],)]:
        with pytest.raises(ValueError, match="shape"):
            f(*wrong)
