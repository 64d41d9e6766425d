"""report.html in a real browser."""

import shlex
import shutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import pytest
from fake_results import cell, named, sparse, tensor, timeout
from playwright.sync_api import Browser, Page, expect, sync_playwright
from reading import says

from gradrace import report
from gradrace.report import units
from gradrace.runs.results import Results

CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on the PATH: sudo apt install chromium")

MARKUP = '</script><img src=x onerror="document.title=1"><b>&amp;\'$x'
ROWS = "#explorer tbody tr"

Visit = Callable[..., Page]


def small_run() -> Results:
    speeds = {"c": (0.0, 1e-3), "twin": (0.0, 1.1e-3), "rust-tuned": (0.1, 1e-4), "jit": (50.0, 2e-5)}
    figures = {"error": 3e-15, "spread": 0.042, "peak_rss_bytes": 123_456_789, "engine_version": "9.8.7"}
    cells = [
        cell(
            name, start + 10_000 * each, compile_s=start, eval_s=each, samples=[{"eval_s": [each, 2 * each]}], **figures
        )
        for name, (start, each) in speeds.items()
    ]
    cells += [replace(one, mode="batch") for one in cells[:2]]
    cells += [tensor("by-hand", 0.5), timeout(100, engine="slow"), cell("doubt", 0.1, status="unverified")]
    return Results(machine={"gradrace": "1.2.3"}, cells=cells)


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        yield browser
        browser.close()


@pytest.fixture(scope="module")
def small_page(tmp_path_factory: pytest.TempPathFactory) -> str:
    report.write(small_run(), folder := tmp_path_factory.mktemp("small"))
    return (folder / "report.html").as_uri()


@pytest.fixture
def visit(browser: Browser, small_page: str, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Visit]:
    """Opens a report offline. A test fails if the page logs anything or asks for another file."""
    complaints: list[object] = []

    def visit(results: Results | None = None, **options: Any) -> Page:
        address = small_page
        if results:
            report.write(results, folder := tmp_path_factory.mktemp("run"))
            address = (folder / "report.html").as_uri()
        page = browser.new_page(offline=True, **options)
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("request", lambda asked: asked.url.startswith((address, "data:")) or complaints.append(asked.url))
        page.goto(address)
        return page

    yield visit
    for context in browser.contexts:
        context.close()
    assert complaints == []


def rows(page: Page, selector: str = ROWS) -> list[list[str]]:
    return page.eval_on_selector_all(selector, "rows => rows.map(row => [...row.cells].map(c => c.textContent.trim()))")


def standings(page: Page) -> list[str]:
    return [f"{rank} {engine}".strip() for rank, engine, *_ in rows(page)]


def unfold(page: Page) -> None:
    page.eval_on_selector_all("main details", "folds => folds.forEach(fold => fold.open = true)")
    expect(page.locator("noscript")).to_have_count(0)


def test_the_script_ranks_and_writes_figures_as_the_fixed_tables_do(visit: Visit) -> None:
    page = visit()
    unfold(page)
    fixed = rows(page, "#scenarios .race >> nth=0 >> table >> nth=0 >> tbody tr")[:4]
    assert [row[0] for row in fixed] == ["1", "=2", "=2", "4"]
    assert rows(page)[:4] == [row[:5] + row[6:] for row in fixed]  # all but the run time
    assert standings(page)[4:] == ["? doubt", "by-hand as tensors", "slow"]


def test_the_number_of_evals_ranks_again(visit: Visit) -> None:
    page = visit()
    page.fill("[name=evals]", "10")
    assert standings(page)[:4] == ["=1 c", "=1 twin", "3 rust-tuned", "4 jit"]
    assert rows(page)[0][2] == "~10.0 ms"
    page.fill("[name=evals]", "0")
    assert rows(page)[0][2] == "~10.0 ms"
    page.fill("[name=slider]", "7")
    assert rows(page)[0][:4] == ["1", "jit", "~250 s", units.ratio(1)]
    assert page.input_value("[name=evals]") == "10000000"


def test_each_sparse_derivative_has_a_ranking_of_its_own(visit: Visit) -> None:
    cells = [sparse("casadi", 0.1, 1e-3, error=3e-15), sparse("cppad", 1, 1e-4), sparse("cppad", 9, 1, kind="hessian")]
    page = visit(Results(cells=cells))
    assert standings(page) == ["1 cppad (Jacobian)", "2 casadi (Jacobian)", "1 cppad (Hessian)"]
    assert "3e-15" in rows(page)[1]
    page.fill("[name=evals]", "10")
    assert standings(page)[:2] == ["1 casadi (Jacobian)", "2 cppad (Jacobian)"]
    unfold(page)
    page.click("#derivatives tbody button >> nth=2")
    assert "--kinds hessian" in page.inner_text("#cell .command")


def test_the_rankings_of_scenarios_follow_the_number_of_evals_and_come_back(visit: Visit) -> None:
    page = visit()
    unfold(page)
    everything, loop = "#scenarios tbody tr", "#scenarios table >> nth=0 >> tbody tr"
    measured = rows(page, everything)
    page.fill("#scenarios [name=evals]", "10")
    assert page.input_value("#explorer [name=evals]") == "10"
    assert [row[:5] + row[6:] for row in rows(page, loop)][:4] == rows(page)[:4]
    assert rows(page, loop)[0][:6] == ["=1", "c", "~10.0 ms", units.ratio(1), "0 s", "~10.0 ms"]
    assert says(page.text_content("#scenarios h4 >> nth=0"), 100, 10)
    assert page.is_hidden(".references .aside") and page.locator("#scenarios .caution:visible").count() == 1
    page.fill("#explorer [name=evals]", "10000")
    assert rows(page, everything) == measured and page.is_visible(".references .aside")
    assert not any(page.locator(".restated").all_text_contents())


