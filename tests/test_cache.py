"""Nothing in the cache is used unchecked, or by a compiler command other than the one that made it."""

import errno
import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import gradrace as gr
from gradrace import cache
from gradrace.engines import _cc, c
from gradrace.race import machine_faults, problem

CHECK = """
import sys, numpy as np, gradrace as gr
from gradrace.compiled import loader
for engine in sys.argv[1:]:
    f = gr.compile(gr.trace(lambda x: gr.maximum(x[0], x[1]), 2), engine)
    assert np.isnan(f([1, np.nan])[0]) and np.isnan(f([np.nan, 1])[0])
    assert (np.array([1e-300]) * 1e-10).view("u8")[0], "subnormals are flushed"
    print(loader.load(engine).VERSION)
"""


@pytest.fixture(autouse=True)
def _an_empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GRADRACE_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)


def test_fast_maths_in_cc_changes_no_answer_and_shows_in_the_version(monkeypatch):
    monkeypatch.setenv("CC", command := "cc -Ofast -ffast-math -funsafe-math-optimizations")
    done = subprocess.run([sys.executable, "-P", "-c", CHECK, "c", "c-codegen"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert [command in line for line in done.stdout.splitlines()] == [True, True]


def test_a_library_serves_one_command_and_is_built_again_if_damaged(monkeypatch):
    def build():
        return _cc.cached_build("steps.c", "float64", shared=True)

    whole = (path := build()).read_bytes()
    built = path.stat().st_ino
    assert build().stat().st_ino == built
    for damaged in (whole[:5000], whole[:5000] + b"?" * 8 + whole[5008:]):
        path.write_bytes(damaged)
        assert build().read_bytes() == whole
    monkeypatch.setenv("CC", "cc -fno-inline")
    assert build().name.partition("-")[0] != path.name.partition("-")[0]


def test_a_compiler_that_insists_on_fast_maths_is_refused(tmp_path, monkeypatch):
    (tmp_path / "fast.sh").write_text('exec cc "$@" -ffast-math')
    monkeypatch.setenv("CC", f"sh {tmp_path}/fast.sh")
    with pytest.raises(gr.Unavailable, match="fast maths"):
        _cc.cached_build("tape.c", "float64", shared=True)


@pytest.mark.skipif(not hasattr(os, "ST_NOEXEC"), reason="mounts have no such flag here")
def test_a_cache_on_a_noexec_mount_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(_cc, "cached_build", lambda *_, **__: tmp_path / "refused.so")
    monkeypatch.setattr(os, "statvfs", lambda _: SimpleNamespace(f_flag=os.ST_NOEXEC))
    with pytest.raises(OSError, match="noexec mount; set GRADRACE_CACHE_DIR") as raised:
        c._library.__wrapped__("float64")
    assert machine_faults.cause(str(raised.value))


def test_a_folder_that_another_library_fills_is_emptied_only_if_damaged():
    file = cache.folder(cache.key("entry")) / "inner" / "code"
    with cache.checked(file.parents[1]):
        file.parent.mkdir()
        file.write_text("whole")
    with cache.checked(file.parents[1]):
        assert file.read_text() == "whole"
    file.write_text("who")
    with cache.checked(file.parents[1]):
        assert not file.exists()


def test_the_oracles_answers_are_checked_against_their_question(tmp_path):
    graph = gr.trace(lambda x: x[0] * x[0], 1)
    problem.answers(graph, np.array([[2.0]]))
    (first,) = tmp_path.glob("oracle/*")
    problem.answers(graph, np.array([[3.0]]))
    (second,) = set(tmp_path.glob("oracle/*")) - {first}
    for damaged in (first.read_text(), second.read_text().replace("9.0", "8.0"), second.read_text()[:30]):
        second.write_text(damaged)
        assert problem.answers(graph, np.array([[3.0]]))[0].value == 9


def test_a_full_cache_costs_the_oracle_only_its_memory(tmp_path, monkeypatch, capsys):
    def full(_descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert problem.answers(gr.trace(lambda x: x[0] * x[0], 1), np.array([[3.0]]))[0].value == 9
    assert str(tmp_path / "oracle") in capsys.readouterr().err
    assert not list(tmp_path.glob("oracle/*"))
