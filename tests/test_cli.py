"""Flags, exit codes and the run's folder."""

import json
import os

import pytest
from racing import QUICK, assert_refused, bench, cells, engine_file, gradrace, refusal, statuses

from gradrace.compiled import loader


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    assert bench(folder, ["rust", "rust-tuned"], "--modes", "loop,batch", "--repeats", "2", report=True).returncode == 0
    return folder


def test_a_run_writes_its_results_and_both_reports(finished):
    assert json.loads((finished / "results.json").read_text()).keys() >= {"format", "machine", "cells", "conformance"}
    assert {path.name for path in finished.iterdir()} - {"plots"} == {"results.json", "report.md", "report.html"}
    assert len(cells(finished)) == 4
    for cell in cells(finished):
        assert (cell["status"], cell["estimated"], len(cell["samples"])) == ("ok", False, 2)
        assert cell["total_s"] == cell["compile_s"] + 20 * cell["eval_s"]
        assert cell["error"] < 1e-14 and cell["peak_rss_bytes"] > 1e7 and len(cell["graph_hash"]) == 64


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--engines", "rust-tunde"], ["'rust-tunde'", "did you mean 'rust-tuned'"]),
        (["--engines", "missing.py"], ["missing.py"]),
        (["--engines", ","], ["at least one"]),
        (["--scenarios", "chian"], ["did you mean 'chain'"]),
        (["--suite", "smok"], ["did you mean 'smoke'"]),
        (["--modes", "lop"], ["did you mean 'loop'"]),
        (["--sizes", "0"], ["--sizes", "1,000,000"]),
        (["--sizes", "1000001"], ["--sizes", "1,000,000"]),
        (["--sizes", "1e999"], ["--sizes"]),
        (["--sizes", "ten"], ["'ten'"]),
        (["--evals", "-1"], ["--evals"]),
        (["--timeout", "nan"], ["--timeout"]),
        (["--resume", "--overwrite"], ["not allowed"]),
        (["--resume"], ["no interrupted run"]),
        (["--kinds", "tenser"], ["did you mean 'tensor'"]),
        (["--engines", "numpy-hnad"], ["did you mean 'numpy-hand'"]),
        (["--engines", "c", "--scenarios", "bpr-training"], ["no cell"]),
        (["--what"], ["--what"]),
    ],
)
def test_bad_usage_is_one_line_and_writes_nothing(tmp_path, monkeypatch, capsys, flags, words):
    monkeypatch.chdir(tmp_path)
    line = refusal(capsys, "bench", *flags)
    assert all(word in line for word in words), line
    assert not any(tmp_path.iterdir())


def test_names_and_numbers_are_read_as_people_type_them(tmp_path):
    bench(tmp_path, [" Rust_Tuned", "rust-tuned"], "--sizes", "0.2k, 2e2", "--scenarios", "Chain")
    assert [(cell["engine"], cell["size"], cell["scenario"]) for cell in cells(tmp_path)] == [
        ("rust-tuned", 200, "chain")
    ]


def test_results_are_not_overwritten_unasked(tmp_path):
    bench(tmp_path, ["rust"])
    before = (tmp_path / "results.json").read_bytes()
    assert_refused(bench(tmp_path, ["rust-tuned"]), "--overwrite")
    assert_refused(bench(tmp_path, ["rust-tuned"], "--resume", "--evals", "7"), "evals was 20")
    assert_refused(bench(tmp_path, ["rust-tunde"], "--overwrite"))
    assert (tmp_path / "results.json").read_bytes() == before

    assert gradrace("bench", "--resume", "--out", tmp_path, "--engines", "rust-tuned").returncode == 0
    assert list(statuses(tmp_path)) == ["rust", "rust-tuned"]
    assert bench(tmp_path, ["rust-tuned"], "--overwrite", report=True).returncode == 0
    assert list(statuses(tmp_path)) == ["rust-tuned"]


def test_each_run_gets_a_new_folder(tmp_path):
    for _ in range(2):
        gradrace("bench", *QUICK, "--engines", "rust", cwd=tmp_path, report=False)
    assert len(list(tmp_path.glob("results/*/results.json"))) == 2


def test_a_truncated_results_file_is_refused_and_kept(finished, tmp_path):
    text = (finished / "results.json").read_text()[:900]
    (tmp_path / "results.json").write_text(text)
    assert_refused(gradrace("report", tmp_path), "truncated")
    assert_refused(bench(tmp_path, ["rust"], "--resume"), "truncated")
    assert_refused(gradrace("report", tmp_path / "nowhere"), "nowhere")
    assert (tmp_path / "results.json").read_text() == text


def test_an_engine_is_named_by_its_name(tmp_path):
    named = engine_file(tmp_path, "plain", "", top="NAME = 'mine'\nVERSION = 3")
    bench(tmp_path / "out", [named])
    assert [(cell["engine"], cell["engine_version"]) for cell in cells(tmp_path / "out")] == [("mine", "3")]
    (tmp_path / "empty.py").touch()
    assert_refused(bench(tmp_path / "again", [tmp_path / "empty.py"]), "not an engine")


def test_a_missing_compiler_is_unavailable_with_the_cure(tmp_path):
    done = bench(tmp_path, ["c", "c-codegen"], env=os.environ | {"CC": "no-such-compiler"}, report=True)
    assert done.returncode == 2
    assert all(cell["status"] == "unavailable" and "install" in cell["reason"] for cell in cells(tmp_path))


def test_a_name_that_makes_no_cell_is_pointed_out(tmp_path):
    assert "No cell for numpy-hand" in bench(tmp_path, ["rust", "numpy-hand"]).stderr


def test_list_shows_every_engine():
    assert set(loader.builtin_names()) | {"chain", "churn", "bpr-training", "smoke"} <= set(
        gradrace("list").stdout.split()
    )
