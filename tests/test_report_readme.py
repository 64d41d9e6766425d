"""The generator of the README's headline, on made-up results."""

from pathlib import Path

import pytest
from fake_results import cell, tensor, timeout
from reading import named_in, says

from gradrace import report
from gradrace.report import readme, units
from gradrace.report.analysis.outline import outline
from gradrace.runs.results import Results, save

x = units.ratio
HERE = {"scenario": "random", "size": 10_000}


def run() -> Results:
    cells = [
        cell("rust-tuned", 1, **HERE),
        cell("c", 2, **HERE),
        cell("torch", 300, estimated=True, **HERE),
        cell("rust-tuned", 0.5, mode="batch", **HERE),
        cell("c", 5, mode="batch", estimated=True, **HERE),
        timeout(engine="a|b", **HERE),
        cell("rust-tuned", 1, scenario="mlp", size=10_000),
        cell("c", 8, scenario="mlp", size=10_000, estimated=True),
        tensor("numpy-hand", 0.1, scenario="mlp", size=10_000),
    ]
    return Results(machine={"cpu": "Example CPU"}, cells=cells)


def test_the_readme_has_the_reports_own_sentences_margins_and_losses(tmp_path: Path) -> None:
    report.write(run(), tmp_path)
    save(run(), tmp_path)
    (path := tmp_path / "README.md").write_text(f"{readme.START}\n{readme.END}\n<!-- margins -->\n<!-- /margins -->\n")
    top, rest = readme.updated(path, tmp_path).split(readme.END)
    sentences, (table,) = top.split("\n")[1:3], [block for block in rest.split("\n\n") if block.startswith("|")]
    assert all(text in (tmp_path / "report.md").read_text("utf-8") for text in [*sentences, table])
    assert says(sentences[1].replace("\\", ""), 3, 3, f"~{x((2 * 10 * 8) ** (1 / 3))}")
    assert "Example CPU" in rest and named_in(rest, "random", "mlp") == ["mlp"]  # where tensor code wins


def test_only_the_text_between_the_marks_changes(tmp_path: Path) -> None:
    folder, path = tmp_path / "results" / "reference", tmp_path / "README.md"
    report.write(run(), folder)
    save(run(), folder)
    path.write_text(f"before\n{readme.START}\nstale\n{readme.END}\nafter\n")
    readme.main([str(folder), str(path)])
    fresh = readme.headline(outline(run()), "results/reference")
    assert path.read_text() == f"before\n{readme.START}\n{fresh}\n{readme.END}\nafter\n" == readme.updated(path, folder)
    assert "(results/reference/plots/headline.svg)" in fresh and (folder / "plots" / "headline.svg").is_file()


@pytest.mark.parametrize(
    ("text", "results", "complaint"),
    [
        ("no marks\n", run(), readme.START),
        (f"{readme.END}\n{readme.START}\n", run(), readme.START),
        (f"{readme.START}\n{readme.END}\n", Results(cells=[timeout(10)]), "no ranking"),
    ],
)
def test_bad_input_changes_nothing(
    text: str, results: Results, complaint: str, tmp_path: Path, capsys: pytest.CaptureFixture[str]
) -> None:
    save(results, tmp_path)
    (path := tmp_path / "README.md").write_text(text)
    with pytest.raises(SystemExit, match="2"):
        readme.main([str(tmp_path), str(path)])
    assert complaint in capsys.readouterr().err and path.read_text() == text
