"""The manual's code runs, and its links lead somewhere."""

import re
from pathlib import Path
from textwrap import dedent

import numpy as np
import pytest
from racing import bench, cells, gradrace, statuses

from gradrace.compiled import loader
from gradrace.race import kinds, own
from gradrace.tracing import catalogue

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def snippets(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def test_the_readme_example():
    names = {}
    exec(snippets(ROOT / "README.md")[0], names)
    assert names["value"] == pytest.approx(np.logaddexp(0, 1))
    assert names["grads"][-1] == pytest.approx(names["grad"]) and names["fit"].success


def test_the_page_on_derivatives_runs():
    names = {}
    for snippet in snippets(ROOT / "docs" / "derivatives.md"):
        exec(snippet, names)
    assert names["error"] == pytest.approx(3 * 0.8**10)


def test_the_example_engine_is_right(tmp_path):
    (tmp_path / "mine.py").write_text(snippets(ROOT / "docs" / "extending.md")[0])
    bench(tmp_path / "out", [tmp_path / "mine.py"])
    assert statuses(tmp_path / "out") == {"my-torch": "ok"}


def test_the_example_scenarios_and_suite(tmp_path):
    page = ROOT / "docs" / "extending.md"
    (tmp_path / "model.py").write_text(snippets(page)[1])
    (tmp_path / "my.toml").write_text(snippets(page, "toml")[1])
    done = gradrace("bench", "--suite", tmp_path / "my.toml", "--evals", 20, "--repeats", 1, "--out", tmp_path / "out")
    assert [(cell["scenario"], cell["status"]) for cell in cells(tmp_path / "out")] == [
        *[("model.py:rosenbrock", "ok")] * 2,
        ("chain", "ok"),
    ], done.stderr
    assert str(tmp_path) not in (tmp_path / "out" / "results.json").read_text()
    (tmp_path / "rows.csv").write_text("0.5,2.5,1\n")
    assert own.load(f"{tmp_path}/model.py:logistic", 2, None, str(tmp_path / "rows.csv")).graph.n_data == 3
    np.savez(tmp_path / "arrays.npz", w=np.zeros(2), X=np.eye(3, 2), y=np.ones(3))
    assert own.load(f"{tmp_path}/model.py:ridge", None, None, str(tmp_path / "arrays.npz")).graph.n_data == 9


def test_the_contributors_scenario_has_the_size_asked_for():
    names = {}
    exec(dedent(snippets(ROOT / "docs" / "contributing.md")[0]), names)
    assert names["poisson"](1000, 0).trace().size == pytest.approx(1000, rel=0.01)


@pytest.mark.parametrize(("page", "names"), [("engines", loader.builtin_names()), ("scenarios", kinds.SCENARIOS)])
def test_every_built_in_has_its_row(page, names):
    first_column = "".join(re.findall(r"^\|[^|]*", (ROOT / "docs" / f"{page}.md").read_text(), re.MULTILINE))
    assert [name for name in names if f"`{name}`" not in first_column] == []


def test_the_table_of_what_traces_is_that_of_the_code():
    remedy = "run `python -m gradrace.tracing.catalogue > docs/what-traces.md`"
    assert (ROOT / "docs" / "what-traces.md").read_text() == catalogue.page() + "\n", remedy


def test_the_files_that_contributors_are_sent_to_exist():
    text = (ROOT / "docs" / "contributing.md").read_text().replace("engines/my_engine.py", "")
    assert [path for path in re.findall(r"(?:\w+/)+\w+\.\w+", text) if not (ROOT / path).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"(`+).*?\1", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def anchors(page):
    """Of its headings, as GitHub makes them."""
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_to_headings(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)\)", page.read_text())
    assert [(file, name) for file, name in links if name not in anchors(page.parent / (file or page.name))] == []
