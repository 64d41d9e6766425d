"""The generator of the README's headline, on made-up results."""

from pathlib import Path

import pytest
from fake_results import cell, tensor, timeout
from reading import named_in, says

from gradrace import report
from gradrace.report import readme, units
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


def test_the_headline() -> None:
    text = readme.headline(run(), "results/reference")
    none = units.MISSING
    assert text.split("\n\n")[1].splitlines()[2:] == [
        f"| rust-tuned | **1.00 s** | {x(1)} | **500 ms** | {x(1)} |",
        f"| c | 2.00 s | {x(2)} | \\~5.00 s | {x(10)} |",
        f"| torch | \\~300 s | {x(300)} | {none} | {none} |",
        f"| a\\|b | timeout | {none} | {none} | {none} |",
    ]
    caption, closing = text.replace("\\", "").split("\n\n")[2:]
    assert "Example CPU" in caption and says(caption, "10,000", "10,000", "12%")
    # At this size: over c in each mode and on how many scenarios.
    assert says(closing, "10,000", f"~{x(4)}", f"~{x(10)}", 2)
    assert named_in(closing, "random", "mlp") == ["mlp"]  # where tensor code wins


def closing_of(cells) -> str:
    return readme.headline(Results(cells=cells), "run").replace("\\", "").split("\n\n")[-1]


def test_a_margin_over_libraries_needs_the_strongest_in_every_ranking_and_names_them() -> None:
    totals = {"rust-tuned": 1, "casadi": 13, "cppad": 7, "symjit": 11}
    cells = [cell(*entry, scenario=name, size=10_000) for name in ("random", "mlp") for entry in totals.items()]
    whole = closing_of([*cells, cell("torch", 300, **HERE)])
    assert x(7) in whole and "raced: casadi, cppad and symjit; torch in some" in whole
    for partial in (cells[:-1], [*cells[:-1], timeout(engine="symjit", scenario="mlp", size=10_000)]):
        assert x(7) not in (text := closing_of(partial)) and named_in(text, *totals) == ["symjit"]


def test_nothing_is_claimed_of_tensor_code_that_lost() -> None:
    assert "ensor" not in closing_of([cell("rust-tuned", 1, **HERE), tensor("numpy-hand", 9, **HERE)])


def test_only_the_text_between_the_marks_changes(tmp_path: Path) -> None:
    folder, path = tmp_path / "results" / "reference", tmp_path / "README.md"
    report.write(run(), folder)
    save(run(), folder)
    path.write_text(f"before\n{readme.START}\nstale\n{readme.END}\nafter\n")
    readme.main([str(folder), str(path)])
    fresh = readme.headline(run(), "results/reference")
    assert path.read_text() == f"before\n{readme.START}\n{fresh}{readme.END}\nafter\n" == readme.updated(path, folder)
    assert "(results/reference/plots/headline.svg)" in fresh and (folder / "plots" / "headline.svg").is_file()


@pytest.mark.parametrize(
    ("text", "results", "complaint"),
    [
        ("no marks\n", run(), readme.START),
        (f"{readme.END}\n{readme.START}\n", run(), readme.START),
        (f"{readme.START}\n{readme.END}\n", Results(cells=[cell()]), "random"),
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
