"""A resumed run owes what it owed, keeps no stale cell, and tries again where the machine was at fault."""

import errno
import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import psutil
import pytest
from racing import QUICK, engine_file, refusal

from gradrace.cli import bench, main
from gradrace.race import run_folder, sources
from gradrace.race.launch import Limits, launch
from gradrace.race.protocol import Job
from gradrace.race.runner import Race, identify
from gradrace.report.analysis.command import reproduce
from gradrace.runs import history, results

OUT, HERE, LIMITS = Path("out"), Path(), Limits(120, 10**10)


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own_with_no_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(bench, "publish", lambda *_: None)


def start(engines, *flags):
    return main(["bench", *QUICK, "--out", "out", "--engines", engines, *flags])


def resume(*flags):
    return main(["bench", "--resume", "--out", "out", *flags])


def interrupted(monkeypatch, engines):
    """After its first cell."""
    run = Race.run

    def once(race, key, finished):
        if finished:
            raise KeyboardInterrupt
        return run(race, key, finished)

    with monkeypatch.context() as patch:
        patch.setattr(Race, "run", once)
        assert start(engines) == 130


def statuses():
    return {cell.engine: cell.status for cell in results.load(OUT).cells}


def as_release_0_1_0_wrote_it():
    for name, key in ((results.FILE_NAME, "engines"), (run_folder.PENDING, "earlier")):
        if (path := OUT / name).exists():
            path.write_text(json.dumps({k: v for k, v in json.loads(path.read_text()).items() if k != key}))


@pytest.mark.parametrize("left", ["as it is", "by 0.1.0", "without its pending file"])
def test_other_flags_add_to_the_unfinished_cells(monkeypatch, left):
    interrupted(monkeypatch, "rust,rust-dyn")
    if left == "by 0.1.0":
        as_release_0_1_0_wrote_it()
    elif left == "without its pending file":
        (OUT / run_folder.PENDING).unlink()
    (first,) = results.load(OUT).cells
    assert resume("--engines", "rust-graph") == 0
    assert statuses() == {"rust": "ok", "rust-dyn": "ok", "rust-graph": "ok"}
    assert results.load(OUT).cells[0] == first and not run_folder.pending(OUT)


def test_a_cell_whose_file_has_gone_is_owed_until_it_is_found(monkeypatch, capsys):
    interrupted(monkeypatch, f"rust,{engine_file(HERE, 'mine', '')}")
    Path("mine.py").rename("kept")
    assert resume("--engines", "rust-dyn") == 0
    assert "stay unfinished, as there is no engine file" in capsys.readouterr().err
    assert (len(statuses()), results.load(OUT).settings["planned"]) == (2, 3)
    Path("moved").mkdir()
    Path("kept").rename("moved/mine.py")
    assert resume("--engines", "moved/mine.py") == 0
    assert (len(statuses()), results.load(OUT).settings["planned"], run_folder.pending(OUT)) == (3, 3, [])


def test_the_cells_of_an_engine_that_has_changed_run_again(capsys):
    Path("kernels.py").write_text("")
    assert start(f"rust,{engine_file(HERE, 'mine', 'import kernels')}") == 0
    before, runs = results.load(OUT).cells, [history.entry(OUT)]
    Path("kernels.py").write_text("raise KeyError")
    capsys.readouterr()
    for flags in (["--sizes", "200"], ["--engines", "rust-dyn"]):
        assert "files of mine have changed" in refusal(capsys, "bench", "--resume", "--out", OUT, *flags)
    assert results.load(OUT).cells == before
    assert resume() == 1
    assert statuses() == {"rust": "ok", "mine": "crashed"} and results.load(OUT).cells[0] == before[0]
    assert not history.add(runs, history.entry(OUT))
    assert [cell.status for cell in runs[0].cells] == ["ok", "crashed"]


def test_without_hashes_a_file_that_is_newer_than_the_run_has_changed():
    path = engine_file(HERE, "mine", "")
    assert start(str(path)) == 0
    before = results.load(OUT).cells
    for later, same in ((0, True), (3600, False)):
        as_release_0_1_0_wrote_it()
        os.utime(path, (path.stat().st_mtime + later,) * 2)
        assert resume() == 0
        assert (results.load(OUT).cells == before) == same


def test_an_engine_that_is_mended_leaves_no_cell_under_its_files_name():
    assert start(str(engine_file(HERE, "mine", "", top="NAME = oops"))) == 1
    engine_file(HERE, "mine", "", top="NAME = 'mended'")
    assert resume() == 0
    assert statuses() == {"mended": "ok"}


