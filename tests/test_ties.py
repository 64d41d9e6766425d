"""A short cell runs in several cold processes, and a gap that they do not bear out is a tie."""

import pytest
from fake_results import cell
from racing import cells, engine_file, gradrace

from gradrace.race import runner
from gradrace.race.kinds.graph import GraphKind
from gradrace.race.options import Options
from gradrace.race.protocol import Outcome
from gradrace.report.analysis import churn, crossover, focus, headline, standings, verdict
from gradrace.runs.results import Results

EVALS = 4


def sample(compile_s, eval_s=1e-6):
    return {"compile_s": compile_s, "first_s": eval_s, "evals": EVALS, "points": [1] * 3, "eval_s": [eval_s] * 3}


def measured(engine, compiles_ms):
    made = cell(engine, 1, evals=EVALS, scenario="m.py:f")
    made.samples = [sample(ms / 1000) | {"python": f"use({engine!r})"} for ms in compiles_ms]
    GraphKind(Options()).measure(made)
    return made


def ranks(*made):
    (race,) = standings.races(Results(cells=list(made)))
    return {entry.cell.engine: entry.rank for entry in race.ranked(made[0].size)}


def test_each_process_of_a_short_cell_compiles_with_every_cache_cold(tmp_path):
    body = f"""
    with open({str(tmp_path / "log")!r}, "a") as log:
        print(len(SEEN), os.path.exists(kept := os.path.join(tempfile.gettempdir(), "kept")), file=log)
    SEEN.append(open(kept, "w"))
    """
    engine = engine_file(tmp_path, "caching", body, top="import tempfile\nSEEN = []")
    flags = ["--scenarios", "random", "--sizes", 100, "--modes", "loop", "--evals", 5, "--no-conformance"]
    always_short = "import gradrace.runs.score as s; s.LEAST_STALL_S = 1e9"  # however busy the machine is
    done = gradrace("bench", *flags, "--engines", engine, "--out", tmp_path / "out", report=False, first=always_short)
    assert done.returncode == 0, done.stderr
    ((found,), lines) = cells(tmp_path / "out"), (tmp_path / "log").read_text().splitlines()
    assert lines == ["0 False"] * len(found["samples"]) and len(lines) > 1
    assert found["total_low_s"] <= found["total_s"] <= found["total_high_s"]


@pytest.mark.parametrize(
    ("first", "repeats", "process_s", "processes"),
    [
        (sample(0.001), None, 0.5, 5),
        (sample(0.0, 0.001), None, 0.5, 5),
        (sample(0.1, 0.05), None, 0.5, 5),
        (sample(0.1, 0.05), None, 3, 3),  # a library that is slow to import
        (sample(0.01, 0.05), None, 0.5, 1),  # the compile is too small a share to matter
        (sample(2.0), None, 0.5, 1),
        (sample(0.001), 1, 0.5, 1),
        (sample(2.0), 7, 3, 7),
    ],
)
def test_how_many_processes_a_cell_gets(monkeypatch, first, repeats, process_s, processes):
    launched = []
    monkeypatch.setattr(runner, "launch", lambda *_: launched.append(1) or Outcome(sample=first))
    monkeypatch.setattr(runner, "monotonic", lambda: process_s * len(launched))
    race = runner.Race(Options(engines=["c"], scenarios=["random"], sizes=[100], evals=EVALS, repeats=repeats))
    assert len(list(race._processes("c", GraphKind(race.options), None))) == processes


def test_one_process_that_the_system_held_up_moves_nothing():
    steady, held = measured("a", [1, 1, 1, 1, 1]), measured("a", [1, 1, 9, 1, 1])
    assert (held.total_s, held.total_high_s) == pytest.approx((steady.total_s, steady.total_s))


def test_a_gap_must_lie_between_the_ranges():
    assert ranks(measured("a", [1.0] * 5), measured("b", [1.3] * 5)) == {"a": 1, "b": 2}
    assert ranks(measured("a", [0.9, 1, 1, 1.2, 1.3]), measured("b", [1.3] * 5)) == {"a": 1, "b": 1}
    assert ranks(measured("a", [1.0] * 5), measured("b", [1, 1.1, 1.3, 1.4, 1.4])) == {"a": 1, "b": 1}
    assert ranks(measured("a", [0.9, 1, 1, 1.2, 1.3]), measured("b", [2, 2, 3, 3, 4])) == {"a": 1, "b": 2}


@pytest.mark.parametrize("ahead", ["rust", "rust-tuned"])
def test_a_tie_is_called_and_the_advice_is_the_same_whoever_was_ahead(ahead):
    made = [measured(name, [1, 1, 1 if name == ahead else 1.4, 1.5, 1.5]) for name in ("rust", "rust-tuned")]
    results = Results(cells=[*made, measured("c", [5])], scenarios={"m.py:f": {"own": True}})
    races = standings.races(results)
    (advice,) = [finding for finding in verdict.findings(results, races) if finding.code]
    assert advice.text.startswith("a tie between rust-tuned and rust,") and "next best, c," in advice.text
    assert advice.code == ["use('rust-tuned')"]
    assert headline.headline(races).outcome.endswith(" tie.")
    (by_evals,) = crossover.section(races, focus.choose(races)).findings
    assert by_evals.text.endswith("rust and rust-tuned tie.")


@pytest.mark.parametrize(("rate", "tied"), [(95.0, True), (80.0, False)])
def test_streams_can_tie(rate, tied):
    made = [cell(name, 1, kind="stream", graphs_per_s=own) for name, own in [("ahead", 100.0), ("behind", rate)]]
    (finding,) = churn.section(Results(cells=made)).findings
    assert ("tie with behind" in finding.text, "ahead of behind" in finding.text) == (tied, not tied)
