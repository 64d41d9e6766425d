"""What follows the manual of release 0.1.0 works unchanged. The README beside the files says where each is from."""

import json
import pickle
import runpy
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import gradrace as gr
from gradrace import cli, training
from gradrace.compiled import loader
from gradrace.engines import numpy_dynamic
from gradrace.race import kinds, plan, suites
from gradrace.race.options import Options

RELEASE = Path(__file__).parent / "data" / "release-0.1.0"
ANSWERS = json.loads((RELEASE / "answers.json").read_text())


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    """Other tests have modules of these names too."""
    monkeypatch.chdir(tmp_path)
    for name in ("mine", "model"):
        monkeypatch.setitem(sys.modules, name, None)  # so that the end of the test puts back what was there
        del sys.modules[name]


def test_every_name_is_there_and_every_op_has_its_code():
    assert set(ANSWERS["public"]) <= set(gr.__all__) <= set(dir(gr))
    assert list(gr.OPS[:28]) == ANSWERS["ops"]
    assert set(ANSWERS["numpy_dynamic"]) <= set(dir(numpy_dynamic)) and callable(training.read)
    assert set(ANSWERS["engines"]) <= set(loader.builtin_names()) and set(ANSWERS["scenarios"]) <= set(kinds.SCENARIOS)


def test_every_technique_can_still_be_switched_off(monkeypatch):
    monkeypatch.setenv("GRADRACE_OFF", ",".join(ANSWERS["techniques"]))
    assert gr.value_and_grad(lambda x: x[0] * x[1])([2.0, 3.0])[1].tolist() == [3, 2]


@pytest.mark.parametrize("page", ANSWERS["programs"])
def test_a_program_computes_what_it_did(page):
    names = runpy.run_path(str(RELEASE / "programs" / f"{page}.py"))
    for expression, (expected, tolerance) in ANSWERS["programs"][page].items():
        assert np.ravel(eval(expression, names)) == pytest.approx(expected, rel=tolerance, abs=1e-12), expression


def test_the_program_that_registers_a_rule():
    """It has a process of its own, as the rule would stay."""
    done = subprocess.run([sys.executable, "-P", RELEASE / "programs" / "engines.py"], capture_output=True, text=True)
    assert done.stdout == ANSWERS["printed"], done.stderr


def test_the_engine_works_as_a_file_and_as_an_entry_point(monkeypatch):
    (info := Path("my_package-1.dist-info")).mkdir()
    (info / "METADATA").write_text("Name: my-package\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[gradrace.engines]\nmine = mine\n")
    shutil.copy(RELEASE / "mine.py", ".")
    monkeypatch.syspath_prepend(Path.cwd())
    graph = gr.trace(lambda x: gr.sum([gr.softplus(x[0] * x[1]), 3 * gr.softmax(x)[0]]), 2)
    for engine in ("mine.py", "mine"):
        value, grad = gr.compile(graph, engine)([0.0, 0.0])
        assert [value, *grad] == pytest.approx([np.log(2) + 1.5, 0.75, -0.75])


@pytest.mark.parametrize("name", ANSWERS["suites"])
def test_a_suite_has_the_cells_that_it_had(name):
    keys = plan.cells(suites.load(str(RELEASE / name)), Options())
    by_hand = ("quadratic", "trace-matmul", "trace-chain")  # all the gradients that it had; later ones add cells
    keys = [key for key in keys if key.engine != "numpy-hand" or key.scenario in by_hand]
    axes = {axis: Counter(Path(str(getattr(key, axis))).name for key in keys) for axis in keys[0]._fields}
    assert axes == ANSWERS["suites"][name]


@pytest.mark.parametrize("line", (RELEASE / "commands.txt").read_text().splitlines())
def test_a_command_line_is_understood(line, monkeypatch, capsys):
    for name in ("mine.py", "old.py", "new.py", "model.py", "my.toml", "weights.npy", "rows.csv", "saved.graph"):
        Path(name).touch()
    for side in ("old", "new"):
        Path(side).symlink_to(sys.prefix)
    words = line.split()
    monkeypatch.setattr(cli.COMMANDS[words[0]], "run", lambda args: "reached")
    assert cli.main(words) == "reached", capsys.readouterr().err


def test_the_readme_module_is_a_command():
    command = [sys.executable, "-P", "-m", "gradrace.report.readme", RELEASE.parents[2] / "results" / "reference"]
    (readme := Path("README.md")).write_text("<!-- headline -->\n<!-- /headline -->\n")
    subprocess.run([*command, readme], check=True)
    assert "rust-tuned is fastest" in readme.read_text("utf-8")


def unpickled(name):
    return pickle.loads((RELEASE / f"{name}.pickle").read_bytes())


def test_a_pickled_graph_of_every_op_saves_to_the_bytes_that_it_did():
    graph = unpickled("graph")
    graph.save("again.graph")
    assert {op for op, _ in graph} == set(ANSWERS["ops"]) and graph.digest == ANSWERS["digest"]
    assert Path("again.graph").read_bytes() == (RELEASE.parent / "format-1.graph").read_bytes()


def test_pickled_functions_keep_their_settings(monkeypatch):
    monkeypatch.syspath_prepend(RELEASE)
    compiled, logistic, product = map(unpickled, ("compiled", "logistic", "product"))
    jacobian = compiled.jacobian([0.5, 2.0], [3.0, -1.0])
    assert jacobian.dtype == np.float32 and jacobian.ravel() == pytest.approx(ANSWERS["jacobian"], rel=1e-4)
    _, grad = logistic([0.0, 0.0], (1.0, 4.0, -1.0))
    assert grad.dtype == np.float32 and grad == pytest.approx([0.5, 2])
    assert logistic.graph([0.0, 0.0], (1.0, 4.0, -1.0)).n_data == 0  # the row is static
    assert product([2.0, 3.0])[1].tolist() == [3, 2]
