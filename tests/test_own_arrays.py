"""`--data FILE.npz`: its arrays go to the user's function by name."""

import io
import zipfile
from pathlib import Path

import numpy as np
import pytest
from racing import engine_file, executed, gradrace, refusal

from gradrace.errors import InputError
from gradrace.race import own
from gradrace.race.options import Options
from gradrace.race.runner import Race
from gradrace.tables.npz import Archive

MODEL = """\
import numpy as np
import gradrace as gr

def loss(w, X, y, l2=0.5):
    return np.sum((X @ w - y) ** 2) + l2 * np.sum(w * w)

def grouped(mu, group, y, counts, n, scale=1.0, *, shift, floor=0.0):
    return sum(mu[k] ** 2 for k in range(n)) + np.sum(counts * (y - mu[group] - shift) ** 2) / scale + floor

declared = gr.value_and_grad(loss, static="y")

def f(value, np_, /, grad=2.0, arrays=3.0, **more):
    return grad * value**2 + np_ * value + arrays * more["gr"] * value

def branch(w, X):
    return w[0] if w[0] > 0 else X[0, 0]

def logs(w):
    return np.sum(np.log(w))

def levels(p, data):
    return np.sum(data["counts"] * (data["y"] - p["z"]["raw"][data["group"]] - p["mu"]) ** 2)

class Model:
    @gr.value_and_grad(has_aux=True)
    def loss(self, w, data):
        return np.sum(w * data), {"largest": np.max(w)}

model = Model()
fixed = gr.value_and_grad(lambda p: p["a"] * p["b"], static='p["b"]')

def skipping(w, X, y, upper):
    return np.nansum((np.minimum(X @ w, upper) - y) ** 2)

def selecting(w, X, y, upper):
    ok = ~np.isnan(y)
    return np.sum((np.minimum(X @ w, upper)[ok] - y[ok]) ** 2)

def labelled(w, X, y):
    return np.sum(np.where(y == 1, 1, -1) * np.sin(X @ w))

def tied(w, X, y):
    return np.sum((y[:, None] >= y) @ np.sin(X @ w))
"""
RNG = np.random.default_rng(0)
X, Y, W = RNG.normal(size=(6, 3)), RNG.normal(size=(6, 2)), RNG.normal(size=(3, 2))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.py").write_text(MODEL)


def raced(function, arrays, modes=("loop",), **more):
    """The race, and the names that each cell's Python leaves."""
    np.savez("d.npz", **arrays)
    files = {"scenarios": [f"{Path.cwd()}/model.py:{function}"], "data": str(Path("d.npz").absolute())}
    race = Race(Options(**files, engines=["rust-tuned"], modes=list(modes), evals=20, repeats=1, **more))
    found = [race.run(key, []) for key in race.keys]
    assert [(cell.status, cell.reason) for cell in found] == [("ok", None)] * len(modes)
    assert [entry["untraced"]["status"] for entry in race.scenarios.values()] == ["same"]
    return race, *(executed(cell.samples[0]["python"]) for cell in found)


def test_a_matrix_starts_from_the_file_and_what_is_not_taken_is_not_read():
    spare = {"names": np.array(["a", "b"]), "L2": np.array([{}], object), "holes": np.array([np.nan])}
    race, loop, batch = raced("loss", {"y": Y, "w": W, "X": np.asfortranarray(X), **spare}, ["loop", "batch"])
    assert race.files_read == [
        "Read d.npz: 'w' (3, 2), 'X' (6, 3), 'y' (6, 2); 'w' is the start; 'l2' keeps its default (is 'L2' meant?); "
        "not used: 'names', 'L2', 'holes'"
    ]
    assert loop["grad"] == pytest.approx(2 * X.T @ (X @ W - Y) + W)
    assert batch["grads"] == pytest.approx(np.array([loop["grad"]] * 20))


def test_only_the_arguments_that_must_be_are_static():
    group, counts, y = np.array([0, 2, 2, 1, 0, 1]), np.arange(6), Y[:, 0]
    race, names = raced("grouped", {"group": group, "y": y, "counts": counts, "n": 2, "shift": 0.25}, inputs=3)
    assert race.files_read[0].endswith("static: group, n")
    mu = names["mu"]
    assert names["grad"] == pytest.approx(2 * mu * [1, 1, 0] - 2 * np.bincount(group, counts * (y - mu[group] - 0.25)))


