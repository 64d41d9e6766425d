"""report.html in a real browser."""

import re
import shlex
import shutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import pytest
from fake_results import cell, named, reference_run, sparse, stream, tensor, timeout, whole_run
from playwright.sync_api import Browser, Page, expect, sync_playwright
from reading import named_in, says, texts

from gradrace import report
from gradrace.report import units
from gradrace.report.analysis import grid, rankings
from gradrace.report.analysis.outline import outline
from gradrace.runs.results import Results

CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on the PATH: sudo apt install chromium")

MARKUP = '</script><img src=x onerror="document.title=1"><b>&amp;\'$x'
ROWS = "#rankings tbody tr"
GRID = "#grid tbody tr:not(.group)"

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


def by_size() -> Results:
    totals = {("p", 10): (1, 2), ("p", 20): (1, 8), ("q", 10): (3, 1), ("q", 20): (1, None)}
    cells = [
        cell(name, total, scenario=scenario, size=size) if total else timeout(size, engine=name, scenario=scenario)
        for (scenario, size), pair in totals.items()
        for name, total in zip(("c", "torch"), pair, strict=True)
    ]
    return Results(cells=[*cells, cell("jax", 9, scenario="p", size=10), cell("c", scenario="p", mode="batch")])


def test_the_script_ranks_and_writes_figures_as_the_markdown_does(visit: Visit) -> None:
    fixed = texts(rankings.tables(outline(small_run()).races[0], 100)[0])[:4]
    page = visit()
    assert [row[0] for row in fixed] == ["1", "=2", "=2", "4"]
    assert rows(page)[:4] == [row[:5] + row[6:] for row in fixed]  # all but the run time
    assert standings(page)[4:] == ["? doubt", "slow", "by-hand as tensors"]


@pytest.mark.parametrize("made", [whole_run, reference_run, by_size])
def test_the_scripts_grid_is_that_of_the_picture(visit: Visit, made: Callable[[], Results]) -> None:
    parts, page = outline(made()), visit(made())
    for fixed in grid.grids(parts.races):
        page.select_option("[name=mode]", fixed.mode)
        summed = len(fixed.scenarios) > 1
        assert rows(page, GRID) == [
            [
                parts.entrants[row.entrant].name,
                *[row.mean.text, str(row.graphs)] * summed,
                *(spot.text or "·" for spot in row.spots),
            ]
            for row in fixed.rows
        ]
        spots = [spot for row in fixed.rows for spot in [*[row.mean] * summed, *row.spots]]
        assert page.locator("#grid td i").count() == sum(spot.estimated for spot in spots)


def test_the_grid_follows_the_size_and_says_who_is_absent(visit: Visit) -> None:
    page = visit(by_size())
    assert rows(page, GRID)[:2] == [["c", "1.3", "4", "1.0", "1.7"], ["torch", "2.5", "3", "4.0", "1.0*"]]
    assert page.inner_text("#grid .absent") == ""
    page.select_option("[name=size]", "20")
    assert rows(page, GRID) == [["c", "1.0", "2", "1.0", "1.0"], ["torch", "8.0", "1", "8.0", "timeout"]]
    assert named_in(page.inner_text("#grid .absent"), "c", "torch", "jax", "because") == ["jax", "because"]
    page.click("#grid td:text('timeout')")
    assert page.input_value("[name=scenario]") == "q" and "compiling took too long" in page.inner_text("#rankings")
    page.select_option("[name=mode]", "batch")
    assert rows(page, GRID) == [] and "no cells" in page.inner_text("#grid .absent")


def test_the_address_keeps_the_filters(visit: Visit) -> None:
    page = visit(by_size())
    page.select_option("[name=size]", "10")
    page.fill("[name=evals]", "50")
    page.click("#grid button:text('q')")
    expect(page).to_have_url(re.compile(r"html\?evals=50&scenario=q&size=10$"))
    shown = rows(page, GRID), rows(page)
    page.reload()
    assert (rows(page, GRID), rows(page)) == shown and page.is_visible(ROWS)
    page.goto(page.url.partition("?")[0] + "?size=7&mode=<b>&evals=-1&scenario=constructor")
    assert [page.input_value(f"[name={name}]") for name in ("size", "mode", "evals")] == ["all", "loop", "10000"]


def test_a_name_shows_its_owner_and_leads_to_its_line_and_adapter(visit: Visit) -> None:
    cells = [cell("c"), cell("rust", 2), cell("torch", 3), cell("mine", 4), tensor("torch")]
    page = visit(Results(cells=cells, engines={"mine": {"spec": "mine.py"}}))
    looks = "names => names.map(a => getComputedStyle(a).color + getComputedStyle(a, '::before').content)"
    c, rust, torch, mine, _ = page.eval_on_selector_all("#grid a", looks)
    assert c == rust and len({c, torch, mine}) == 3
    page.click("#grid a:text('torch as tensors')")
    expect(page.locator(":target")).to_be_in_viewport()
    page.click(":target summary")
    assert all(part in page.inner_text(":target") for part in ("PyTorch", "scenarios/tensor/torch.py", "import torch"))


