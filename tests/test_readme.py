"""The README's figures are those of the committed reference run."""

from pathlib import Path

from gradrace.report import readme
from gradrace.report.analysis.outline import outline
from gradrace.runs.results import load

ROOT = Path(__file__).parent.parent
RUN = ROOT / "results" / "reference"


def test_the_headline_is_generated_from_the_reference_run() -> None:
    path = ROOT / "README.md"
    advice = "run: python -m gradrace.report.readme results/reference README.md"
    assert path.read_text("utf-8") == readme.updated(path, RUN), advice
    assert (RUN / "plots" / "headline.svg").is_file(), "run: gradrace report results/reference"


def test_every_total_under_a_minute_is_measured_whole() -> None:
    focus = outline(load(RUN)).focus
    assert focus and focus.is_usual
    entries = [entry for race in focus.races for entry in focus.ranking(race)]
    assert [entry.cell.key for entry in entries if entry.cell.estimated and entry.total < 60] == []


def test_the_reference_run_is_under_10_mb() -> None:
    assert sum(path.stat().st_size for path in RUN.rglob("*") if path.is_file()) < 10**7
