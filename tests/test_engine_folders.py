"""Engine files in one process each have their own neighbours, and never stale ones."""

import importlib
import os
import pickle
import subprocess
import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import gradrace as gr
from gradrace.compiled import turns

GRAPH = gr.trace(lambda x: x[0], 1)


@pytest.fixture(autouse=True)
def _a_program_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    yield
    for name in ("helper", "deep", "model"):
        sys.modules.pop(name, None)


def write(folder, **files):
    for name, text in files.items():
        (path := Path(folder, f"{name.replace('_in_', '/')}.py")).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def engine(folder, value, top="", compiling="pass", calling="pass", **files):
    """Its value is the expression, on any graph."""
    mine = f"""import importlib, os, pickle, sys\n{top}
def compile(graph, *, dtype, threads):
    {compiling}
    def call(x):
        {calling}
        return {value}, x
    call.batch = lambda X: ([call(x)[0] for x in X], X)
    return call
"""
    write(folder, mine=mine, **files)
    return f"{folder}/mine.py"


def value(path):
    return gr.compile(GRAPH, path)([0])[0]


WAYS = {
    "at the top": {"value": "helper.K", "top": "import helper"},
    "compiling": {"value": "helper.K", "compiling": "import helper"},
    "in a call": {"value": "importlib.import_module('helper').K"},
    "a package": {"value": "late.K", "top": "import package", "calling": "from package import late"},
    "no __init__": {"value": "bare.late.K", "calling": "import bare.late"},
    "its own path": {
        "value": "__import__('built').K",
        "top": "sys.path.append(os.path.dirname(__file__) + '/build')",
    },
    "pickled": {"value": "pickle.loads(pickle.dumps(box)).k", "top": "box = pickle.loads(b'chelper\\nBox\\n(tR.')"},
}


@pytest.mark.parametrize("way", WAYS)
def test_each_has_its_own_and_the_program_has_neither(way):
    for k in (1, 2):
        text = f"K = {k}\nclass Box: k = K"
        files = dict.fromkeys(("helper", "bare_in_late", "build_in_built", "package_in_deep"), text)
        engine(k := str(k), **WAYS[way], **files, package_in___init__="", package_in_late="from .deep import K")
    path, finders = sys.path[:], sys.meta_path[:]
    old, new = gr.compile(GRAPH, "1/mine.py"), gr.compile(GRAPH, "2/mine.py")
    assert [new.batch([[0]])[0][0], old([0])[0], new([0])[0], pickle.loads(pickle.dumps(old))([0])[0]] == [2, 1, 2, 1]
    assert (sys.path, sys.meta_path) == (path, finders)
    assert not {"helper", "package", "package.late", "bare", "built"} & sys.modules.keys()


def test_one_that_lacks_a_neighbour_does_not_borrow_it():
    assert value(engine("old", "helper.K", "import helper", helper="K = 1")) == 1
    with pytest.raises(gr.Unavailable, match="helper"):
        value(engine("new", "helper.K", "import helper"))


def test_a_neighbour_hides_no_library():
    hiding = dict.fromkeys(("colorsys", "numpy", "gradrace"), "raise RuntimeError")
    sys.modules.pop("colorsys", None)
    assert value(engine("old", "numpy.float64(3 * colorsys.ONE_THIRD)", "import colorsys, numpy, gradrace", **hiding))


def test_one_may_call_another_and_threads_take_turns(monkeypatch):
    late = "__import__('helper').K"
    old = gr.compile(GRAPH, engine("old", late, calling="__import__('time').sleep(0.001)", helper="K = 1"))
    nesting = "import gradrace; f = gradrace.compile(graph, 'old/mine.py')"
    new = gr.compile(GRAPH, engine("new", f"f(x)[0] + {late}", compiling=nesting, helper="K = 20"))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda f: f([0])[0], [old, new] * 20)) == [1, 21] * 20

    monkeypatch.setattr(turns, "PATIENCE_S", 0.01)
    monkeypatch.setattr(threading, "elsewhere", lambda: ThreadPoolExecutor(1).submit(old, [0]).result()[0], False)
    with pytest.raises(RuntimeError, match="cannot run at once"):
        value(engine("third", "__import__('threading').elsewhere()"))
    assert new([0])[0] == 21