def test_the_number_of_evals_ranks_again(visit: Visit) -> None:
    page = visit()
    measured = rows(page)
    page.fill("[name=evals]", "10")
    assert standings(page)[:4] == ["=1 c", "=1 twin", "3 rust-tuned", "4 jit"]
    assert rows(page)[0][2] == "~10.0 ms" and rows(page, GRID)[:3] == [
        ["c", "1.0"],
        ["twin", "1.1"],
        ["rust-tuned", "10"],
    ]
    assert says(page.inner_text("#rankings h3"), 100, 10)
    page.fill("[name=evals]", "0")
    assert rows(page)[0][2] == "~10.0 ms"
    page.focus("[name=slider]")
    page.fill("[name=slider]", "7")
    assert rows(page)[0][:4] == ["1", "jit", "~250 s", units.ratio(1)]
    assert page.input_value("[name=evals]") == "10000000"
    page.fill("[name=evals]", "10000")
    assert rows(page) == measured


def test_a_run_without_graphs_opens_with_its_own_sections(visit: Visit) -> None:
    cells = [sparse("casadi", 0.1, 1e-3), sparse("cppad", 1, 1e-4), sparse("cppad", 9, 1, kind="hessian"), stream()]
    page = visit(Results(cells=cells))
    assert page.locator("#grid, #controls").count() == 0 and "cppad" in page.inner_text(".findings")
    for row, flag in (("#sparse-derivatives [data-cell] >> nth=2", "hessian"), ("#streams [data-cell]", "stream")):
        page.press(row, "Enter")
        assert f"--kinds {flag}" in page.inner_text("#cell .command")
        page.keyboard.press("Escape")


def test_a_small_batch_comes_with_a_caution(visit: Visit) -> None:
    page = visit()
    page.fill("[name=evals]", "10")
    assert page.is_hidden(".caution")
    page.select_option("[name=mode]", "batch")
    assert page.is_visible(".caution") and standings(page) == ["=1 c", "=1 twin"]


def test_a_table_sorts_by_value(visit: Visit) -> None:
    page = visit()
    page.click("#rankings button:text('Per eval')")
    assert [row[5] for row in rows(page)[:-1]] == ["9.00 µs", "20.0 µs", "45.0 µs", "100 µs", "1.00 ms", "1.10 ms"]
    page.click("#rankings button:text('Per eval')")
    assert [rows(page)[i][1] for i in (0, -1)] == ["twin", "slow"]


def test_a_cell_opens_by_keyboard_and_by_mouse(visit: Visit) -> None:
    page = visit()
    page.press(f"{ROWS} >> nth=0", "Enter")
    for part in ("rust-tuned", "3e-15", "9.8.7", "gradrace 1.2.3", "--sizes 100"):
        assert part in page.inner_text("dialog")
    assert says(page.inner_text("dialog summary"), 2, "100 µs", "200 µs")
    page.click("dialog .close")
    page.click(f"{ROWS}:has-text('jit') >> td >> nth=2")
    assert "--engines jit " in page.inner_text(".command")


def test_names_that_hold_markup_stay_text(visit: Visit) -> None:
    page = visit(named(MARKUP))
    unfold(page)
    page.click("#grid button")
    page.press(f"{ROWS} >> nth=0", "Enter")
    assert page.text_content(".who") == MARKUP and MARKUP in page.inner_text("header")
    words = shlex.split(page.inner_text(".command"))
    assert words[words.index("--engines") + 1] == words[words.index("--scenarios") + 1] == MARKUP
    assert page.title() == "gradrace report" and page.locator("b, img[onerror]").count() == 0
    assert set(page.eval_on_selector_all("img", "plots => plots.map(plot => plot.naturalWidth > 0)")) == {True}


def test_on_a_phone_the_grid_is_on_the_first_screen_and_nothing_scrolls_sideways(visit: Visit) -> None:
    page, papers = visit(reference_run(), viewport={"width": 360, "height": 640}), set()
    expect(page.locator(f"{GRID} >> nth=1")).to_be_in_viewport()
    unfold(page)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        papers.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(papers) == 2


def test_without_scripts_the_grid_is_a_picture(visit: Visit) -> None:
    page = visit(java_script_enabled=False)
    assert page.is_visible("noscript img") and page.is_hidden("#controls") and page.is_hidden("#grid")


def test_runs_with_nothing_to_rank(visit: Visit) -> None:
    assert "Empty run" in visit(Results()).inner_text("header")
    page = visit(Results(cells=[cell("a", 7.77, status="wrong", reason="off by one")]))
    assert rows(page, GRID) == [["a", "wrong"]] and "7.77" not in page.inner_text("body")
    assert "off by one" in page.inner_text("#failures[open]")