def test_an_engines_files_are_all_that_it_imports_of_the_users(tmp_path):
    files = {"far/hidden.py": "", "a/parts/late.py": "from . import deep", "a/parts/deep.py": "", "a/other.py": ""}
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    engine_file(Path("a"), "mine", "import parts.late", top="sys.path.append('far'); __import__('hid' + 'den')")
    shutil.copytree("a", "b")
    Path("b/other.py").write_text("# never imported")

    def digest(folder):
        return identify(str(tmp_path / folder / "mine.py"), LIMITS)[1].digest

    digests = [digest("a"), digest("b")]
    for name in ("far/hidden.py", "a/parts/deep.py"):
        Path(name).write_text("# changed")
        digests.append(digest("a"))
    assert digests[0] == digests[1] and len(set(digests)) == 3


@pytest.mark.parametrize(("engine", "file"), [("cppad", "cppad/record.hpp"), ("c", "tape.c")])
def test_a_built_in_engines_files_include_its_native_sources(monkeypatch, engine, file):
    before, checksum = sources.of_built_in(engine).digest, sources.cache.checksum
    monkeypatch.setattr(sources.cache, "checksum", lambda path: "edited" if path.match(file) else checksum(path))
    assert sources.of_built_in(engine).digest != before


@pytest.mark.parametrize("stored_by_0_1_0", [False, True])
def test_a_worker_that_the_kernel_killed_is_tried_again(capsys, stored_by_0_1_0):
    assert start(str(engine_file(HERE, "mine", "os.path.exists('well') or os.kill(os.getpid(), 9)"))) == 2
    assert re.search("fault of the machine.*SIGKILL.*--resume --out out$", capsys.readouterr().err)
    assert statuses() == {"mine": "aborted"}
    if stored_by_0_1_0:
        record = results.load(OUT)
        record.cells[0].status, record.cells[0].reason = "crashed", "was killed by SIGKILL (Killed) while compiling"
        results.save(record, OUT)
        run_folder.mark_complete(OUT)
    Path("well").touch()
    assert resume() == 0
    assert statuses() == {"mine": "ok"} and not run_folder.pending(OUT)


@pytest.mark.parametrize(
    ("top", "words"),
    [
        (f"raise OSError({errno.ENOSPC}, os.strerror({errno.ENOSPC}))", "a disk is full"),
        ("raise RuntimeError('x' * 500 + 'cc1: error: No space left on device')", "a disk is full"),
        ("raise ImportError('a.so: failed to map segment from shared object')", "noexec"),
        ("import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (70, 70)); NAME = 'x'", "ulimit"),
        ("os.kill(os.getpid(), 2); time.sleep(60)", "killed from outside"),
    ],
)
def test_a_fault_of_the_machine_is_named(tmp_path, top, words):
    outcome = launch(Job(str(engine_file(tmp_path, "mine", "", top)), None), LIMITS)
    assert outcome.status == "aborted" and words in outcome.reason


def test_a_full_tmpdir_costs_only_the_cell(monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "write_bytes", full)
    assert start("rust") == 2
    (cell,) = results.load(OUT).cells
    assert cell.status == "aborted" and "TMPDIR" in cell.reason


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux hands orphans to an ancestor")
def test_a_worker_and_its_children_end_with_their_warden(tmp_path):
    top = (
        "child = subprocess.Popen(['sleep', '600'], start_new_session=True)\n"
        "with open('pids', 'w') as file: print(os.getpid(), child.pid, file=file)\n"
        "os.kill(os.getppid(), 9); time.sleep(600)"
    )
    outcome = launch(Job(str(engine_file(tmp_path, "mine", "", top)), None), LIMITS)
    assert outcome.status == "aborted" and "warden" in outcome.reason
    assert [psutil.pid_exists(int(pid)) for pid in Path("pids").read_text().split()] == [False, False]


def test_the_reports_command_runs_a_named_engine_and_a_suites_own_scenario():
    engine_file(HERE, "mine", "", top="NAME = 'my-torch'")
    Path("model.py").write_text("def loss(x): return x[0] * x[1]")
    group = 'engines = ["mine.py"]\nscenarios = ["model.py:loss"]\ninputs = 2\nmodes = ["loop"]'
    Path("my.toml").write_text(f"[[group]]\n{group}")
    assert (
        main(["bench", "--suite", "my.toml", "--evals", "20", "--repeats", "1", "--no-conformance", "--out", "out"])
        == 0
    )
    (cell,) = (record := results.load(OUT)).cells
    assert main([*shlex.split(reproduce(cell, record))[1:], "--out", "again"]) == 0
    assert [(one.key, one.status) for one in results.load(Path("again")).cells] == [(cell.key, "ok")]
    old = results.Results(settings={"engines": ["c", "mine.py"]}, cells=[cell])
    assert " --engines mine.py " in reproduce(cell, old)
