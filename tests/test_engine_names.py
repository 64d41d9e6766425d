"""Two versions of one engine race under names of their own, and the summary says how each did."""

import os
from pathlib import Path

import pytest
from fake_results import cell, stream, trial
from racing import QUICK, engine_file

from gradrace.cli import bench, main
from gradrace.race import naming, resuming
from gradrace.race.options import Options
from gradrace.race.sources import Sources
from gradrace.report.analysis.outline import outline
from gradrace.runs import results
from gradrace.runs.results import Results


def names(told, earlier=None):
    """Each file's digest is its path."""
    return list(naming.names({spec: (name, Sources(spec, 0)) for spec, name in told.items()}, earlier or {}).values())


def test_names_are_as_plain_as_they_can_be():
    assert names({"/a/x.py": "mine", "/a/mine.py": "mine", "/a/y.py": "y"}) == ["mine@x.py", "mine.py", "y"]
    assert names({"/a/c.py": "c", "c": "c", "/a/x.py": "rust", "plug": "jax"}) == ["c.py", "c", "rust@x.py", "jax@plug"]
    one, two = names({"/a/old/src/m.py": "m", "/a/new/src/m.py": "m"})
    assert one != two and names({"/b/new/src/m.py": "m", "/b/old/src/m.py": "m"}) == [two, one]


def test_a_resumed_run_keeps_its_names():
    both = {"/new/m.py": "m", "/old/m.py": "m"}
    new, old = names(both)
    edited = {"spec": "m.py", "source_hash": "another"}
    assert names({"/old/m.py": "m"}, {old: edited, new: edited}) == [old]
    assert names(both, {"m": {"spec": "m.py", "source_hash": "/old/m.py"}}) == [new, "m"]
    assert names(both, {"m": edited, new: edited}) == [new, "m"]


def test_a_version_that_has_gone_is_not_taken_for_the_other(tmp_path):
    (here := tmp_path / "m.py").touch()
    request = Options(engines=[str(here), "/gone/old/m.py"])
    assert resuming._relocated(request, request) == request
    moved = resuming._relocated(request, Options(engines=["/b/new/m.py", "/b/old/m.py", "/b/next/m.py"]))
    assert moved.engines == [str(here), "/b/old/m.py"]


def test_two_versions_race_and_resume(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shown = []
    monkeypatch.setattr(bench, "publish", lambda record, folder, terminal: shown.append(terminal))
    for side in ("secret-old", "secret-new"):
        os.mkdir(side)
        engine_file(Path(side), "mine", "")
    command = ["bench", *QUICK, "--out", "out", "--engines"]
    assert main([*command, "secret-old/mine.py,secret-new/mine.py,secret-new/../secret-old/mine.py"]) == 0
    old, new = results.load(Path("out")).cells
    assert "secret" not in Path("out/results.json").read_text()
    assert f"Your engine {new.engine} (secret-new/mine.py)" in [finding.lead for finding in outline(shown[0]).answer]

    engine_file(Path("secret-new"), "mine", "raise KeyError")
    assert main([*command, "secret-new/mine.py", "--resume"]) == 1
    kept, again = results.load(Path("out")).cells
    assert kept == old and (again.engine, again.status) == (new.engine, "crashed")


def said(cells, lead="Your engine mine", **more):
    parts = outline(Results(cells=cells, engines={"mine": {"spec": "mine.py"}}, **more))
    (text,) = [finding.text for finding in parts.answer + parts.further * (lead[0] == "E") if finding.lead == lead]
    return text


RIVALS = [cell("a", 1.0), cell("b", 2.0)]


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        ([cell("mine", 5.0)], ["place 3 of 3", "5.00", "as long as a"]),
        ([cell("mine", 0.25)], ["place 1 of 3", "4.00", "as fast as a"]),
        ([cell("mine", 1.01)], ["ties for place 1"]),
        ([cell("mine", 9.0), cell("mine", 4.0, size=9), cell("b", size=9)], ["places 2 to 3 in 2", "6.00", "of each"]),
        ([cell("mine", None, status="unsupported", reason="no tan")], ["no ranked time: unsupported (no tan)"]),
        ([cell("mine", 3.0), cell("mine", 1.0, size=9, status="wrong")], ["place 3", "in 1 of 2 cells: wrong"]),
        ([stream("mine", 10.0), stream("a", 30.0)], ["churn", "place 2 of 2", "3.00"]),
        ([], ["none of its cells has run"]),
    ],
)
def test_the_summary_names_the_users_engine(cells, words):
    text = said(RIVALS + cells)
    assert all(word in text for word in words), text


def test_the_summary_credits_no_rule_that_was_not_asked():
    cells, asked = [*RIVALS, cell("mine")], trial("a", {"x": None, "y": None})
    assert "1 engine asked. Not asked: mine." in said(cells, "Edge cases", conformance=[asked])
    text = said(cells, "Edge cases", conformance=[trial("mine", {"x": None}, n_cases=2)])
    assert "by 0 of 1 engine" in text and "mine follows the 1 of 2 cases" in text
