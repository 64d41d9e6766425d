"""The README's figures are those of the committed reference run."""

from pathlib import Path

from gradrace.report import gallery, readme
from gradrace.runs.results import load

ROOT = Path(__file__).parent.parent
RUN = ROOT / "results" / "reference"


def test_the_headline_is_generated_from_the_reference_run() -> None:
    path = ROOT / "README.md"
    advice = "run: python -m gradrace.report.readme results/reference README.md"
    assert path.read_text("utf-8") == readme.updated(path, RUN), advice
    assert (RUN / gallery.FOLDER / gallery.HEADLINE).is_file(), "run: gradrace report results/reference"


def test_every_total_under_a_minute_is_measured_whole() -> None:
    assert [cell.key for cell in readme.needlessly_estimated(load(RUN))] == []