def test_a_wrapped_function_keeps_its_static_arguments_and_points_take_the_shape_of_the_start():
    np.save("p.npy", RNG.normal(size=(4, 6)))
    arrays = {"w": np.zeros((3, 2), int), "X": X, "y": Y, "l2": 2}
    race, names = raced("declared", arrays, points="p.npy", dtypes=["float32"])
    assert race.files_read[1].endswith("static: y")
    assert names["grad"].dtype == np.float32 and names["grad"] == pytest.approx(-2 * X.T @ Y, rel=1e-5)


def test_names_with_dots_make_dicts_of_parameters_and_of_data():
    group, counts, y = np.array([0, 2, 2, 1, 0, 1]), np.arange(6), Y[:, 0]
    arrays = {"p.z.raw": X[0], "data.y": y, "p.mu": 1, "data.group": group, "data.counts": counts}
    race, loop, batch = raced("levels", arrays, ["loop", "batch"])
    assert race.files_read[0].endswith("static: data['group']")
    slopes = -2 * counts * (y - X[0][group] - 1)
    assert loop["grad"]["mu"] == pytest.approx(slopes.sum()) == batch["grads"]["mu"][-1]
    assert loop["grad"]["z"]["raw"] == pytest.approx(np.bincount(group, slopes))


def test_a_decorated_method_keeps_its_aux_and_races_on_a_table_too():
    _, names = raced("model.loss", {"w": W, "data": Y[:3]})
    assert names["aux"] == {"largest": W.max()} and np.array_equal(names["grad"], Y[:3])
    np.save("rows.npy", Y)
    spec = f"{Path.cwd()}/model.py:model.loss"
    race = Race(
        Options(scenarios=[spec], engines=["rust"], modes=["loop"], evals=9, repeats=1, inputs=2, data="rows.npy")
    )
    assert np.array_equal(executed(race.run(race.keys[0], []).samples[0]["python"])["grad"], Y[0])


@pytest.mark.parametrize("function", ["skipping", "selecting"])
def test_data_may_be_missing_or_infinite(function):
    w, y, upper = W[:, 0], Y[:, 0] * [1, np.nan, 1, 1, np.nan, 1], np.array([np.inf] * 5 + [-9.0])
    _, names = raced(function, {"w": w, "X": X, "y": y, "upper": upper})
    rows = [0, 2, 3]
    assert names["grad"] == pytest.approx(2 * X[rows].T @ (X @ w - y)[rows])


@pytest.mark.parametrize("start", [W.astype(np.float32), np.asfortranarray(W), np.ones((3, 2), bool)])
def test_the_advice_passes_the_start_as_the_timed_calls_get_it(start):
    w = raced("loss", {"w": start, "X": X, "y": Y})[1]["w"]
    assert w.dtype == float and w.flags.c_contiguous and np.array_equal(w, start)


@pytest.mark.parametrize(("function", "y"), [("labelled", [0, 1, 1, 0, 1, 1]), ("tied", [0.1, 0.7] * 3)])
def test_labels_and_ties_in_the_data_excuse_no_wrong_engine(tmp_path, function, y):
    np.savez("d.npz", w=W[:, 0], X=X, y=y)
    off = engine_file(tmp_path, "off", "f = gr.compile(graph, 'rust')\nreturn lambda x: (f(x)[0], f(x)[1] * 1.001)")
    scenarios = [f"{Path.cwd()}/model.py:{function}"]
    race = Race(Options(scenarios=scenarios, data="d.npz", engines=[str(off)], modes=["loop"], evals=9, repeats=1))
    assert race.run(race.keys[0], []).status == "wrong"


def test_the_users_names_may_be_those_that_the_advice_would_use():
    _, names = raced("f", {"value": 1.5, "np_": 7.0, "arrays": 5.0, "gr": 10.0, "not a name": 1})
    assert names["grad"] == 2 * 2 * 1.5 + 7 + 5 * 10