def test_a_scenario_that_opens_later_is_at_the_chosen_evals(visit: Visit) -> None:
    page = visit()
    page.fill("#explorer [name=slider]", "7")
    unfold(page)
    expect(page.locator("#scenarios .first .engine >> nth=0")).to_have_text("jit")


def test_a_small_batch_comes_with_a_caution(visit: Visit) -> None:
    page = visit()
    page.fill("[name=evals]", "10")
    assert page.is_hidden(".caution")
    page.select_option("[name=mode]", "batch")
    assert page.is_visible(".caution") and standings(page) == ["=1 c", "=1 twin"]


def test_cells_sort_and_filter(visit: Visit) -> None:
    page = visit()
    for first in ("c", "jit"):
        page.click("#explorer th:has-text('Compile')")
        assert rows(page)[0][1] == first and rows(page)[-1][1] == "slow"
    page.select_option("[name=mode]", "")
    page.fill("[name=engine]", "TWI")
    assert [row[:2] + row[4:5] for row in rows(page)] == [["=2", "twin", "loop"], ["=1", "twin", "batch"]]


def test_fixed_tables_sort_by_value_and_filter(visit: Visit) -> None:
    page = visit()
    unfold(page)
    table = "#scenarios table >> nth=0"
    page.click(f"{table} >> button:has-text('Per eval')")
    assert [row[6] for row in rows(page, f"{table} >> tbody tr")] == [
        "9.00 µs",
        "20.0 µs",
        "100 µs",
        "1.00 ms",
        "1.10 ms",
    ]
    page.fill("#claims .filter >> nth=0", "numba")
    expect(page.locator("#claims table >> nth=0 >> tbody tr:visible")).to_have_count(1)


def test_a_cell_opens_by_keyboard_and_by_mouse(visit: Visit) -> None:
    page = visit()
    page.press(f"{ROWS} button >> nth=0", "Enter")
    for part in ("rust-tuned", "3e-15", "9.8.7", "gradrace 1.2.3", "--sizes 100"):
        assert part in page.inner_text("dialog")
    assert says(page.inner_text("dialog summary"), 2, "100 µs", "200 µs")
    page.click("dialog .close")
    page.click(f"{ROWS} >> nth=-1")
    assert "compiling took too long" in page.inner_text("dialog")
    page.keyboard.press("Escape")
    unfold(page)
    page.click("#scenarios tbody tr:has-text('jit')")
    assert "--engines jit " in page.inner_text(".command")


def test_names_that_hold_markup_stay_text(visit: Visit) -> None:
    page = visit(named(MARKUP))
    unfold(page)
    page.select_option("[name=scenario]", MARKUP)
    page.fill("[name=engine]", "<img")
    page.click(f"{ROWS} >> nth=0")
    assert page.text_content(".who") == MARKUP and MARKUP in page.inner_text("header")
    words = shlex.split(page.inner_text(".command"))
    assert words[words.index("--engines") + 1] == words[words.index("--scenarios") + 1] == MARKUP
    assert page.title() == "gradrace report" and page.locator("b, img[onerror]").count() == 0
    assert set(page.eval_on_selector_all("img", "plots => plots.map(plot => plot.naturalWidth > 0)")) == {True}


def test_a_phone_needs_no_sideways_scroll_in_light_or_dark(visit: Visit) -> None:
    papers = set()
    for scheme in ("light", "dark"):
        page = visit(viewport={"width": 360, "height": 700}, color_scheme=scheme)
        unfold(page)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        papers.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(papers) == 2


def test_a_large_run_is_drawn_a_page_at_a_time(visit: Visit) -> None:
    page = visit(Results(cells=[cell(f"e{i % 5}", 1 + i % 5, scenario=f"s{i // 5}") for i in range(1000)]))
    page.select_option("[name=scenario]", "")
    assert len(rows(page)) == 40 and says(page.inner_text("[name=count]"), "1,000", "1,000", 40)
    page.click("[name=more]")
    assert len(rows(page)) == 240


def test_the_rankings_can_be_read_without_scripts(visit: Visit) -> None:
    page = visit(java_script_enabled=False)
    page.click("#scenarios > summary")
    page.click(".scenario > summary")
    # A ranking is laid out a frame after it comes into view, and `expect` waits for that.
    expect(page.locator(".scenario .first >> nth=0")).to_contain_text("rust-tuned", use_inner_text=True)
    assert page.is_visible(".scenario .first >> nth=0") and page.is_hidden("#explorer")


def test_runs_with_nothing_to_rank(visit: Visit) -> None:
    assert visit(Results()).is_hidden("#explorer")
    page = visit(Results(cells=[cell("a", 7.77, status="wrong", reason="off by one")]))
    assert rows(page)[0][:3] == ["", "a", "wrong"] and "7.77" not in page.inner_text("body")
    assert "off by one" in page.inner_text("#failures[open]") and page.locator(".evals").count() == 0
