"""What a race says of a user's own function: the Python that it timed, what it proved, and how torch and jax did."""

import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from fake_results import cell
from racing import cells, executed, gradrace, scripts

from gradrace.race.options import Options
from gradrace.race.runner import Race
from gradrace.report.analysis.outline import outline
from gradrace.report.plots.gallery import Gallery
from gradrace.report.render import html, markdown
from gradrace.runs.results import Results

#: It logs each use of `gr.value_and_grad`, and of what that returns, by a worker or by pasted advice.
SPY = """\
import os, sys, time
import numpy as np
import gradrace as gr
from gradrace.function import ValueAndGrad

def spy(owner, name, log):
    real = getattr(owner, name)
    def logged(*args, **named):
        if sys._getframe(1).f_code.co_filename.startswith("<"):
            shown = [getattr(a, "__name__", None) or np.asarray(a).tolist() for a in args]
            with open(log, "a") as file:
                print(name, shown, named, file=file)
        return real(*args, **named)
    setattr(owner, name, logged)

for owner, name in ((gr, "value_and_grad"), (ValueAndGrad, "__call__")):
    spy(owner, name, os.environ["LOG"])

def loss(w, group, y):
    time.sleep(0.1)
    return np.sum((w[group] - y) ** 2)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_advice_is_the_code_that_was_timed_and_its_time_holds_the_trace_and_the_check(monkeypatch):
    Path("models").mkdir()
    Path("models/spied.py").write_text(SPY)
    np.savez("d.npz", w=[2.0, 3.0], group=[0, 1, 1], y=[1.0, 1.0, 2.5])
    monkeypatch.setenv("LOG", "raced")
    flags = ["--scenarios", "models/spied.py:loss", "--data", "d.npz", "--engines", "rust", "--modes", "loop"]
    done = gradrace("bench", *flags, "--evals", 20, "--repeats", 1, "--out", "out")
    (script,), (timed,) = scripts(done.stdout), cells(Path("out"))
    monkeypatch.setenv("LOG", "pasted")
    pasted = subprocess.run([sys.executable, "-c", f"{script}print(value, grad)"], capture_output=True, text=True)
    assert pasted.stdout == "5.25 [2. 5.]\n", pasted.stderr
    made, call = Path("pasted").read_text().splitlines()
    assert Path("raced").read_text().splitlines()[:-1] == [made, *[call] * 19]  # the last is at a point nearby
    assert timed["compile_s"] >= 0.2  # the function sleeps when traced, and when the trace is checked

    again = gradrace("report", "out").stdout
    assert again == done.stdout.replace('    import sys; sys.path.append("models")\n', "")
    assert script.splitlines()[-2] in Path("out/report.md").read_text()
    assert "models" not in Path("out/results.json").read_text()


def race(code, file="model.py", repeats=1, **more):
    Path(file).write_text(f"import numpy as np\n{code}\n")
    options = Options(scenarios=[f"{Path.cwd()}/{file}:f"], engines=["rust"], modes=["loop"], evals=9, inputs=3, **more)
    made = Race(replace(options, repeats=repeats))
    return Results(scenarios=made.scenarios, cells=[made.run(key, []) for key in made.keys])


def verdict(results):
    return {finding.lead.split(" model.py")[0]: finding for finding in outline(results).answer}


def test_the_verdict_says_what_was_proved():
    found = verdict(results := race("def f(x): return np.sum(np.sin(x))"))
    assert found["The gradient of"].text.startswith("proved at 3 points, in 1 of 1 cell, against a reference")
    assert "run untraced at 3 check points, gives the graph's value" in found["The trace of"].text
    assert found["Against torch and jax, on"].text.startswith("torch and jax did not run.")
    page = markdown.page(outline(results), Gallery(), Path())
    assert [word for word in ("We chose", "Claims", "Tensor code", "extrapolated") if word in page] == []
    names = executed("\n".join(found["Best for"].code))
    assert names["grad"] == pytest.approx(np.cos(names["x"])) and results.cells[0].error < 1e-15


def test_a_file_that_is_named_as_a_library_is_not_imported():
    names = executed(race("def f(x): return x @ x", "random.py").cells[0].samples[0]["python"])
    assert names["grad"] == pytest.approx(2 * names["x"])


@pytest.mark.parametrize(
    ("body", "words", "advised"),
    [
        ("x @ x + (x.dtype == object or type(x) is not np.ndarray)", "it is not your function", False),
        ("x @ x + 1 / (type(x) is not np.ndarray)", "fails untraced (model.py, line 2: ZeroDivisionError", True),
        ("np.sum(x.astype(np.float32) ** 3)", "only as far as rounding", True),
    ],
)
def test_a_trace_that_is_not_shown_to_be_the_function_is_not_said_to_be(body, words, advised):
    found = verdict(race(f"def f(x): return {body}"))
    assert words in found["The trace of"].text and ("Best for" in found) == advised


def test_a_file_that_draws_its_data_anew_in_each_process_is_judged_by_each_graph():
    results = race("A = np.random.default_rng().normal(size=3)\ndef f(x): return np.sin(A @ x)", repeats=2)
    assert results.cells[0].status == "ok"
    assert "traces to another graph in each process" in verdict(results)["The trace of"].text


def test_a_gradient_of_zero_is_not_said_to_be_proved():
    found = verdict(race("def f(x): return np.sum(np.maximum(x - 5, 0))"))
    assert found["The gradient of"].text.startswith("not proved. It is unverified on rust") and "Best for" not in found


def own_run(*given, python="f = 1"):
    made = []
    for engine, total, status in given:
        made.append(one := cell(engine, scenario="model.py:f"))
        one.status, one.total_s, one.estimated, one.samples = status, total, False, [{"python": python}]
    return Results(scenarios={"model.py:f": {"own": True}}, cells=made)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ([("torch", 5.0, "ok"), ("jax-jit", None, "timeout")], r"torch takes 5.00 s, 5.00. as long as c\..*scalar ops"),
        ([("torch", 5.0, "ok"), ("jax-jit", None, "timeout")], r"No time for jax-jit in \w+ mode \(timeout\)\.$"),
        ([("jax", 9.0, "ok"), ("jax-jit", 0.5, "ok")], r"jax-jit takes 500 ms, and is 2.00. as fast as c\..*torch did"),
        ([("torch", 1.05, "ok"), ("jax", 0.1, "wrong")], r"within noise of c\..*No time for jax in \w+ mode \(wrong\)"),
    ],
)
def test_torch_and_jax_are_compared_only_where_they_passed(given, words):
    found = verdict(own_run(("c", 1.0, "ok"), *given))
    assert re.search(words, found["Against torch and jax, on"].text)
    assert found["The trace of"].text == "this run did not compare it with your function."


def test_the_advice_stays_text_in_the_pages():
    results = own_run(("c", 1.0, "ok"), python='x = "</pre><b>"\n````\n\x1b[2J')
    parts = outline(results)
    assert "<b>" not in html.page(results, parts, Gallery())
    assert '\n  ```````python\n  x = "</pre><b>"\n  ````\n  \\x1b[2J\n  ```````\n' in markdown.page(
        parts, Gallery(), Path()
    )
