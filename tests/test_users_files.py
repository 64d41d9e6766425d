"""Only files that gradrace wrote are replaced or removed, and a failed write names its file."""

import os
import resource
import shutil
import subprocess
from pathlib import Path

import pytest
from fake_results import cell
from matplotlib.figure import Figure
from racing import COMMAND, QUICK, assert_refused, gradrace, refusal

from gradrace.cli import bench, main
from gradrace.report import seal
from gradrace.report.plots import history_file
from gradrace.runs import results
from gradrace.runs.results import Results

DATA = Path(__file__).parent / "data"
BENCH = ["bench", *QUICK, "--engines", "rust", "--out", "out"]


@pytest.fixture(scope="module")
def rendered(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rendered")
    results.save(Results(cells=[cell(calibration_s=1.0)]), folder)
    assert main(["report", str(folder)]) == 0
    return folder


@pytest.fixture
def out(rendered, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Path(shutil.copytree(rendered, "out"))


def everything():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["report.md", "report.html", "plots/headline.svg", "results.json", ".pending.json"])
@pytest.mark.parametrize("flags", [[], ["--overwrite"], ["--resume"]])
def test_a_race_is_refused_before_it_meets_a_users_file(out, capsys, name, flags):
    (out / name).write_text('{"mine": 1}')
    before = everything()
    assert str(out / name) in refusal(capsys, *BENCH, *flags)
    assert everything() == before


def test_a_report_is_refused_beside_a_users_file_and_can_go_elsewhere(out, capsys):
    (out / "results.json").rename(out / "old.json")
    (out / "report.md").write_text("# gradrace report\n\nMy own notes.\n")
    before = everything()
    line = refusal(capsys, "report", out / "old.json")
    assert "out/report.md" in line and "--out" in line
    assert everything() == before
    assert main(["report", "out/old.json", "--out", "new/place"]) == 0
    assert Path("new/place/report.md").exists()


def test_an_edited_report_is_the_users_but_other_line_endings_are_no_edit(out):
    text = (path := out / "report.md").read_text()
    for edited in (text + "My notes.\n", text.replace("## Method", "My notes.\n\n## Method")):
        path.write_text(edited)
        assert not seal.is_intact(path)
    path.write_text(text, newline="\r\n")
    assert seal.is_intact(path)


def test_a_users_plot_is_not_removed_for_its_name_nor_a_pipe_read(out):
    (mine := out / "plots" / "total-mine-12345678.svg").write_text("<svg/>")
    os.mkfifo(out / "plots" / "total-pipe-12345678.svg")
    results.save(Results(), out)
    assert main(["report", "out"]) == 0
    assert sorted((out / "plots").iterdir()) == [mine, out / "plots" / "total-pipe-12345678.svg"]


def test_the_files_of_release_0_1_0_are_known():
    old = DATA / "written-by-0.1.0"
    assert all(map(seal.is_intact, [old / "report.md", old / "report.html", old / "headline.svg"]))
    assert all(history_file.is_ours(old / f"history.{kind}") for kind in ("svg", "png", "pdf"))


@pytest.mark.parametrize("kind", ["svg", "png", "pdf"])
def test_the_history_replaces_only_its_own_plot(out, capsys, kind):
    figure = Figure((9, 3.8), layout="constrained")
    figure.suptitle("A plot of my own, which has the very size of the history's\nand a title of two lines")
    figure.add_subplot().plot([1, 2])
    figure.savefig(plot := Path(f"history.{kind}"), dpi=110)
    before = everything()
    assert plot.name in refusal(capsys, "history", out, "--plot", plot)
    assert everything() == before
    plot.unlink()
    assert [main(["history", "out", "--plot", plot.name]) for _ in range(2)] == [0, 0]


@pytest.mark.parametrize(("flags", "words"), [([], "--overwrite"), (["--resume"], "another run")])
def test_a_run_that_was_slow_to_start_keeps_what_another_wrote_meanwhile(out, capsys, monkeypatch, flags, words):
    out.rename("other")
    race = bench.Race
    monkeypatch.setattr(bench, "Race", lambda options: shutil.copytree("other", "out") and race(options))
    assert words in refusal(capsys, *BENCH, *flags)
    assert results.load(out) == results.load(Path("other"))


def test_a_failed_write_names_its_file_and_leaves_the_old_one(out, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # the limit would leave truncated .pyc files behind
    before = everything()
    done = gradrace("report", out, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)))
    assert_refused(done, "out/plots/headline.svg: File too large")
    assert everything() == before


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")
def test_a_failed_export_says_where(out):
    with open("/dev/full", "w") as full:
        done = subprocess.run([*COMMAND, "export", out], stdout=full, stderr=subprocess.PIPE, text=True)
    assert_refused(done, "standard output: No space left")
