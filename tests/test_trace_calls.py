"""A call has one meaning, `gradcheck` checks what it runs, and a trace or a compile can be stopped."""

import signal
import subprocess
import sys

import numpy as np
import pytest

import gradrace as gr
from gradrace.compiled import Compiled
from gradrace.engines import _tuned

W, T = np.random.default_rng(0).normal(size=(2, 3, 3))


def distance(w, t):
    return np.sum((w - t) ** 2)


@pytest.mark.parametrize("earlier", [None, (W[0], T[0]), (W[0], T), (W, T[0]), (W[0, 0], T)])
def test_a_batch_reads_its_arguments_alike_after_any_call(earlier):
    f = gr.value_and_grad(distance)
    if earlier:
        f(*earlier)
    with pytest.raises(ValueError, match=r"rows=\[0, 1\] or rows=\[0\]"):
        f.batch(W, T)
    with pytest.raises(ValueError, match=r"rows=\[1\] or rows=\[0\]"):
        f.batch(W[0], T[:2])
    assert f.batch(W[:2], T[0])[0] == pytest.approx([distance(w, T[0]) for w in W[:2]])


def test_a_reading_that_is_refused_does_not_make_way_for_another():
    f = gr.value_and_grad(lambda w, t: distance(w, t) * (1 + (np.ndim(t) == 1 and t.dtype == float)))
    with pytest.raises(ValueError, match="rows="):
        f.batch(W, T)


def test_a_keyword_with_two_meanings_is_refused():
    def loss(p, y, weights=1.0, *, rows=1.0, rtol=1.0):
        return rtol * rows * weights * (p - y) ** 2

    f = gr.value_and_grad(loss)
    for call in (
        lambda: f.sum(0.0, [1, 2], weights=[3, 5]),
        lambda: f.sum(0.0, [1, 2], rows=1),
        lambda: f.batch([0.0], 1, rows=0),
        lambda: gr.gradcheck(loss, 0.0, 1, rtol=0.1),
    ):
        with pytest.raises(TypeError, match="two meanings"):
            call()
    assert f(0.0, 1, weights=3, rows=2)[0] == 6
    assert f.sum(0.0, [1, 2], [3, 5], weights=[1, 2])[0] == 43


def test_gradcheck_takes_data_as_data():
    with pytest.raises(AssertionError, match="value is"):
        gr.gradcheck(lambda x, k: x * np.sum(k & 1), 1.5, np.array([2, 3]))
    with pytest.raises(TypeError, match="keys"):
        gr.gradcheck(lambda x, labels: x / len(set(labels)), 1.5, [1, 1, 0])
    gr.gradcheck(lambda x, labels, t, how: getattr(np, how)(x[labels] * t), W[0], [2, 0], T[0, :2], "mean")


@pytest.mark.parametrize("wrap", [lambda fn: fn, gr.value_and_grad, lambda fn: gr.compile(gr.trace(fn, 3, 3))])
def test_gradcheck_checks_a_batch_too(wrap, monkeypatch):
    def spoilt(*args, real=Compiled.batch):
        values, grads = real(*args)
        grads[-1, 1] *= 1.01
        return values, grads

    monkeypatch.setattr(Compiled, "batch", spoilt)
    with pytest.raises(AssertionError, match=r"in a batch, at x\[1\]"):
        gr.gradcheck(wrap(distance), W[0], T[0])


def test_an_endless_loop_meets_the_limit():
    def endless(x):
        terms = list(x)
        while True:
            terms[0] = gr.sum(terms)

    with pytest.raises(ValueError, match=r"limit of 100 million.*f\.sum"):
        gr.value_and_grad(endless)(np.ones(10_000))


def run(code):
    setup = "import _thread, signal, threading, numpy as np, gradrace as gr\n"
    return subprocess.run([sys.executable, "-P", "-c", setup + code], capture_output=True, text=True, timeout=120)


def test_an_array_op_past_the_limit_is_refused_at_once():
    with pytest.raises(ValueError, match="limit of 100 million"):
        gr.trace(lambda x: x[:, None] * x, 10_000)


@pytest.mark.parametrize("loop", ["np.asarray(terms) * 2", "np.exp(terms)"])
def test_ctrl_c_stops_an_op_over_an_array(loop):
    """The loop runs no Python code. The number of the next value tells how far it got."""
    done = run(f"""
def fn(x):
    terms = x.repeat(3_000_000)
    signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.002)
    try:
        {loop}
    finally:
        print(repr(-x[0]).strip("<Var >"))
gr.trace(fn, 1)
""")
    assert done.returncode == -signal.SIGINT and int(done.stdout) < 3_000_000


def test_ctrl_c_ends_the_wait_for_a_compile():
    done = run("""
from gradrace.engines import _tuned
main = threading.get_ident()
_tuned.LARGE = 0
_tuned.native.tuned = lambda *args: signal.pthread_kill(main, signal.SIGINT) or threading.Event().wait()
gr.compile(gr.trace(gr.sum, 2))
""")
    assert done.returncode == -signal.SIGINT


def test_a_graph_that_compiles_on_a_thread_gives_the_same(monkeypatch):
    def results():
        f, g = gr.value_and_grad(distance), gr.value_and_grad(lambda w: np.tanh(w).sum())
        return [*f(W[0], T[0]), *f.sum(W[0], T), *f.batch(W, T, rows=[0, 1]), *g(W), *g(W), *g.batch(W)]

    expected = results()
    monkeypatch.setattr(_tuned, "LARGE", 0)
    assert all(np.array_equal(a, b) for a, b in zip(results(), expected, strict=True))