def test_a_process_that_it_spawns_finds_them():
    calling = (
        "pool = __import__('multiprocessing').get_context('spawn').Pool(1); k = pool.apply(helper.k); pool.close()"
    )
    assert value(engine("old", "k", "import helper", calling=calling, helper="def k(): return 4")) == 4


@pytest.mark.parametrize("beside_the_program", [False, True])
def test_an_edit_counts_even_within_a_second(beside_the_program):
    sys.path += [os.path.abspath("old")] * beside_the_program
    path = engine("old", "K", "from helper import K", helper="from deep import K", deep="K = 1")
    first, stat = gr.compile(GRAPH, path), os.stat("old/deep.py")
    for k in (2, 3):
        write("old", deep=f"K = {k}")
        os.utime("old/deep.py", ns=(stat.st_atime_ns, stat.st_mtime_ns))
        assert value(path) == k
    assert first([0])[0] == 1


@pytest.mark.parametrize("program_first", [False, True])
def test_the_program_shares_the_same_file_and_no_other(program_first):
    old = engine("old", "helper.K", "import helper", helper="K = 1", model="")
    new = engine("new", "helper.K", "import helper", helper="K = 2")
    sys.path.insert(0, os.path.abspath("old"))
    if not program_first:
        assert (value(new), value(old)) == (2, 1)
    helper, _ = map(importlib.import_module, ("helper", "model"))
    helper.K = 5
    assert (value(old), value(new)) == (5, 2) and sys.modules["helper"] is helper
    write("old", model="# no part of the engine")
    assert value(old) == 5
    write("old", helper="K = 30")
    assert (value(old), helper.K) == (30, 5)
    importlib.reload(helper).K = 6
    assert value(old) == 6


def build(path, source, *flags):
    Path(path).unlink(missing_ok=True)
    flags += ("-undefined", "dynamic_lookup") * (sys.platform == "darwin")
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", path, f"-I{sysconfig.get_path('include')}", *flags]
    subprocess.run(command, input=source, text=True, check=True)


def test_extension_modules_are_kept_apart_and_a_rebuilt_one_is_refused():
    source = """#include <Python.h>
    static PyModuleDef def = {PyModuleDef_HEAD_INIT, "fast"};
    static int times;
    PyMODINIT_FUNC PyInit_fast(void) {
        PyObject *m = PyModule_Create(&def);
        PyModule_AddIntConstant(m, "K", K + 100 * times++);
        return m;
    }"""
    old, new = (engine(side, "fast.K + helper.K", "import fast, helper", helper="K = 0") for side in ("old", "new"))
    build("old/fast.so", source, "-DK=1")
    build("new/fast.so", source, "-DK=2")
    assert (value(old), value(new), value(old)) == (1, 2, 1)
    write("old", helper="K = 10")
    assert value(old) == 11
    os.replace("new/fast.so", "old/fast.so")
    with pytest.raises(ValueError, match=r"fast\.so has changed.*restart Python"):
        value(old)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists a process's libraries")
def test_libraries_that_the_linker_would_confuse_are_refused():
    top = "import ctypes; lib = ctypes.CDLL(os.path.dirname(__file__) + '/outer.so')"
    for k, side in enumerate(("old", "new")):
        engine(side, "lib.outer()", top)
        build(f"{side}/libinner.so", f"int inner(void) {{ return {k}; }}")
        link = f"-L{side}", "-linner", "-Wl,-rpath,$ORIGIN"
        build(f"{side}/outer.so", "int inner(void); int outer(void) { return inner(); }", *link)
    assert value("old/mine.py") == 0
    with pytest.raises(ValueError, match=r"new/libinner\.so cannot be loaded"):
        value("new/mine.py")
    build("old/libinner.so", "int inner(void) { return 7; }")
    with pytest.raises(ValueError, match="restart Python"):
        value("old/mine.py")
