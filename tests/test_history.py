"""`gradrace history`, `gradrace export`, and the calibration loop that a history rests on."""

import csv
import io
import json
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest
from fake_results import cell
from racing import refusal
from reading import named_in, says

from gradrace.cli import main
from gradrace.cli.progress import run_missing
from gradrace.report.analysis import trends
from gradrace.report.plots import figures
from gradrace.report.plots import history as picture
from gradrace.runs import calibration, history, results
from gradrace.runs.results import Results

DATA = Path(__file__).parent / "data"


def run(day, totals, cpu="one", loop=0.5, **fields):
    """A run of engine `a`, with a total for each scenario."""
    cells = [cell(total=total, scenario=name, calibration_s=loop, **fields) for name, total in totals.items()]
    return Results(machine={"cpu": cpu, "commit": f"c{day}"}, settings={"started": f"2026-01-{day:02}"}, cells=cells)


def stored(folder, record):
    folder.mkdir(exist_ok=True)
    results.save(record, folder)
    return str(folder)


def ratios(*runs):
    return [pytest.approx(line.ratios) for line in trends.lines(runs)]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_calibration_loop_does_the_work_that_every_history_assumes():
    assert (calibration.VALUES, calibration.ROUNDS, calibration.loop()) == (8192, 16, 247341680.0)


def test_a_cell_is_calibrated_before_and_after(tmp_path, monkeypatch):
    class OneCell:
        keys, conforming, left_out, files_read = (cell().key,), (), (), ()

        def run(self, key, finished):
            return cell()

    monkeypatch.setattr(calibration, "seconds", iter([1.0, 2.0]).__next__)
    assert run_missing([OneCell()], Results(), tmp_path)
    assert results.load(tmp_path).cells[0].calibration_s == 1.5


def test_runs_are_kept_once_each_in_order_of_time(tmp_path, capsys):
    late, early = stored(tmp_path / "late", run(2, {"s": 3.0})), stored(tmp_path / "early", run(1, {"s": 2.0}))
    assert main(["history", late, "--commit", "v2"]) == 0
    assert main(["history", early, late, "--plot", "plots/h.png"]) == 0
    assert [one.settings["commit"] for one in history.load(Path("history.json"))] == ["c1", "v2"]
    out = capsys.readouterr().out
    assert "late is already in" in out
    *_, latest = (line for line in out.splitlines() if "float64" in line)
    assert says(latest, "6.00", 1, "+50%") and named_in(latest, "loop", "c1") == ["loop", "c1"]
    assert "<svg" in Path("history.svg").read_text()
    assert Path("plots/h.png").read_bytes().startswith(b"\x89PNG")


def test_a_resumed_run_grows_and_a_twin_from_the_same_second_stays_apart():
    runs = [run(1, {"s": 1.0})]
    assert not history.add(runs, run(1, {"s": 1.0, "t": 2.0}))
    assert not history.add(runs, run(1, {"s": 1.0}))
    assert history.add(runs, run(1, {"s": 1.1}))
    assert [len(one.cells) for one in runs] == [2, 1]


def test_a_machine_that_slows_down_moves_no_ratio():
    assert ratios(run(1, {"s": 1.0, "t": 4.0}), run(2, {"s": 2.0, "t": 8.0}, loop=1.0)) == [{0: 4.0, 1: 4.0}]


def test_a_line_averages_only_the_cells_that_its_runs_share():
    assert ratios(run(1, {"s": 1.0, "t": 100.0}), run(2, {"s": 1.0})) == [{0: 2.0, 1: 2.0}]


@pytest.mark.parametrize(
    "other",
    [
        run(2, {"s": 2.0}, cpu="two"),
        run(2, {"s": 2.0}, graph_hash="new"),
        run(2, {"s": 2.0}, evals=5),
        run(2, {"s": 2.0}, threads=2),
        run(2, {"t": 2.0}),
        run(2, {"s": 2.0, "t": 2.0, "u": 2.0}),
    ],
)
def test_a_run_that_is_not_comparable_gets_its_own_line(other):
    assert ratios(run(1, {"s": 1.0}), other, run(3, {"s": 3.0})) == [{0: 2.0, 2: 6.0}, {1: 4.0}]


def test_a_cell_that_stops_passing_is_marked_and_has_no_point():
    runs = [run(1, {"s": 1.0}), run(2, {"s": 0.1}, status="wrong"), run(3, {"s": None, "t": None}, status="timeout")]
    assert ratios(*runs) == [{0: 2.0}]
    assert trends.failures(runs) == {"a": {1: 1, 2: 1}}


