"""Engines that fill buffers of their own, or the stack, as a thread with a small stack and a forked child find them."""

import subprocess
import sys

import pytest

START = """
import os, signal, sys, threading, numpy as np, gradrace as gr
from gradrace.compiled import loader

def chain(x, steps):
    state = x[0]
    for _ in range(steps):
        state = np.sin(state) * x[1] + x[2]
    for _ in range(200):  # a deep expression, for a compiler that recurses
        state = state + x[2]
    return state

def compiled(steps):
    graph = gr.trace(lambda x: chain(x, steps), 3)
    return loader.load(sys.argv[1]).compile(graph, dtype="float64", threads=1)

X = np.full((1, 3), 0.3)
"""

SMALL_STACK = """
f, found = compiled(6000), []
calls = [lambda: f(X[0])[0]] + [lambda: f.batch(X)[0][0]] * (sys.argv[1] == "symjit")
threading.stack_size(64 << 10 if os.uname().machine == "x86_64" else 128 << 10)
thread = threading.Thread(target=lambda: found.extend(call() for call in calls))
thread.start()
thread.join()
np.testing.assert_allclose(found, [chain(X[0], 6000)] * len(calls), rtol=1e-12)
"""

FORK = """
f = compiled(2)
with f.lock:  # as in another thread's call
    if not (child := os.fork()):
        signal.alarm(20)
        os._exit(not np.allclose([f(X[0])[0], *f.batch(X)[0]], chain(X[0], 2)))
assert os.waitpid(child, 0)[1] == 0
"""


def run(code, engine):
    done = subprocess.run([sys.executable, "-c", START + code, engine], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("engine", ["symjit", "casadi"])
def test_a_frame_larger_than_the_callers_stack(engine):
    run(SMALL_STACK, engine)


@pytest.mark.parametrize("engine", ["symjit", "casadi", "wasm"])
def test_a_fork_during_a_call_leaves_the_child_a_working_function(engine):
    run(FORK, engine)
