"""Real workers, on what noise cannot change. A budget of 0.1 s gives each cell one pair, which judges no time."""

import json
import os
import re
import signal
import subprocess
import sys
import time
import venv
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from racing import COMMAND, assert_refused, engine_file, gradrace, mutant, refusal

import gradrace as gr
from gradrace.gate import contests, player

QUICK = ["regress", "--scenarios", "random", "--sizes", "100", "--modes", "loop", "--budget", "0.1"]


def gate(folder, engines, *args):
    done = gradrace(*QUICK, "--engines", engines, "--out", folder / "out", *args)
    assert "Traceback" not in done.stderr
    path = folder / "out" / "gate.json"
    return done, json.loads(path.read_text())["cells"] if path.exists() else None


def scaled(folder):
    body = "f = gr.compile(graph, 'rust'); return lambda x: (f(x)[0], f(x)[1] * (1 + 1e-8))"
    return engine_file(folder, "scaled", body)


def test_a_pair_measures_each_cell_and_keeps_its_samples(tmp_path):
    chatty = engine_file(tmp_path, "chatty", "print('{}'); sys.stdin.read()", top="NAME = 'a|b'")
    done, cells = gate(tmp_path, f"rust:{chatty},C", "--modes", "loop,batch")
    assert done.returncode == 0, done.stderr
    assert [(cell["engine"], cell["mode"]) for cell in cells] == [
        (e, m) for m in ("loop", "batch") for e in ("a|b", "c")
    ]
    for cell in cells:
        (base,), (head,) = cell["base"]["samples"], cell["head"]["samples"]
        assert len(base["eval_s"]) == len(head["eval_s"]) >= 2
        assert min(base["eval_s"] + head["compile_s"]) > 0
        assert head["peak_rss_bytes"] > 10**7
        assert cell["verdict"] == "inconclusive"
    assert done.stdout.startswith("## gradrace: the gate is undecided on 4 of 4 cells")
    assert "- c on random, 100 ops, loop: undecided in run time" in done.stdout
    assert done.stdout == (tmp_path / "out" / "gate.md").read_text()
    assert "| a\\|b on random, 100 ops, batch | inconclusive |" in done.stdout
    assert_refused(gate(tmp_path, "c")[0], "gate.json exists", "--overwrite")
    assert gate(tmp_path, "c", "--strict", "--overwrite")[0].returncode == 1


@pytest.mark.parametrize("mode", ["loop", "batch"])
def test_a_wrong_gradient_fails_and_names_its_cell(tmp_path, mode):
    done, (cell,) = gate(tmp_path, f"rust:{mutant(tmp_path, 'slightly-scaled')}", "--modes", mode)
    assert (done.returncode, cell["verdict"]) == (1, "broken")
    assert f"scaled on random, 100 ops, {mode}: base is ok, and head is wrong (the gradient" in done.stdout


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ("raise KeyError('oops')", "crashed"),
        ("os.kill(os.getpid(), 11)", "crashed"),
        ("import not_installed", "unavailable"),
        ("raise gr.Unsupported('no')", "unsupported"),
    ],
)
def test_a_head_that_stops_working_fails_and_one_that_starts_does_not(tmp_path, body, status):
    bad = engine_file(tmp_path, "bad", body)
    done, cells = gate(tmp_path, f"rust:{bad},{bad}:c,{bad}")
    assert done.returncode == 1
    assert [(cell["base"]["status"], cell["head"]["status"], cell["verdict"]) for cell in cells] == [
        ("ok", status, "broken"),
        (status, "ok", "fixed"),
        (status, status, "skipped"),
    ]


def test_a_gate_in_which_nothing_works_fails(tmp_path):
    done, _ = gate(tmp_path, engine_file(tmp_path, "bad", "raise KeyError('oops')"))
    assert (done.returncode, done.stdout.splitlines()[0]) == (2, "## gradrace: the gate fails, as it judged no cell")
    assert "oops" in done.stderr
    assert json.loads((tmp_path / "out" / "gate.json").read_text())["passes"] is False


def test_an_engine_that_head_lacks_is_missing_and_one_that_both_lack_is_refused(tmp_path):
    done, cells = gate(tmp_path, "rust:gone,gone:rust")
    assert (done.returncode, [cell["verdict"] for cell in cells]) == (1, ["missing", "new"])
    assert_refused(gradrace(*QUICK, "--engines", "rust-tunde"), "did you mean 'rust-tuned'")


def hanging(folder):
    note = folder / "pids"
    body = (
        f"child = subprocess.Popen(['sleep', '600']); open({str(note)!r}, 'w').write(f'{{os.getpid()}} {{child.pid}}')"
    )
    return engine_file(folder, "hangs", f"{body}; time.sleep(600)"), note


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def eventually(condition):
    end = time.monotonic() + 60
    while not condition() and time.monotonic() < end:
        time.sleep(0.05)
    return condition()


def test_a_head_that_hangs_fails_and_leaves_no_process(tmp_path):
    engine, note = hanging(tmp_path)
    done, (cell,) = gate(tmp_path, f"rust:{engine}", "--timeout", "8")
    assert (done.returncode, cell["head"]["status"]) == (1, "timeout")
    assert eventually(lambda: all(gone(int(pid)) for pid in note.read_text().split()))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT])
