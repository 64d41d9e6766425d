"""An engine's file imports the modules beside it, whatever else is on the path."""

import importlib
import json
import os

import numpy as np
import pytest
from racing import bench, cells, engine_file, gradrace, statuses

import gradrace as gr
from gradrace.race import namesakes, own


@pytest.fixture
def versions(tmp_path):
    """Head's neighbours make it wrong. Each side has a module and a package, and files named as libraries are."""
    for side, factor in (("base", 1), ("head", 2)):
        (tmp_path / side / "parts").mkdir(parents=True)
        for name in ("kernels.py", "parts/late.py"):
            (tmp_path / side / name).write_text(f"FACTOR = {factor}")
        body = """
        from parts import late
        f = gr.compile(graph, 'rust')
        return lambda x: (f(x)[0], f(x)[1] * kernels.FACTOR * late.FACTOR)
        """
        engine_file(tmp_path / side, "mine", body, top=f"import kernels, colorsys, mpmath\nNAME = {side!r}")
    for name in ("colorsys.py", "mpmath.py"):
        (tmp_path / "base" / name).write_text("raise RuntimeError('it hides a library')")
    return {"cwd": tmp_path / "head", "env": os.environ | {"PYTHONPATH": f".{os.pathsep}{tmp_path / 'head'}"}}


def test_each_side_of_a_gate_has_its_own(tmp_path, versions):
    flags = ["--scenarios", "random", "--sizes", 100, "--modes", "loop", "--evals", 20, "--out", tmp_path]
    gradrace("regress", "--engines", "../base/mine.py:mine.py", *flags, "--budget", 0.1, **versions)
    (cell,) = json.loads((tmp_path / "gate.json").read_text())["cells"]
    assert (cell["base"]["status"], cell["head"]["status"]) == ("ok", "wrong")


def test_so_has_each_engine_of_a_race(tmp_path, versions):
    bench(tmp_path / "out", ["../base/mine.py", "mine.py"], **versions)
    assert statuses(tmp_path / "out") == {"base": "ok", "head": "wrong"}


def model(folder, factor, late=False):
    folder.mkdir()
    (folder / "helper.py").write_text(f"K = {factor}")
    top, inside = ("", "import helper; ") if late else ("import helper", "")
    (folder / "model.py").write_text(f"{top}\ndef f(x): {inside}return helper.K * x[0] * x[1]")
    return f"{folder}/model.py:f"


def digest(factor):
    return gr.trace(lambda x: factor * x[0] * x[1], 2).digest


@pytest.mark.parametrize("late", [False, True])
def test_an_engine_and_a_users_function_each_have_their_own(tmp_path, late):
    (tmp_path / "helper.py").write_text("K = 2.0")
    unswitched = "assert sys.meta_path[0].gradrace_sole_folder" * (not late)
    engine = engine_file(tmp_path, "mine", f"import helper; assert helper.K == 2\n{unswitched}", top="import helper")
    flags = ["--scenarios", model(tmp_path / "m", 3.0, late), "--inputs", 2, "--modes", "loop", "--repeats", 1]
    done = gradrace("bench", *flags, "--engines", engine, "--evals", 5, "--out", "out", report=False, cwd=tmp_path)
    (cell,) = cells(tmp_path / "out")
    assert (cell["status"], cell["graph_hash"]) == ("ok", digest(3.0)), done.stdout


def test_so_have_two_functions(tmp_path):
    specs = {k: model(tmp_path / f"m{k:g}", k, late=k > 3) for k in (2.0, 3.0, 4.0)}
    loaded = {k: own.load(spec, 2, None, None) for k, spec in specs.items()}
    for k, one in loaded.items():
        assert (one.graph.digest, one.untraced(np.ones(2), np.empty(0))) == (digest(k), k)


def test_the_advice_must_put_a_folder_first_only_if_the_current_one_hides_its_neighbours(tmp_path, monkeypatch):
    model(tmp_path / "m", 3.0)
    monkeypatch.chdir(tmp_path)
    assert not namesakes.are_hidden(tmp_path / "m" / "model.py")
    (tmp_path / "helper.py").write_text("K = 2.0")
    importlib.invalidate_caches()
    assert namesakes.are_hidden(tmp_path / "m" / "model.py")
