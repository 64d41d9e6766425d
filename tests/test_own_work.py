"""Racing a user's own function or saved graph, on their points and data."""

import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from racing import cells, engine_file, executed, gradrace, refusal, scripts

import gradrace as gr
from gradrace.race.options import Options
from gradrace.race.runner import Race

MODEL = """\
import numpy as np
import gradrace as gr

def rosen(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

@gr.value_and_grad
def fit(x, data):
    return (np.dot(x, data[:-1]) - data[-1]) ** 2

def negative(x):
    return np.sum(np.log(-x))

def branch(x):
    return x[0] if x[0] > 0 else x[1]

def residuals(x):
    return x - 1

def optimum(x):
    return np.sum((3 * x - 0.3) ** 2)

def flat(x):
    return np.sum(np.maximum(x - 5, 0))
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.py").write_text(MODEL)


def race(function, engines=("rust",), modes=("loop",), **more):
    for name in more.keys() & {"points", "data"}:
        np.save(f"{name}.npy", more[name])
        more[name] = f"{name}.npy"
    scenarios = [f"{Path.cwd()}/model.py:{function}"]
    made = Race(
        Options(scenarios=scenarios, engines=[*map(str, engines)], modes=list(modes), evals=20, repeats=1, **more)
    )
    return [made.run(key, []) for key in made.keys]


def test_a_race_ends_with_python_that_works_holds_no_path_and_resumes(tmp_path):
    Path("[b]<i>.py").write_text(MODEL)
    Path("x.csv").write_text("a;b\n0,1;0,2\n0,3;-0,7\n")
    Path("d.csv").write_text("1,2,3\n4,5,6.5\n")
    flags = ["--scenarios", tmp_path / "[b]<i>.py:fit", "--points", tmp_path / "x.csv", "--data", "d.csv"]
    done = gradrace("bench", *flags, "--engines", "rust", "--evals", 20, "--repeats", 1, "--out", "out")
    assert done.returncode == 0, done.stderr
    assert [line for line in done.stderr.splitlines() if line.startswith("Read ")] == [
        "Read x.csv: 2 rows of 2 numbers; header on line 1 ('a', 'b')",
        "Read d.csv: 2 rows of 3 numbers; no header",
    ]
    assert "Best for [b]<i>.py:fit in loop mode (float64, 1 thread, 20 evals): rust" in done.stdout
    loop, batch = map(executed, scripts(done.stdout))
    assert loop["grad"] == pytest.approx([-5, -10])
    assert batch["grads"][:2] == pytest.approx(np.array([[-5, -10], [-70.4, -88]]))
    assert not any(str(tmp_path) in path.read_text() for path in Path("out").glob("re*.*"))
    assert "<i>.py" not in Path("out/report.html").read_text()

    before = cells(Path("out"))
    assert gradrace("bench", "--resume", "--out", "out", report=False).returncode == 0
    assert cells(Path("out")) == before
    Path("d.csv").write_text("1,2,3\n")
    assert "have changed" in gradrace("bench", "--resume", "--out", "out").stderr


def test_the_gate_says_once_what_it_read():
    Path("x.csv").write_text(",a,b\n0,1.5,2\n")
    flags = ["--scenarios", "model.py:rosen,model.py:optimum", "--points", "x.csv", "--engines", "rust"]
    done = gradrace("regress", *flags, "--modes", "loop", "--budget", 1)
    told = "Read x.csv: 1 row of 2 numbers; header on line 1 ('a', 'b'); skipped column 1, an index"
    assert done.stderr.splitlines().count(told) == 1, done.stderr


def test_calls_take_the_real_rows_in_turn(tmp_path):
    body = """
        f = gr.compile(graph, "rust")
        return lambda x: (print(x.tolist(), file=LOG, flush=True), f(x))[1]
    """
    spy = engine_file(tmp_path, "spy", body, top=f"LOG = open({str(tmp_path / 'log')!r}, 'a')")
    rows = np.random.default_rng(0).normal(size=(7, 5))
    assert race("fit", [spy], points=rows[:, :2], data=rows[:, 2:])[0].status == "ok"
    seen = [json.loads(line) for line in Path("log").read_text().splitlines()]
    assert {tuple(row) for row in seen} == {tuple(row) for row in rows.tolist()}
    assert all(a != b for a, b in pairwise(seen[2:-1]))


def test_one_row_of_data_serves_all_points_in_float32():
    found = race("fit", ["rust-tuned"], ["loop", "batch"], inputs=2, data=[0.1, 0.2, 7.3], dtypes=["float32"])
    assert [cell.status for cell in found] == ["ok", "ok"]


def test_a_lone_point_at_an_optimum_passes_a_right_engine_and_not_one_that_remembers(tmp_path):
    body = "f, kept = gr.compile(graph, 'rust', dtype), {}\nreturn lambda x: kept.setdefault(0, f(x))"
    found = race("optimum", ["rust", engine_file(tmp_path, "stale", body)], points=[0.1, 0.1])
    assert [cell.status for cell in found] == ["ok", "wrong"]


def test_a_gradient_of_zero_proves_nothing():
    assert race("flat", inputs=2)[0].status == "unverified"


def test_a_slightly_wrong_gradient_is_not_put_down_to_rounding(tmp_path):
    body = "f = gr.compile(graph, 'rust')\nreturn lambda x: (f(x)[0], f(x)[1] * (1 + 1e-8))"
    assert race("rosen", [engine_file(tmp_path, "off", body)], inputs=4)[0].status == "wrong"


def test_a_saved_graph_gets_the_engines_that_suit_its_size(tmp_path):
    gr.trace(lambda x: np.sum(np.exp(x)), 300).save("saved.graph")
    made = Race(Options(scenarios=[str(tmp_path / "saved.graph")], evals=20, repeats=1))
    assert {"rust-tuned", "torch"} <= {key.engine for key in made.keys}
    assert not made.conforming and not any(key.engine in ("jax-jit", "torch-compile") for key in made.keys)
    cell = made.run(made.keys[0], [])
    assert (cell.scenario, cell.status, cell.n_inputs) == ("saved.graph", "ok", 300)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("model.py:negative --inputs 2", "with --points FILE"),
        ("model.py:negative --points p.csv", "row 5 of its --points"),
        ("model.py:branch --inputs 2", "model.py, line 15: TypeError"),
        ("model.py:residuals --inputs 2", "outputs of shape (2,)"),
        ("model.py:rosn --inputs 2", "did you mean 'rosen'"),
        ("model.py:fit --inputs 2", "model.py, line 7: the race calls"),
        ("model.py:rosen", "--inputs N"),
        ("model.py --inputs 2", "model.py:loss"),
        ("model:rosen --inputs 2", "as in model.py:rosen"),
        ("absent.py:f --inputs 2", "no scenario file"),
        ("model.py:rosen --inputs 3 --points p.csv", "2 values in a row"),
        ("model.py:fit --points p.csv --data d.csv", "2 rows for 5 points"),
        ("syntax.py:f --inputs 2", "syntax.py, line 2: SyntaxError"),
        ("exits.py:f --inputs 2", "exits.py, line 1: SystemExit"),
        ("cut.graph", "cut.graph"),
        ("random --inputs 2", "no cell would use --inputs"),
    ],
)
def test_refusals(capsys, flags, words):
    files = {"p.csv": "-1,-1\n" * 4 + "1,-1\n", "d.csv": "1,2,3\n" * 2, "syntax.py": "\ndef f(:", "cut.graph": "x"}
    for name, text in (files | {"exits.py": "raise SystemExit(0)"}).items():
        Path(name).write_text(text)
    assert words in refusal(capsys, "bench", "--out", "out", "--scenarios", *flags.split())
    assert not Path("out").exists()
