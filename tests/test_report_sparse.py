"""What the report says of sparse Jacobians and Hessians."""

import io
from pathlib import Path

from fake_results import cell, sparse
from reading import says, texts
from rich.console import Console

from gradrace.report import units
from gradrace.report.analysis import command
from gradrace.report.analysis.outline import outline
from gradrace.report.analysis.sparse import TITLE, section
from gradrace.report.plots.gallery import Gallery
from gradrace.report.render import markdown, terminal
from gradrace.runs.results import Results

x = units.ratio

CELLS = [
    sparse("rust-tuned", 0.5, 5e-5),
    sparse("casadi", 6.0, 2e-4, engine_settings="SX on tcc"),
    sparse("cppad", 0.0, 3e-4),
    sparse("rust-tuned", 1.0, 1e-4, kind="hessian"),
    sparse("casadi", 0.0, 1e-4, kind="hessian"),
    sparse("cppad", 0.0, 1e-9, kind="hessian", status="wrong"),
]


def test_margins_are_of_one_eval_and_of_the_total_where_both_passed() -> None:
    found = section(Results(cells=CELLS))
    assert found
    margins, jacobian, hessian = found.tables
    assert texts(margins) == [
        ["Jacobian of collocation", x(4), x(8), x(6), x(3)],
        ["Hessian of collocation", x(1), x(0.5), units.MISSING, units.MISSING],
        ["Geometric mean", x(2), x(2), x(6), x(3)],
    ]
    assert [row[1] for row in texts(jacobian)] == ["rust-tuned", "cppad", "casadi"]
    assert [row[1] for row in texts(hessian)] == ["casadi", "rust-tuned"]
    assert "SX on tcc" in jacobian.remarks[0] and "cppad (Hessian)" in hessian.remarks[0]
    assert says(found.findings[0].text, 2, 1, 1, x(2), x(2), x(3), x(6))


def test_other_sizes_and_dtypes_are_never_in_one_ranking() -> None:
    found = section(Results(cells=[sparse(), sparse("casadi", size=100), sparse("cppad", dtype="float32")]))
    assert found and [len(table.rows) for table in found.tables] == [1, 1, 1]
    assert all("no rival" in finding.text for finding in found.findings)


def test_they_change_nothing_that_is_said_of_gradients() -> None:
    gradients = [cell(name, total, size=10_000) for name, total in (("rust-tuned", 1), ("c", 3), ("casadi", 2))]
    alone, both = (outline(Results(cells=cells)) for cells in (gradients, gradients + CELLS[:5]))
    assert (both.answer, both.races, both.scenarios) == (alone.answer, alone.races, alone.scenarios)
    assert [one for one in both.sections if one.title != TITLE] == alone.sections


def test_alone_they_are_the_answer_in_markdown_and_in_80_columns() -> None:
    results = Results(cells=CELLS)
    parts = outline(results)
    assert any(finding.lead.startswith(TITLE) for finding in parts.answer)
    assert f"[{TITLE}](#sparse-derivatives)" in markdown.page(parts, Gallery(), Path())
    terminal.show(results, Console(file=(out := io.StringIO()), width=80))
    lines = [line.split() for line in out.getvalue().splitlines()]
    assert ["Geometric", "mean", x(2), x(2), x(6), x(3)] in lines
    assert ["3", "casadi", "8.00", "s", x(8), "6.00", "s", "2.00", "s", "200", "µs"] in [line[:11] for line in lines]


def test_the_command_of_a_cell_has_its_kind_and_its_evals() -> None:
    line = command.reproduce(sparse(kind="hessian", evals=7), Results())
    assert "--kinds hessian" in line and "--evals 7" in line