def test_a_suite_the_gate_and_resuming_take_the_file():
    np.savez("d.npz", w=W, X=X, y=Y)
    Path("my.toml").write_text('[[group]]\nengines = "rust"\nscenarios = "model.py:declared"\ndata = "d.npz"\n')
    assert (
        gradrace("bench", "--suite", "my.toml", "--evals", 20, "--repeats", 1, "--out", "out", report=False).returncode
        == 0
    )
    np.savez_compressed("d.npz", y=Y, X=X, w=W, spare=1)
    assert gradrace("bench", "--resume", "--out", "out", report=False).returncode == 0
    np.savez("d.npz", w=W, X=X, y=Y + 1)
    assert "have changed" in gradrace("bench", "--resume", "--out", "out").stderr
    flags = ["--scenarios", "model.py:loss", "--data", "d.npz", "--engines", "rust", "--modes", "loop", "--budget", 1]
    done = gradrace("regress", *flags)
    assert done.returncode == 0 and "Read d.npz: 'w' (3, 2)" in done.stderr, done.stderr


@pytest.mark.parametrize("name", ["w", "X", "y"])
def test_a_change_in_any_array_is_another_workload(name):
    arrays, digests = {"w": W, "X": X, "y": Y}, set()
    for change in ({}, {name: arrays[name] + 1}):
        np.savez("d.npz", **arrays | change)
        digests.add(own.load(f"{Path.cwd()}/model.py:declared", None, None, "d.npz").digest)
    assert len(digests) == 2


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


@pytest.mark.parametrize(
    ("flags", "change", "words"),
    [
        ("loss", {"X": None, "x": X}, "no array 'X' for model.py:loss; save one with np.savez(file, X=...) (is 'x'"),
        ("loss", {"X": None, "arr_0": X}, "Nothing takes its 'arr_0'"),
        ("loss", {"w": None, "w0": W}, "no array 'w' (is 'w0' meant?)"),
        ("loss", {"w": np.array(Trap())}, "'w' holds pickled objects"),
        ("loss", {"y": np.array(["a"])}, "'y' holds text"),
        ("loss", {"y": Y * 1j}, "'y' holds complex128"),
        ("loss", {"X": np.where(X[4, 1] == X, np.nan, X)}, "is nan; in its --data, 'X' is nan at [4, 1]"),
        ("loss", {"l2": np.inf}, "its value is inf; in its --data, 'l2' is inf"),
        ("loss", {"w": W * [1, np.nan]}, "'w' is nan at [0, 1], and the start must be finite"),
        ("loss", {"X": np.zeros(1_000_000, bool)}, "over the limit of 1,000,000"),
        ("loss", {"X": X.T}, "model.py, line 5: ValueError"),
        ("loss", {"w.a": W}, "both 'w' and 'w.a'"),
        ("loss", {"w": np.zeros((3, 0)), "y": np.zeros((6, 0))}, "has 0 inputs"),
        ("loss --inputs 4", {}, "'w' has 6 values, not the 4 of --inputs"),
        ("loss --points d.npz", {}, "only a function's --data takes a .npz"),
        ("branch", {"w": W[0]}, "model.py, line 16: TypeError"),
        ("fixed", {"p.a": 1.0, "p.b": 2.0}, "no static part in p"),
        ("logs", {"w": np.zeros(2)}, "not finite at the start"),
    ],
)
def test_refusals(capsys, flags, change, words):
    np.savez("d.npz", **{name: a for name, a in ({"w": W, "X": X, "y": Y} | change).items() if a is not None})
    assert words in refusal(capsys, "bench", "--data", "d.npz", "--scenarios", *f"model.py:{flags}".split())
    assert not Path("unpickled").exists()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_cut_or_damaged_file_is_refused_or_read_rightly(save):
    save(whole := io.BytesIO(), X=X)
    content, refused = whole.getvalue(), 0
    for k in range(len(content)):
        for damaged in (content[:k], content[:k] + bytes([content[k] ^ 0x55]) + content[k + 1 :]):
            Path("d.npz").write_bytes(damaged)
            try:
                archive = Archive("d.npz")
                assert all(np.array_equal(array, X) for array in archive.read(archive.names).values())
            except InputError:
                refused += 1
    assert refused > len(content)


def test_a_file_that_would_unpack_past_the_limit_is_refused_unread(monkeypatch):
    with zipfile.ZipFile("d.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file:
        file.writestr("X.npy", bytes(100_000_001))
    monkeypatch.delattr(zipfile.ZipFile, "open")
    with pytest.raises(InputError, match="unpack to over the limit of 100 MB"):
        Archive("d.npz").read(["X"])
