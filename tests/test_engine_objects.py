"""An engine may be a module or any object with `compile`, as in a notebook."""

import copy
import importlib
import pickle
import re
import sys
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

import gradrace as gr

GRAPH = gr.trace(lambda x: x[0] * x[1], 2)
CELL = """
import gradrace as gr
setups = []
def setup():
    setups.append(1)
def compile(graph, *, dtype, threads):
    f, k = gr.compile(graph, "rust", dtype), {}
    return lambda x: (f(x)[0], k * f(x)[1])
"""


def module(k):
    exec(CELL.format(k), vars(made := ModuleType("cell")))
    return made


class Instances:
    def compile(self, graph, *, dtype, threads):
        return gr.compile(graph, "rust", dtype)


class Static:
    compile = staticmethod(Instances().compile)


@pytest.mark.parametrize("engine", [module(1), Instances(), Static, SimpleNamespace(compile=Static.compile)])
def test_each_kind_of_object_serves_the_whole_library(engine):
    assert gr.compile(GRAPH, engine)([2, 3])[1].tolist() == [3, 2]
    f = gr.value_and_grad(engine=engine)(lambda x: np.sum(np.sqrt(x)))
    gr.gradcheck(f, np.ones(2))
    assert "sqrt" in str(f.explain(np.zeros(2)))
    if not isinstance(engine, ModuleType):
        assert pickle.loads(pickle.dumps(gr.compile(GRAPH, engine)))([2, 3])[0] == 6


def test_a_cell_that_is_run_again_takes_effect():
    engine, x = module(1), {"a": np.ones(1)}
    f = gr.value_and_grad(lambda p: p["a"][0] * 3, engine=engine)
    before = gr.compile(GRAPH, engine)
    assert [f(x)[1]["a"][0] for _ in range(3)] == [3] * 3 and engine.setups == [1]
    exec(CELL.format(2), vars(engine))
    assert f(x)[1]["a"][0] == 6 and gr.compile(GRAPH, engine)([2, 3])[1][0] == 6 and engine.setups == [1]
    assert before([2, 3])[1][0] == 3 and "cell" in repr(before)


def test_a_module_pickles_only_if_it_can_be_imported(tmp_path, monkeypatch):
    (tmp_path / "on_disk.py").write_text(CELL.format(2))
    monkeypatch.syspath_prepend(tmp_path)
    sent = pickle.dumps(gr.compile(GRAPH, engine := importlib.import_module("on_disk")))
    gr.compile(GRAPH, importlib.reload(engine))
    assert engine.setups == [1]
    del sys.modules["on_disk"]
    assert pickle.loads(sent)([2, 3])[1][0] == 6
    del sys.modules["on_disk"]

    monkeypatch.setitem(sys.modules, "cell", engine := module(1))
    for f in (gr.compile(GRAPH, engine), gr.value_and_grad(np.prod, engine=engine)):
        assert copy.deepcopy(f)(np.array([2.0, 3.0]))[0] == 6
        with pytest.raises(pickle.PicklingError, match=r"the engine cell .* save it as a \.py file"):
            pickle.dumps(f)


@pytest.mark.parametrize(
    ("engine", "words"),
    [(None, "gradrace list"), (Instances, "an instance"), (re, "re is not an engine"), (Static.compile, "Namespace")],
)
def test_what_is_no_engine_is_refused_at_once(engine, words):
    with pytest.raises(TypeError, match=words):
        gr.value_and_grad(np.sum, engine=engine)