def test_a_gate_that_is_ended_leaves_no_process_or_folder(tmp_path, number):
    engine, note = hanging(tmp_path)
    (scratch := tmp_path / "scratch").mkdir()
    with subprocess.Popen(
        [*COMMAND, *QUICK, "--engines", f"rust:{engine}"],
        env=os.environ | {"TMPDIR": str(scratch)},
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),  # the tests may run under nohup
    ) as process:
        assert eventually(lambda: note.exists() and note.read_text())
        family = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(number)
        assert process.communicate()[1] == b""
    assert (process.returncode, len(family), list(scratch.iterdir())) == (128 + number, 3, [])
    assert eventually(lambda: all(gone(member.pid) for member in family))


def test_each_side_runs_in_its_own_environment(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)  # the gate refuses one that gives both sides their gradrace
    venv.create(tmp_path / "other", symlinks=True)
    assert_refused(gradrace(*QUICK, "--base-python", tmp_path / "other"), "cannot import gradrace")
    (site,) = (tmp_path / "other").glob("lib/*/site-packages")
    (site / "ours.pth").write_text("\n".join([str(Path(gr.__file__).parent.parent), *filter(None, sys.path)]))
    picky = engine_file(tmp_path, "picky", "assert not sys.prefix.endswith('other')")
    _, (cell,) = gate(tmp_path, picky, "--head-python", tmp_path / "other" / "bin" / "python")
    assert (cell["base"]["status"], cell["head"]["status"]) == ("ok", "crashed")


def test_the_player_needs_only_public_names_of_the_release_under_test():
    for shared in (player.neighbours, player.process, player.timing):
        assert not re.search(r"(from|import) gradrace", Path(shared.__file__).read_text())
    assert set(re.findall(r"\bgr\.(\w+)", Path(player.__file__).read_text())) <= set(gr.__all__)


def test_a_side_that_cannot_load_the_graph_is_unsupported(tmp_path):
    (older := tmp_path / "older").mkdir()
    (older / "sitecustomize.py").write_text(
        "import gradrace\ndef load(path): raise ValueError('no such op')\ngradrace.load = load"
    )
    (python := older / "python").write_text(f'#!/bin/sh\nPYTHONPATH="{older}" exec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    done, (cell,) = gate(tmp_path, "rust", "--base-python", python)
    assert (done.returncode, cell["base"]["status"], cell["head"]["status"]) == (0, "unsupported", "ok")
    assert "no such op" in cell["base"]["reason"]


def test_two_environments_that_pythonpath_makes_one_are_refused(tmp_path, capsys, monkeypatch):
    (other := tmp_path / "python").write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    other.chmod(0o755)
    monkeypatch.setenv("PYTHONPATH", str(Path(gr.__file__).parent.parent))
    assert "PYTHONPATH makes both sides" in refusal(capsys, *QUICK, "--base-python", other)


def test_a_users_function_is_gated_with_its_data(tmp_path):
    (tmp_path / "model.py").write_text("import numpy as np\ndef loss(x, data):\n    return np.sum(np.exp(x) * data)\n")
    (tmp_path / "data.csv").write_text("1,2,3\n")
    flags = ["--scenarios", f"{tmp_path}/model.py:loss", "--inputs", 3, "--data", tmp_path / "data.csv"]
    _, cells = gate(tmp_path, f"c:{scaled(tmp_path)}", *flags, "--modes", "loop,batch")
    assert [(cell["base"]["status"], cell["head"]["status"]) for cell in cells] == [("ok", "wrong")] * 2


def test_each_compile_gets_the_same_function_as_another_graph(tmp_path):
    plan = contests.Plan(base_python="", head_python="", engines=(("c", "c"),), scenarios=("ode",), modes=("loop",))
    (cell,) = contests.contests(plan, tmp_path)
    side = player.Player(str(cell.work), "rust", "loop", "float64", 1)
    graphs = []
    for _ in range(3):
        side.compile()
        graphs.append((side.graph, side.rows[0].copy()))
    assert len({graph.digest for graph, _ in graphs}) == 3
    assert len({gr.compile(graph, "rust")(x)[0] for graph, x in graphs}) == 1


@pytest.mark.parametrize(
    ("preempted", "waited", "cpu", "seconds"),
    [(1, 0, 4, 4), (0, 0, 4, 10), (1, 1, 4, 10), (1, 0, 19, 10), (1, 0, 0, 10)],
    ids=["preempted", "undisturbed", "slept", "two threads", "coarse clock"],
)
def test_only_the_time_of_other_processes_is_left_out(monkeypatch, preempted, waited, cpu, seconds):
    usages = iter([SimpleNamespace(ru_nivcsw=5 + preempted * k, ru_nvcsw=7 + waited * k) for k in (0, 1)])
    monkeypatch.setattr(player, "resource", SimpleNamespace(RUSAGE_SELF=0, getrusage=lambda _: next(usages)))
    monkeypatch.setattr(player, "perf_counter", iter([100, 110]).__next__)
    monkeypatch.setattr(player, "process_time", iter([1, 1 + cpu]).__next__)
    assert player.Stopwatch().seconds() == seconds


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--threshold", "5"], "0.05 for 5%"),
        (["--threshold", "nan"], "not a number"),
        (["--budget", "0"], "above 0"),
        (["--engines", "a:b:c"], "old.py:new.py"),
        (["--engines", "absent.py:c"], "no engine file 'absent.py'"),
        (["--scenarios", "churn"], "not the gradient of one graph"),
        (["--scenarios", "collocation"], "not the gradient of one graph"),
        (["--base-python", "absent"], "no Python at"),
        (["--inputs", "3"], "no cell would use --inputs"),
        (["--out", os.devnull], "needs a folder"),
    ],
)
def test_bad_flags_are_refused(capsys, flags, words):
    assert words in refusal(capsys, *QUICK, *flags)
