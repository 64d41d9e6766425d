"""A function is traced again when what it reads from outside has changed, and only then."""

import gc
import sys
import textwrap
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy.optimize import minimize
from tracing import traces

import gradrace as gr
from gradrace._rust import Guards
from gradrace.function.watch import Watch

X = np.array([0.5, -1.5])
IMPORTS = """
import argparse, array, collections, contextlib, contextvars, dataclasses, functools
import os, threading, time, types, weakref
import numpy as np, pandas as pd, scipy.interpolate, scipy.sparse, scipy.stats
import gradrace as gr
"""


def script(source):
    """The globals of a user's script. Its lines are parted by ` ;; `, and `>` indents one."""
    names = {"__name__": "script"}
    exec(IMPORTS + textwrap.dedent(source).replace(" ;; ", "\n").replace("\n>>", "\n  ").replace("\n>", "\n "), names)
    return names


def times(scale):
    return f"loss = lambda x: np.sum(x * x) * {scale}"


#: A script that makes `loss`, and a statement that changes its value.
CHANGES = {
    "a global": (f"k = 2.0 ;; {times('k')}", "k = 3.0"),
    "the sign of a zero": (f"k = 0.0 ;; {times('np.copysign(1, k)')}", "k = -0.0"),
    "a builtin that is hidden": (times("abs(-2)"), "abs = lambda v: 5"),
    "a helper's global": (f"k = 2 ;; helper = lambda: k ;; {times('helper()')}", "k = 3"),
    "the helper": (f"helper = lambda: 2 ;; {times('helper()')}", "helper = lambda: 3"),
    "its code": (f"helper = lambda: 2 ;; {times('helper()')}", "helper.__code__ = (lambda: 3).__code__"),
    "a comprehension's": (f"k = 2 ;; {times('sum(k * i for i in range(3))')}", "k = 3"),
    "a closure": (
        "def make(k): ;; >def put(v): ;; >>nonlocal k; k = v ;; >return (lambda x: k * x[0]), put"
        " ;; loss, put = make(2)",
        "put(3)",
    ),
    "a default": ("def loss(x, k=2): return k * x[0]", "loss.__defaults__ = (3,)"),
    "a default's contents": ("k = [2] ;; def loss(x, k=k): return k[0] * x[0]", "k[0] = 3"),
    "a keyword's default": ("def loss(x, *, k=2): return k * x[0]", "loss.__kwdefaults__['k'] = 3"),
    "a function's attribute": (f"{times('loss.k')} ;; loss.k = 2", "loss.k = 3"),
    "a partial": ("k = np.ones(2) ;; loss = functools.partial(lambda x, k: k @ x, k=k)", "k[1] = 3"),
    "a decorated helper": (
        f"k = 2 ;; @functools.singledispatch ;; def h(v): return 0 ;; @h.register ;; def _(v: int): return k ;; "
        f"{times('h(1)')}",
        "k = 3",
    ),
    "a context manager": (
        "k = 2 ;; @contextlib.contextmanager ;; def h(): yield k ;; def loss(x): ;; >with h() as v: return v * x[0]",
        "k = 3",
    ),
    "a vectorized helper": (f"k = 2 ;; h = np.vectorize(lambda v: k * v) ;; {times('h(2.0)')}", "k = 3"),
    "self": ("class M: ;; >def loss(self, x): return self.k * x[0] ;; m = M(); m.k = 2; loss = m.loss", "m.k = 3"),
    "a class's": ("class M: ;; >k = 2 ;; >def __call__(self, x): return self.k * x[0] ;; loss = M()", "M.k = 3"),
    "one that is hidden": ("class M: ;; >k = 2 ;; >def __call__(s, x): return s.k * x[0] ;; loss = M()", "loss.k = 3"),
    "a slot": (f"class M: __slots__ = ['k'] ;; m = M(); m.k = 2 ;; {times('m.k')}", "m.k = 3"),
    "a property": (f"class M: k = property(lambda s: s._k) ;; m = M(); m._k = 2 ;; {times('m.k')}", "m._k = 3"),
    "a cached property": (
        f"k = 2 ;; class M: v = functools.cached_property(lambda s: s.k) ;; m = M(); m.k = 2 ;; {times('m.v')}",
        "m.v = 3",
    ),
    "a method": (f"class M: k = lambda s: 2 ;; m = M() ;; {times('m.k()')}", "M.k = lambda s: 3"),
    "an object's own method": (f"class M: k = lambda s: 2 ;; m = M() ;; {times('m.k()')}", "m.k = lambda: 3"),
    "a base's method": (
        "k = 2 ;; class A: ;; >def v(s): return k ;; class B(A): ;; >def v(s): return super().v() ;; "
        + times("B().v()"),
        "k = 3",
    ),
    "a class method": (f"class M: k = 2; v = classmethod(lambda c: c.k) ;; {times('M.v()')}", "M.k = 3"),
    "a constructor's": (f"k = 2 ;; class M: ;; >def __init__(s): s.v = k ;; {times('M().v')}", "k = 3"),
    "an operator's": (f"k = 2 ;; class M: __neg__ = lambda s: k ;; m = M() ;; {times('-m')}", "k = 3"),
    "an argument's attribute": (f"m = argparse.Namespace(k=2) ;; h = lambda o: o.k ;; {times('h(m)')}", "m.k = 3"),
    "either of two objects": (
        f"a, b = (types.SimpleNamespace(k=2) for _ in 'ab') ;; {times('(a if a else b).k')}",
        "a.k = 3",
    ),
    "a tree of objects": (
        "class N: ;; >def __init__(s, k, *below): s.k, s.below = k, below ;; "
        f">def v(s): return s.k + sum(n.v() for n in s.below) ;; leaf = N(1); m = N(1, N(2, leaf)) ;; {times('m.v()')}",
        "leaf.k = 3",
    ),
    "one that is added": ("class M: pass ;; m = M() ;; " + times("getattr(m, 'k', 2)"), "m.k = 3"),
    "one that is tried": (
        "class M: pass ;; def loss(x, m=(m := M())): ;; >try: return m.k * x[0] ;; >except AttributeError: return x[0]",
        "m.k = 3",
    ),
    "a computed name": ("class M: pass ;; m = M(); m.k1 = 2; i = '1' ;; " + times("getattr(m, 'k' + i)"), "m.k1 = 3"),
    "all fields": (
        f"@dataclasses.dataclass ;; class M: k: float ;; m = M(2) ;; {times('sum(dataclasses.astuple(m))')}",
        "m.k = 3",
    ),
    "a global by its name": ("k1 = 2 ;; " + times("globals()['k' + str(1)]"), "k1 = 3"),
    "evaluated text": (f"k = 2; text = 'k + 1' ;; {times('eval(text)')}", "k = 3"),
    "an item": ("d = {'k': 2} ;; " + times("d['k']"), "d['k'] = 3"),
    "a new item": ("d = {} ;; " + times("d.get('k', 2)"), "d['k'] = 3"),
    "a key": ("d = {'a': 2} ;; " + times("len(''.join(d))"), "d['bb'] = d.pop('a')"),
    "items as attributes": ("class D(dict): __getattr__ = dict.get ;; d = D(k=2) ;; " + times("d.k"), "d['k'] = 3"),
    "a UserDict": ("class D(collections.UserDict): pass ;; d = D(k=2) ;; " + times("d['k']"), "d['k'] = 3"),
    "a list": (f"k = [1, 2] ;; {times('sum(k)')}", "k.append(3)"),
    "a set": (f"k = {{1, 2}} ;; {times('sum(k)')}", "k.add(3)"),
    "a deque": (f"k = collections.deque([1, 2], 2) ;; {times('sum(k)')}", "k.append(3)"),
    "an array in a namedtuple": (
        f"m = collections.namedtuple('M', 'k')(np.ones(2)) ;; {times('m.k.sum()')}",
        "m.k[0] = 3",
    ),
    "the base of a view": (f"a = np.ones((3, 3)); k = a[::-1, 1] ;; {times('k.sum()')}", "a[2, 1] = 3"),
    "an array's size": (f"k = np.ones(4) ;; {times('len(k)')}", "k.resize((2, 2), refcheck=False)"),
    "an array of objects": (f"k = np.array([None, [2]], object) ;; {times('k[1][0]')}", "k[1][0] = 3"),
    "a mask": (f"k = np.ma.array([1.0, 2]) ;; {times('k.sum()')}", "k[0] = np.ma.masked"),
    "a buffer": (f"k = array.array('d', [2]) ;; {times('k[0]')}", "k[0] = 3"),
    "a Series": ("k = pd.Series([1.0, 2]) ;; loss = lambda x: np.sum(x * k)", "k[0] = 3"),
    "a column": ("k = pd.DataFrame({'a': [1.0, 2]}) ;; " + times("k['a'].sum()"), "k['a'] = [3.0, 4]"),
    "a cell": ("k = pd.DataFrame({'a': [1.0, 2], 'b': 1}) ;; " + times("k.a.sum()"), "k.loc[0, 'a'] = 3"),
    "labels": ("k = pd.Series([1.0, 2]) ;; " + times("k[0]"), "k.index = [1, 0]"),
    "a sparse matrix": (f"k = scipy.sparse.csr_array(np.eye(2)) ;; {times('k.sum()')}", "k.data[0] = 3"),
    "a distribution": (f"k = scipy.stats.norm(loc=np.ones(1)) ;; {times('k.pdf(0)[0]')}", "k.kwds['loc'][0] = 3"),
    "a spline": (f"k = scipy.interpolate.CubicSpline([0, 1], [1, 2]) ;; {times('k(0.5)')}", "k.c *= 2"),
    "a context variable": (f"k = contextvars.ContextVar('k') ;; {times('k.get(2)')}", "k.set(3)"),
    "a thread's own": (f"m = threading.local(); m.k = 2 ;; {times('m.k')}", "m.k = 3"),
    "a weak reference": (f"class M: k = 2 ;; m = M(); r = weakref.ref(m) ;; {times('r().k')}", "m.k = 3"),
    "the environment": (times("int(os.getenv('TRACE_TEST', 2))"), "os.environ['TRACE_TEST'] = '3'"),
    "what a cache holds": ("h = functools.cache(lambda: {'k': 2}) ;; " + times("h()['k']"), "h()['k'] = 3"),
    "a cache that is cleared": (
        f"h = functools.lru_cache(lambda: next(s)) ;; s = iter([2, 3]) ;; {times('h()')}",
        "h.cache_clear()",
    ),
    "a query's": ("k = 0; t = pd.DataFrame({'a': [1.0, 2]}) ;; " + times("t.query('a > @k').a.sum()"), "k = 1"),
    "a getter's": (
        f"import operator; h = operator.attrgetter('k'); m = argparse.Namespace(k=2) ;; {times('h(m)')}",
        "m.k = 3",
    ),
    "a wrapped method's": (
        "class M: k = 2; v = lambda s, x: s.k * x[0] ;; loss = np.errstate(all='ignore')(M().v)",
        "M.k = 3",
    ),
    "a ufunc's": (f"k = 2 ;; h = np.frompyfunc(lambda v: k * v, 1, 1) ;; {times('h(2.0)')}", "k = 3"),
    "shared memory": (
        f"import multiprocessing; k = multiprocessing.Value('d', 2) ;; {times('k.value')}",
        "k.value = 3",
    ),
    "a new item beside its scratch": (
        "d = {} ;; def loss(x): ;; >d.update(zip('ab', x))"
        " ;; >return d['a'] + dict(d).get('k', 0) * np.maximum(-x[0], 0)",
        "d['k'] = 3",
    ),
    "a setting in its scratch list": (
        "p = [0, 0, 2] ;; def loss(x): ;; >p[:2] = x ;; >return p[0] + p[2] * np.maximum(-x[0], 0)",
        "p[2] = 3",
    ),
    "an inner gradient's": (f"k = 2 ;; g = gr.value_and_grad(lambda v: k * v) ;; {times('g(1.0)[0]')}", "k = 3"),
    "long code": ("k = 2 ;; def loss(x): ;; >y = 0" + " ;; >y = y + k * x[0]" * 1000 + " ;; >return y", "k = 3"),
    "a cache that it fills": (
        "k = None ;; def loss(x): ;; >global k ;; >if k is None: k = np.ones(2) ;; >return k @ np.maximum(x, 0)",
        "k = np.array([1.0, 3])",
    ),
    "a setting beside its counter": (
        "d = {'n': 0, 'k': 2} ;; def loss(x, d=d): ;; >d['n'] += 1 ;; >return d['k'] * x[0]",
        "d['k'] = 3",
    ),
    "its counter, where that matters": (
        "n = 0 ;; def loss(x): ;; >global n; n += 1 ;; >return x[0] * (2 if n < 100 else 3)",
        "n = 100",
    ),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_is_noticed(name, monkeypatch):
    monkeypatch.setenv("TRACE_TEST", "2")
    source, change = CHANGES[name]
    names = script(source)
    f = gr.value_and_grad(loss := names["loss"])
    before = [f(x)[0] for x in (X, -X)]
    with traces() as made:
        assert [f(x)[0] for x in (X, -X)] == before and not made
        exec(change, names)
        after = [f(x)[0] for x in (X, -X)]
    assert after != before and after == pytest.approx([loss(X), loss(-X)])
    assert len(made) == 1 + ("inner" in name)


#: A script that makes `loss`, and a statement that must not make it trace again.
IDLE = {
    "a global counter": ("n = 0 ;; def loss(x): ;; >global n; n += 1 ;; >return x @ x", "n = 0"),
    "a counter that it prints": (
        "n = 0 ;; def loss(x): ;; >global n; n += 1 ;; >if n % 1000 == 0: print(n) ;; >return x @ x",
        "loss(np.ones(2))",
    ),
    "a log": ("log = [] ;; def loss(x): ;; >log.append(x @ x) ;; >return x @ x", "log.clear()"),
    "a log that it measures": ("log = [] ;; def loss(x): ;; >log.append(len(log)) ;; >return x @ x", "log.clear()"),
    "a log of times": ("log = [] ;; def loss(x): ;; >log.append(time.time()) ;; >return x @ x", "log.clear()"),
    "counts by key": ("d = collections.Counter() ;; def loss(x): ;; >d[len(x)] += 1 ;; >return x @ x", "pass"),
    "an object's records": (
        "class M: ;; >n, k = 0, 2 ;; >def __call__(s, x): ;; >>s.n += 1; s.last = x; s.y = s.k * x ;; >>return s.y @ x"
        " ;; loss = M()",
        "loss(np.ones(2)); loss.n = 0",
    ),
    "another attribute": (f"class M: k = 2 ;; m = M() ;; h = lambda o: o.k ;; {times('h(m)')}", "m.w = object()"),
    "another item": ("d = {'k': 2} ;; " + times("d['k']"), "d['w'] = object()"),
    "an equal number": (f"k = 2.5 ;; {times('k')}", "k = k + 0.0"),
    "another column": (f"a = np.ones((3, 3)); k = a[:, 1] ;; {times('k.sum()')}", "a[:, 0] += 1"),
    "reading a table": (
        "k = pd.DataFrame({'a': [1.0, 2], 'b': 1}) ;; " + times("k['a'].sum()"),
        "k.describe(); k.b; k.loc[0]; kept = k[:1]",
    ),
    "a logger": (
        "import logging; log = logging.getLogger('t') ;; loss = lambda x: log.debug('') or x @ x",
        "log.info('')",
    ),
}


@pytest.mark.parametrize("name", IDLE)
def test_what_does_not_matter_causes_no_trace(name):
    source, statement = IDLE[name]
    names = script(source)
    f, g = gr.value_and_grad(names["loss"]), gr.value_and_grad(names["loss"])
    calls = [(fn, x) for fn in (f, g) for x in (X, np.arange(2.0, 5))]
    values = [fn(x)[0] for fn, x in calls]
    with traces() as made:
        for _ in range(3):
            assert [fn(x)[0] for fn, x in calls] == values
            exec(statement, names)
    assert not made


def test_a_function_runs_twice_for_each_trace_and_never_between():
    names = script("log = [] ;; def loss(x): ;; >log.append(len(log)) ;; >return np.sum(np.exp(x))")
    f, g = gr.value_and_grad(names["loss"]), gr.value_and_grad(names["loss"])
    for _ in range(5):
        f(X[:1]), f(np.zeros(())), g(X[:1])
    assert len(names["log"]) == 6


def test_what_only_a_branch_not_taken_reads_soon_stops_causing_traces():
    names = script("""
        class Model:
            w, k, verbose = np.zeros(2), 2, False
            def predict(self, w=None):
                if self.verbose:
                    return step * self.w
                return self.k * (self.w if w is None else w)
        m = Model()
        loss = lambda w: np.sum(m.predict(w) ** 2)
    """)
    f, m = gr.value_and_grad(names["loss"]), names["m"]
    with traces() as made:
        for names["step"] in range(20):
            m.w = X + names["step"]
            assert f(m.w)[0] == names["loss"](m.w)
    assert len(made) == 3
    for change in ("m.k = 3", "m.verbose = True", "step = 5", "m.w += 1"):
        exec(change, names)
        assert f(X)[0] == names["loss"](X)


def test_a_large_installed_package_is_a_library_whose_objects_are_watched():
    names = script(
        "import networkx ;; G = networkx.path_graph(2) ;; loss = lambda x: sum(x[i] * x[j] for i, j in G.edges)"
    )
    f = gr.value_and_grad(names["loss"])
    assert f(X)[0] == -0.75 and len(Watch([names["loss"]]).survey.spots) < 100
    names["G"].add_edge(0, 0)
    assert f(X)[0] == -0.5


def test_each_fit_has_its_own_penalty():
    f = gr.value_and_grad(lambda w: (w[0] - 1) ** 2 + penalty * w[0] ** 2)
    for penalty in (0.1, 10, 1000):
        assert minimize(f, [0.0], jac=True).x[0] == pytest.approx(1 / (1 + penalty), rel=1e-4)


def test_every_method_notices_and_a_snapshot_does_not():
    k = np.array([2.0])
    f = gr.value_and_grad(lambda x, d: k[0] * (x @ d))
    snapshot = gr.compile(gr.trace(lambda x: k[0] * x[0], 1))
    for k[0] in (2, 3):
        x, rows = [1.0], [[1.0], [1.0]]
        found = [f(x, x)[0], f.value(x, x), f.vjp(x, 1, x)[0], f.jacobian(x, x)[0], f.sum(x, rows)[0] / 2]
        assert found == [*f.batch(rows, x)[0], *f.graph(x, x).constants, k[0], k[0]] == [k[0]] * 5
    assert snapshot([1.0])[0] == 2


def test_a_setting_that_takes_two_values_in_turn_is_traced_twice():
    f = gr.value_and_grad(lambda x: k * x)
    with traces() as made:
        for k in (2.0, 3.0) * 5:
            assert f(1.5)[1] == k
    assert len(made) == 2


@pytest.mark.parametrize(
    "use",
    [
        "import settings",
        "def loss(x): ;; >import settings ;; >return settings.k * x[0]",
        "import importlib ;; loss = lambda x: importlib.import_module('settings').k * x[0]",
        "import settings, sys; name = 'settings' ;; loss = lambda x: getattr(sys.modules[name], 'k' + '') * x[0]",
    ],
)
def test_a_setting_in_another_module(use, tmp_path, monkeypatch):
    (tmp_path / "settings.py").write_text("k = 2\n")
    monkeypatch.syspath_prepend(tmp_path)
    f = gr.value_and_grad(script(f"loss = lambda x: settings.k * x[0] ;; {use}")["loss"])
    try:
        assert f(X)[1][0] == 2
        sys.modules["settings"].k = 3
        assert f(X)[1][0] == 3
    finally:
        del sys.modules["settings"]


@pytest.mark.parametrize(
    "source",
    [
        "class S: k = 2 ;; s = S()",
        "@dataclasses.dataclass ;; class S: k: float ;; s = S(2)",
        "class S: k = 2; __eq__ = lambda a, b: True; __hash__ = lambda a: 0 ;; s = S()",
        "s = types.SimpleNamespace(k=2)",
    ],
)
@pytest.mark.parametrize("boxed", [False, True])
def test_a_static_object_that_changes(source, boxed):
    s = script(source)["s"]
    f = gr.value_and_grad(lambda x, given: (given["s"][0] if boxed else given).k * x, static=1)
    for s.k in (2, 3):
        assert f(1.0, {"s": [s]} if boxed else s)[1] == s.k


EQUAL = "__eq__ = lambda a, b: True; __hash__ = lambda a: 0"
HOLDS_K = "def make(k): s = S(); s.{0} = k; return s ;; read = lambda s: s.{0}".format
IS_K = "make, read = S, float"
STATIC_VALUES = {
    "a slot named by a string": f"class S: __slots__ = 'rate'; {EQUAL} ;; {HOLDS_K('rate')}",
    "a private slot": f"class S: __slots__ = ['__k']; {EQUAL} ;; {HOLDS_K('_S__k')}",
    "a slot of a list": f"class S(list): __slots__ = ['k'] ;; {HOLDS_K('k')}",
    "an attribute of a float": f"class S(float): pass ;; {HOLDS_K('k')}",
    "a float with its own repr": f"class S(float): __repr__ = lambda s: 'S' ;; {IS_K}",
    "a numpy float with its own repr": f"class S(np.float64): __repr__ = lambda s: 'S' ;; {IS_K}",
    "a Fraction": f"import fractions ;; class S(fractions.Fraction): pass ;; {IS_K}",
    "a Decimal": f"import decimal ;; class S(decimal.Decimal): pass ;; {IS_K}",
    "a date": "from datetime import date ;; class S(date): pass ;; make, read = S.fromordinal, S.toordinal",
    "a factory": "make = lambda k: collections.defaultdict([0, 0, int, float][k]) ;; "
    "read = lambda s: 2 + (s.default_factory is float)",
}


@pytest.mark.parametrize("source", STATIC_VALUES.values(), ids=STATIC_VALUES)
def test_static_values_share_a_trace_only_if_all_that_they_hold_is_equal(source):
    names = script(f"{source} ;; loss = lambda x, s: read(s) * x")
    f, make = gr.value_and_grad(names["loss"], static=1), names["make"]
    assert [f(1.0, make(k))[1] for k in (2, 3)] == [2, 3]
    with traces() as made:
        assert [f(1.0, make(k))[1] for k in (2, 3)] == [2, 3] and not made


def test_equal_static_values_share_a_trace_and_a_static_log_causes_none():
    Options = script("@dataclasses.dataclass(frozen=True) ;; class Options: k: float")["Options"]
    f, log = gr.value_and_grad(lambda x, options, log: log.append(1) or options.k * x, static=[1, 2]), []
    f(1.0, Options(2.0), log)
    with traces() as made:
        assert [f(1.0, Options(k), log)[1] for k in (2.0, 3.0, 2.0, 3.0)] == [2, 3, 2, 3] and len(made) == 1


def test_a_function_keeps_neither_itself_nor_old_arrays_alive():
    names = script("y = np.ones(100_000) ;; f = gr.value_and_grad(lambda x: x.sum() * y[0] + 0 * len(f.__name__))")
    old = weakref.ref(names["y"])
    names["f"](X)
    names["y"] = np.zeros(100_000)
    names["f"](X[:1])
    gc.collect()
    assert old() is None
    f = weakref.ref(names["f"])
    del names
    gc.collect()
    assert f() is None


@settings(max_examples=200)
@given(st.data())
def test_a_guard_on_any_view_breaks_just_when_an_element_of_it_changes(data):
    shape = data.draw(arrays.array_shapes(min_dims=1, max_dims=3, max_side=30))
    base = np.zeros(shape, data.draw(st.sampled_from(["f8", "f4", "i1", "c16"])), data.draw(st.sampled_from("CF")))
    view = base[data.draw(st.tuples(*map(st.slices, shape)))]
    view = np.broadcast_to(view.T, (2, *view.T.shape)) if data.draw(st.booleans()) else view
    guards = Guards([("numbers", view, None)])
    base.flat[data.draw(st.integers(0, base.size - 1))] = 1
    assert guards.hold() == (not view.any())


def test_a_static_row_that_is_broadcast_differs_from_its_transpose():
    f, rows = gr.value_and_grad(lambda x, m: m[0] @ x, static=1), np.broadcast_to([1.0, 2.0], (2, 2))
    assert (f(X, rows)[0], f(X, rows.T)[0]) == (-2.5, -1.0)
