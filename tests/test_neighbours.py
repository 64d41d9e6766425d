"""An engine's file imports the modules beside it, whatever else is on the path."""

import json
import os

import pytest
from racing import bench, engine_file, gradrace, statuses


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
