"""docs/tutorial.md works as it is written, and docs/coming-from.md is right about gradrace."""

import os
import re
import shlex
import subprocess
import sys
from textwrap import dedent

import numpy as np
import pytest
from racing import cells, executed, gradrace, scripts
from scipy.sparse import issparse
from test_docs import ROOT, snippets

import gradrace as gr

TUTORIAL, COMING_FROM = ROOT / "docs" / "tutorial.md", ROOT / "docs" / "coming-from.md"
MODEL, *STEPS = snippets(TUTORIAL)
*PRINTED, PROGRESS, ADVICE = snippets(TUTORIAL, "text")
#: The engines of the race that a plain install lacks, each with its library.
EXTRAS = {"numba": "numba", "wasm": "wasmtime", "casadi": "casadi", "torch": "torch"}


@pytest.fixture(scope="module")
def plain_install(tmp_path_factory):
    """The environment of a process that cannot import those libraries."""
    folder = tmp_path_factory.mktemp("missing")
    for library in EXTRAS.values():
        (folder / f"{library}.py").write_text(
            "raise ModuleNotFoundError(f'No module named {__name__!r}', name=__name__)"
        )
    return os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.getenv("PYTHONPATH")]))}


@pytest.fixture(scope="module")
def session(tmp_path_factory, plain_install):
    """The reader's folder once the Python has run, and what that printed."""
    folder = tmp_path_factory.mktemp("epidemic")
    (folder / "model.py").write_text(MODEL)
    command = [sys.executable, "-c", "\n".join(STEPS)]
    return folder, subprocess.run(command, cwd=folder, env=plain_install, capture_output=True, text=True)


def test_the_tutorial_shows_what_its_code_prints(session):
    _, done = session
    assert (done.stderr, done.stdout) == ("", "".join(PRINTED))


def test_the_tutorials_race(session, plain_install, monkeypatch):
    folder, _ = session
    program, *arguments = shlex.split(snippets(TUTORIAL, "sh")[-1])
    assert program == "gradrace"
    done = gradrace(*arguments, "--repeats", 1, cwd=folder, env=plain_install)
    assert done.returncode == 0, done.stderr
    assert done.stderr.startswith(PROGRESS.removesuffix("...\n"))

    (run,) = (folder / "results").iterdir()
    expected = dict.fromkeys(["rust-tuned", "c", "rust"], "ok") | dict.fromkeys(EXTRAS, "unavailable")
    assert {(cell["engine"], cell["status"]) for cell in cells(run)} == {*expected.items()}
    assert "Failures" in done.stdout
    assert f"{run.name}/report.html" in done.stdout.splitlines()[-1]

    columns = re.search(r"\| Column \|.*?\n\n", TUTORIAL.read_text(), re.DOTALL)[0]
    names = ", ".join(re.findall(r"^\| (\w.*?) \|", columns, re.MULTILINE)[1:]).split(", ")
    assert re.search(" +".join(names), done.stdout)

    script = scripts(done.stdout)[0]
    assert re.sub('engine=".*"', 'engine="rust-tuned"', script) == dedent(ADVICE)  # whichever has won
    monkeypatch.chdir(folder)
    assert executed(script)["value"] == pytest.approx(float(PRINTED[1].split()[0]), abs=0.05)


def table(first_column):
    """The rows of a table of docs/coming-from.md, each as a list of its cells."""
    lines = re.search(rf"^\| {first_column} \|.*\n(\|.*\n)+", COMING_FROM.read_text(), re.MULTILINE)[0].splitlines()
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines[2:]]


def bowl(x):
    return (x[0] - 1) ** 2 + x[0] * x[1] + x[1] ** 2


def pair(x):
    return np.stack([x[0] * x[1], x[1]])


#: For each row of the table of calls: a function, and what the row's calls give at (2, 3), with v = (1, -1).
CALLS = {
    "Value and gradient": (bowl, (16, [5, 8])),
    "Gradient alone": (bowl, [5, 8]),
    "Many points": (bowl, ([16, 1], [[5, 8], [-2, 0]])),
    "Jacobian": (pair, [[3, 2], [0, 1]]),
    "Hessian": (bowl, [[2, 1], [1, 2]]),
    "Jv": (pair, ([6, 3], [1, -1])),
    "v'J": (pair, [3, 1]),
    "No gradient through `x`": (bowl, [2, 3]),
    "A minimum": (bowl, [1.333, -0.667]),
    "A numerical check": (bowl, None),
}


@pytest.mark.parametrize("row", table("For"), ids=lambda row: row[0])
def test_our_column_of_the_calls(row):
    fn, expected = CALLS[row[0]]
    names = {"gr": gr, "fn": fn, "f": gr.value_and_grad(fn), "x": np.array([2.0, 3.0]), "X": [[2, 3], [0, 0]]}
    calls = re.findall("`(.*?)`", row[-1])
    assert calls
    for call in calls:
        found = eval(call, names | {"v": np.array([1.0, -1.0])})
        found = found.toarray() if issparse(found) else found.x.round(3) if hasattr(found, "success") else found
        np.testing.assert_equal(found, expected)


@pytest.mark.parametrize("row", table("The slope of"), ids=lambda row: row[0])
def test_our_column_of_the_slopes(row):
    fn = eval(f"lambda x: {row[0].split('`')[1]}", {"np": np})
    assert gr.grad(fn)(float(row[1])) == float(row[-1])


def test_the_differences_that_are_listed():
    x = np.array([2.0, 3.0])
    assert gr.grad(lambda x: x * gr.stop_gradient(x))(3.0) == 3
    assert gr.grad(lambda p: p[0] @ p[1])((x, x)).shape == (2, 2)
    assert [gr.grad(bowl)(np.float32(x)).dtype, gr.grad(bowl, dtype="float32")(x).dtype] == [np.float64, np.float32]

    with pytest.raises(TypeError, match="branch"):
        gr.grad(lambda x: x if x > 0 else -x)(1.0)

    def picked(x, labels):
        return np.sum(x[labels])

    with pytest.raises(TypeError, match="static"):
        gr.grad(picked)(x, [1])
    assert [gr.grad(picked, static="labels")(x, [k]).tolist() for k in (0, 1)] == [[1, 0], [0, 1]]

    scale = 1.0
    slope = gr.grad(lambda x: scale * x)
    assert slope(5.0) == 1
    scale = 2.0
    assert slope(5.0) == 2