@pytest.mark.parametrize(("total", "noise"), [(1.19, True), (0.85, True), (1.3, False), (0.7, False)])
def test_a_change_within_noise_is_called_so(total, noise):
    runs = [run(1, {"s": 1.0}), run(2, {"s": total})]
    assert [*trends.latest(runs, trends.lines(runs))][-1].endswith("within noise") == noise


def test_every_series_has_its_own_colour_and_a_band_of_noise(monkeypatch):
    runs = [run(1, {"s": 1.0}), run(2, {"s": 1.0}, cpu="two"), run(3, {"t": 1.0})]
    runs += [run(4, {"s": 1.0}, threads=threads) for threads in range(2, 12)]
    drawn = []
    monkeypatch.setattr(figures, "svg", lambda figure: drawn.append(figure) or "")
    picture.render(runs, trends.lines(runs), "svg")
    (axes,) = drawn[0].axes
    assert len({line.get_color() for line in axes.lines}) == len(axes.collections) == 13
    heights = axes.collections[0].get_paths()[0].vertices[:, 1]
    assert heights.max() / heights.min() == pytest.approx(1 + trends.NOISE)


def test_odd_names_and_absurd_times_are_plotted(tmp_path):
    odd = run(1, {"s": 1e300}, loop=1e-300, engine="$\\frac{ <b> \ud800\0 引擎")
    odd.cells.append(cell("never", None, status="crashed"))
    odd.machine = {"cpu": [], "cores": "many", "commit": {"a": 1}}
    assert main(["history", stored(tmp_path / "odd", odd)]) == 0
    assert "<b>" not in Path("history.svg").read_text()


def test_a_results_file_of_format_1_starts_a_history():
    assert main(["history", str(DATA / "results-format-1.json")]) == 0
    assert len(trends.lines(history.load(Path("history.json")))) == 3


def test_a_history_of_format_1_opens_whole():
    shutil.copy(DATA / "history-format-1.json", "history.json")
    runs = history.load(Path("history.json"))
    assert [len(line.ratios) for line in trends.lines(runs)] == [2, 2]
    history.save(runs, Path("history.json"))
    assert json.loads(Path("history.json").read_text()) == json.loads((DATA / "history-format-1.json").read_text())


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"format": 2}', "upgrade"),
        ('{"format": 1, "runs": [', "truncated"),
        ('{"format": 1, "runs": 3}', 'bad "runs"'),
        ('{"format": 1, "runs": [{"cells": [{}]}]}', "run 1: cell 1 lacks"),
        ('{"format": 1, "cells": []}', "not a gradrace history file"),
    ],
)
def test_a_bad_history_is_refused_and_left_alone(tmp_path, capsys, text, words):
    Path("history.json").write_text(text)
    assert words in refusal(capsys, "history", stored(tmp_path / "run", run(1, {"s": 1.0})))
    assert Path("history.json").read_text() == text


def test_bad_usage_adds_nothing(tmp_path, capsys):
    good = stored(tmp_path / "run", run(1, {"s": 1.0}))
    assert "no cells" in refusal(capsys, "history", good, stored(tmp_path / "empty", Results()))
    assert "--plot must end" in refusal(capsys, "history", good, "--plot", "history.json")
    assert "would replace" in refusal(capsys, "history", good, "--file", "history.svg")
    assert "there is no history.json" in refusal(capsys, "history")
    assert not list(tmp_path.glob("history*"))


def exported(capsys, path):
    assert main(["export", str(path)]) == 0
    return list(csv.DictReader(io.StringIO(capsys.readouterr().out, newline="")))


def test_the_csv_has_every_field_at_full_precision(capsys):
    sample = DATA / "results-format-1.json"
    for row, one in zip(exported(capsys, sample), results.load(sample).cells, strict=True):
        expected = {name: value for name, value in asdict(one).items() if name != "samples"}
        assert row == {name: "" if value is None else str(value) for name, value in expected.items()}


def test_text_in_the_csv_is_never_a_formula(tmp_path, capsys):
    formulas = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", " =1", "\N{FULLWIDTH EQUALS SIGN}1"]
    harmless = ['a,"b"\n=c', "c-codegen", "引擎", ""]
    folder = stored(tmp_path / "run", Results(cells=[cell(name) for name in formulas + harmless]))
    assert [row["engine"] for row in exported(capsys, folder)] == [f"'{name}" for name in formulas] + harmless


def test_exporting_no_run_is_refused(tmp_path, capsys):
    assert "cannot read" in refusal(capsys, "export", tmp_path)
