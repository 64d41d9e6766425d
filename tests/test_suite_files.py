"""A user's own suite file."""

import pytest
from racing import cells, gradrace, refusal

from gradrace.race import suites
from gradrace.scenarios import suite

GROUP = '[[group]]\nengines = ["c"]\nscenarios = ["random"]\n'


@pytest.mark.parametrize("name", suite.names())
def test_a_built_in_suite_is_valid_as_a_users(name):
    assert suites.load(str(suite.FOLDER / f"{name}.toml")) == suites.load(name)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_suite_as_people_save_it_with_files_beside_it(tmp_path, encoding):
    for name in ("mine.py", "model.py", "x.csv"):
        (tmp_path / name).touch()
    text = '[[Group]]\r\nEngines = [" Rust_Tuned", "mine.py"]\r\nscenarios = "model.py:f"'
    text += '\r\npoints = "x.csv"\r\nsizes = [1e3]'
    (tmp_path / "my.toml").write_bytes(text.encode(encoding))
    engines, scenarios = ("rust-tuned", f"{tmp_path}/mine.py"), (f"{tmp_path}/model.py:f",)
    expected = suite.Group(engines, scenarios, (1000,), points=f"{tmp_path}/x.csv")
    assert suites.load(str(tmp_path / "my.toml")).groups == (expected,)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (GROUP * 2 + "size = [1]", "my.toml, line 7, group 2: unknown key 'size'; did you mean 'sizes'?"),
        ("secnds = 1\n" + GROUP, "line 1: unknown key 'secnds'; did you mean 'seconds'?"),
        ('timeout = "long"\n' + GROUP, "line 1: timeout must be a number"),
        (GROUP + "timeout = 3", "move it above"),
        (GROUP + "sizes = [true]", "line 4, group 1: sizes has true where it needs a whole number"),
        (GROUP + "sizes = [2000000]", "from 1 to 1,000,000"),
        (GROUP + "modes = []", "modes is empty"),
        (GROUP + 'modes = ["lop"]', "did you mean 'loop'"),
        (GROUP + 'kind = "training"', "group 1: random makes no cell"),
        (GROUP + "inputs = 3", "a scenario of your own"),
        (GROUP.replace('"c"', '"numbaa"'), "line 2, group 1: unknown engine 'numbaa'"),
        ('[[group]]\nengines = ["c"]', "line 1, group 1: it lacks scenarios"),
        ('[lists]\na = ["@a"]\n' + GROUP.replace('"c"', '"@a"'), "holds itself"),
        (GROUP + "sizes = [1,\nmodes", "line 5"),
        ("", "[[group]]"),
        pytest.param("#" * 100_001, "limit of 100 kB", id="large"),
    ],
)
def test_a_mistake_says_where(tmp_path, capsys, text, words):
    (tmp_path / "my.toml").write_text(text)
    assert words in refusal(capsys, "bench", "--suite", tmp_path / "my.toml", "--out", tmp_path / "out")


def race(suite_file, *flags):
    return gradrace("bench", "--suite", suite_file, *flags, report=False).returncode


def test_a_group_can_have_its_cells_measured_whole(tmp_path):
    group = GROUP + "sizes = 100\n"
    (tmp_path / "my.toml").write_text(f"seconds = 1e-9\n{group}whole_under = 100\n{group.replace('c', 'rust', 1)}")
    assert race(tmp_path / "my.toml", "--out", tmp_path / "out") == 0
    assert {cell["engine"]: cell["estimated"] for cell in cells(tmp_path / "out")} == {"c": False, "rust": True}


@pytest.mark.parametrize(("flags", "estimated"), [([], False), (["--seconds", "2e-9"], True)])
def test_a_resumed_run_measures_whole_what_the_first_would_have(tmp_path, flags, estimated):
    path, out = tmp_path / "my.toml", tmp_path / "out"
    path.write_text(f"seconds = 1e-9\n{GROUP}sizes = [100, 200]\nwhole_under = 100")
    assert race(path, "--sizes", 100, "--out", out, *flags) == 0
    assert race(path, "--sizes", 200, "--out", out, "--resume") == 0
    assert [cell["estimated"] for cell in cells(out)] == [estimated] * 2
