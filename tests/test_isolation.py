"""A bad engine costs its own cell, and an interrupted run loses nothing."""

import os
import signal
import socket
import subprocess
import time
from pathlib import Path

import psutil
import pytest
from racing import COMMAND, QUICK, assert_refused, bench, cells, engine_file, gradrace, statuses

SLEEPER = "[sys.executable, '-c', 'import time; time.sleep(600)']"


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("it never happened")


def notes_pids(path):
    """Code that starts a process outside the worker's group, and writes both their ids to `path`."""
    return (
        f"child = subprocess.Popen({SLEEPER}, start_new_session=True)\n"
        f"open({str(path)!r}, 'a').write(f'{{os.getpid()}} {{child.pid}} ')\n"
    )


def test_peak_memory_counts_a_compilers_process_but_not_set_up_nor_a_child_in_its_parents_memory(tmp_path):
    hog = "subprocess.run([sys.executable, '-c', 'import time; x = b\"x\" * 3 * 10**8; time.sleep(1)'])"
    os.mkfifo(pipe := tmp_path / "pipe")
    # Opening the pipe holds the child up for a second before it starts its program.
    spawn = f"""
        hoard = b'x' * 2 * 10**8
        subprocess.Popen(['sh', '-c', 'sleep 1; : > "$0"', {str(pipe)!r}])
        os.posix_spawnp('true', ['true'], {{}}, file_actions=[(os.POSIX_SPAWN_OPEN, 0, {str(pipe)!r}, os.O_RDONLY, 0)])
    """
    engines = [engine_file(tmp_path, "compiler", hog), engine_file(tmp_path, "spawns", spawn)]
    engines.append(engine_file(tmp_path, "set-up", "pass", top=f"def setup(): {hog}"))
    assert bench(tmp_path / "out", engines).returncode == 0
    hundreds_of_mb = {cell["engine"]: cell["peak_rss_bytes"] // 10**8 for cell in cells(tmp_path / "out")}
    assert hundreds_of_mb == {"compiler": 3, "spawns": 2, "set-up": 0}


def test_a_users_wish_for_backtraces_reaches_an_engines_panics_but_not_its_errors(tmp_path, monkeypatch):
    monkeypatch.setenv("RUST_BACKTRACE", "1")
    monkeypatch.setenv("RUST_LIB_BACKTRACE", "1")
    tells = "raise gr.Unsupported('panics {RUST_BACKTRACE}, errors {RUST_LIB_BACKTRACE}'.format_map(os.environ))"
    bench(tmp_path / "out", [engine_file(tmp_path, "tells", tells)])
    (cell,) = cells(tmp_path / "out")
    assert "panics 1, errors 0" in cell["reason"]


def test_each_failure_has_its_status_and_reason(tmp_path):
    pids = tmp_path / "pids"
    expected = {
        "raises": ("raise RuntimeError('no luck')", "crashed", "RuntimeError: no luck (raises.py, line"),
        "segfaults": ("import ctypes; ctypes.string_at(0)", "crashed", "SIGSEGV"),
        "exits": ("print('goodbye', flush=True); os._exit(0)", "crashed", "code 0 while compiling: goodbye"),
        "quits": ("sys.exit(0)", "crashed", "SystemExit"),
        "misshapen": ("return lambda x: (0.0, x[1:])", "crashed", "shape (99,)"),
        "eats": ("hoard = [b'x' * 10**7 for _ in range(150)]; time.sleep(60)", "oom", "0.5 GB"),
        "feeds": ("subprocess.run([sys.executable, '-c', 'x = b\"x\" * 10**9; exec(\"while 1: 0\")'])", "oom", "GB"),
        "declines": ("raise gr.Unsupported('not today')", "unsupported", "not today"),
        "lacks": ("import no_such_library", "unavailable", "pip install no_such_library"),
        "chatters": ("print('{' * 10**6); print('x' * 10**6, file=sys.stderr)", "ok", None),
    }
    engines = [engine_file(tmp_path, name, notes_pids(pids) + body) for name, (body, _, _) in expected.items()]
    done = bench(tmp_path / "out", [*engines, "rust"], "--memory", "0.5", report=True)
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    *found, last = cells(tmp_path / "out")
    for cell, (_, status, words) in zip(found, expected.values(), strict=True):
        assert cell["status"] == status, cell
        assert words in cell["reason"] if words else cell["reason"] is None
    assert last["status"] == "ok"
    started = [int(pid) for pid in pids.read_text().split()]
    assert len(started) == 2 * len(expected)
    assert not any(map(alive, started))


def test_a_compile_that_hangs_skips_larger_sizes_and_is_a_result(tmp_path):
    pids = tmp_path / "pids"
    stubborn = "import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN)\nif len(graph) > 150: time.sleep(600)"
    engine = engine_file(tmp_path, "hangs", notes_pids(pids) + stubborn)
    done = bench(tmp_path / "out", [engine], "--sizes", "400,100,200", "--timeout", "5", report=True)
    assert done.returncode == 0
    assert [(cell["size"], cell["status"]) for cell in cells(tmp_path / "out")] == [
        (100, "ok"),
        (200, "timeout"),
        (400, "skipped"),
    ]
    assert "extrapolat" in (tmp_path / "out" / "report.md").read_text()
    assert not any(alive(int(pid)) for pid in pids.read_text().split())


def test_an_engine_that_dies_on_import_costs_its_own_cell(tmp_path):
    dies, broken = engine_file(tmp_path, "dies", "", top="os.abort()"), engine_file(tmp_path, "broken", "def (")
    assert bench(tmp_path / "out", [dies, broken, "rust"]).returncode == 1
    assert statuses(tmp_path / "out") == {"dies": "crashed", "broken": "crashed", "rust": "ok"}


def test_a_slow_engine_is_estimated(tmp_path):
    slow = engine_file(tmp_path, "slow", "f = gr.compile(graph, 'rust'); return lambda x: time.sleep(0.01) or f(x)")
    bench(tmp_path / "out", [slow], "--evals", "1000000", "--seconds", "0.1", "--modes", "loop,batch")
    for cell in cells(tmp_path / "out"):
        assert (cell["status"], cell["estimated"]) == ("ok", True)
        assert cell["total_s"] == cell["compile_s"] + 1_000_000 * cell["eval_s"]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_run_is_rendered_and_resumed(tmp_path, how):
    pids, go, out = tmp_path / "pids", tmp_path / "go", tmp_path / "out"
    waits = engine_file(tmp_path, "waits", notes_pids(pids) + f"if not os.path.exists({str(go)!r}): time.sleep(600)")
    (scratch := tmp_path / "scratch").mkdir()
    runner = subprocess.Popen(
        [*COMMAND, "bench", *QUICK, "--out", out, "--engines", f"rust,{waits},rust-tuned"],
        env=os.environ | {"TMPDIR": str(scratch)},
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    wait_until(lambda: pids.exists() and pids.read_text())
    assert_refused(gradrace("bench", "--resume", "--out", out), "another run")
    os.killpg(runner.pid, how)
    assert b"Traceback" not in runner.communicate()[1]
    assert runner.returncode == (-9 if how == signal.SIGKILL else 130)
    wait_until(lambda: not any(alive(int(pid)) for pid in pids.read_text().split()) and not any(scratch.iterdir()))

    [finished] = cells(out)
    assert gradrace("report", out).returncode == 0
    assert "rust" in (out / "report.html").read_text()

    go.touch()
    assert gradrace("bench", "--resume", "--out", out, report=False).returncode == 0
    assert statuses(out) == {"rust": "ok", "waits": "ok", "rust-tuned": "ok"}
    assert cells(out)[0] == finished


def test_results_name_no_host_user_or_path(tmp_path):
    host = socket.gethostname()
    secret = f"{Path.home()}/models/a.bin on {host}, of someone, {Path.home()} or {tmp_path}/b"
    engine = engine_file(tmp_path, "leaks", f"raise OSError({secret!r})")
    bench(tmp_path / "out", [engine], env=os.environ | {"LOGNAME": "someone"})
    text = (tmp_path / "out" / "results.json").read_text()
    assert "a.bin" in text
    assert not any(private in text for private in (str(Path.home()), str(tmp_path), "someone"))
    assert f" {host}," not in text or len(host) <= 2  # so short a name could be any word
