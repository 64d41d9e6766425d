"""What the report writes and prints, whatever the results hold."""

import base64
import io
import re
import tempfile
from collections import Counter
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import pytest
from fake_results import cell, crowded_run, full_run, named, skipped, stream, tensor, timeout, trained, trial, whole_run
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from rich.console import Console

from gradrace import report
from gradrace.report import text, units
from gradrace.report.analysis import entrants, rankings, standings
from gradrace.report.analysis.outline import outline
from gradrace.report.plots import figures, scaling
from gradrace.report.plots.gallery import Gallery
from gradrace.report.render.html import page as html_page
from gradrace.report.render.markdown import page as markdown_page
from gradrace.runs.results import KINDS, MODES, STATUSES, Cell, Results

AWKWARD = [
    "<script>alert(1)</script>",
    '"><img src=x> &amp;',
    "a|b\\|`c`",
    "one\n\n# two",
    "[x](y) ![x](y)",
    "**b** ~~s~~ _i_",
    "[/bold][red]:smile:",
    "\x1b[2J\x07\x9b",
    "\u202e\0\ud800",
    "$\\frac{$",
    "_hidden",
    "../../up",
    "1. item",
    "- item",
    "{{ 7 * 7 }}",
    "me@example.org",
    "日本語",
    "",
]
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


class Page(HTMLParser):
    def __init__(self, source: str) -> None:
        super().__init__()
        self.tags: list[str] = []
        self.links: list[str] = []
        self.ids: list[str] = []
        self.text = ""
        self.feed(source)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.tags.append(tag)
        self.ids += [value or "" for name, value in attrs if name == "id"]
        self.links += [value or "" for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data: str) -> None:
        self.text += "" if self.lasttag in ("script", "pre") else data


def pages(results: Results, folder: Path) -> tuple[Page, Page]:
    report.write(results, folder)
    html, markdown = ((folder / name).read_text("utf-8") for name in ("report.html", "report.md"))
    return Page(html), Page(MARKDOWN.render(markdown))


def printed(results: Results, width: int = 80, encoding: str = "utf-8") -> str:
    buffer = io.BytesIO()
    file = io.TextIOWrapper(buffer, encoding)
    report.show(results, Console(file=file, width=width, height=25, force_terminal=False))
    file.flush()
    return buffer.getvalue().decode(encoding)


def everywhere(results: Results, folder: Path) -> list[str]:
    return [*(page.text for page in pages(results, folder)), printed(results, 400)]


def labels(plot: Path) -> list[str | None]:
    return [element.text for element in ElementTree.parse(plot).iterfind(".//{*}text")]


def test_a_whole_run(tmp_path: Path) -> None:
    results = whole_run()
    results.cells = [cell for cell in results.cells if cell.scenario != "original"]
    html, markdown = pages(results, tmp_path)
    files = {link: (tmp_path / link).read_bytes() for link in markdown.links if "#" not in link}
    assert {tmp_path / link for link in files} == set((tmp_path / "plots").iterdir())
    embedded = [link.removeprefix("data:image/svg+xml;base64,") for link in html.links if link[0] != "#"]
    assert set(map(base64.b64decode, embedded)) == set(files.values())
    kinds = Counter(path.name.split("-")[0] for path in (tmp_path / "plots").glob("*-*.svg"))
    assert kinds == {"total": 2, "ranking": 2, "winners": 2}
    assert all(b"prefers-color-scheme:dark" in file for file in files.values())
    said = outline(results)
    parts = [*said.headline, said.answer[0].text, said.bias, "Example CPU", "used more than 4 GB", "8.00 GB", "1.2.3"]
    for page in (html, markdown):
        positions = [page.text.index(part) for part in [*parts, said.closing[-1].introduction[0]]]
        assert positions == sorted(positions)


def test_every_section_is_in_the_contents_and_one_size_has_no_plot(tmp_path: Path) -> None:
    results = full_run()
    results.cells = [cell for cell in results.cells if cell.size not in (100, 1000, 100_000)]
    html, markdown = pages(results, tmp_path)
    assert not list(tmp_path.glob("plots/total-*")) and len(html.ids) == len(set(html.ids))
    headings = re.findall(r"^## (.+)$", (tmp_path / "report.md").read_text("utf-8"), re.MULTILINE)
    anchors, sections = {link[1:] for link in markdown.links if link[0] == "#"}, outline(results).sections
    assert len(sections) == 7 and {section.title for section in sections} <= set(headings)
    assert anchors == {*markdown.ids, *(title.lower().replace(" ", "-") for title in headings)} & anchors
    assert anchors <= set(html.ids) and len(markdown.ids) == len(outline(results).entrants)
    for page in (html, markdown):
        for part in ("Rogozhnikov", "Luo", "Kula", "+31%", "0.915", "gradient [nan], not [0.0]"):
            assert part in page.text


def test_tensors_streams_and_training_are_shown_everywhere(tmp_path: Path) -> None:
    cells = [cell("a", 4), tensor("torch", 1), stream("a", 12.3, 0.07), trained(epoch_s=0.0456, auc=0.876)]
    for output in (outputs := everywhere(Results(cells=cells), tmp_path))[1:]:  # the page's script draws its rankings
        assert re.search(r"torch\s*1.00 s\s*0.25", output)
    for output in outputs:
        assert units.ratio(4) in output
        assert re.search(r"12.3\s*40.7 ms.*\+7.0%", output, re.DOTALL)
        assert re.search(r"rust-hogwild\s*1\s*45.6 ms\W*0.876", output)
    assert max(map(len, printed(Results(cells=cells)).splitlines())) <= 80


def test_each_stream_is_shown_with_what_it_is(tmp_path: Path) -> None:
    cells = [stream("a", 12.5), stream("a", 2.0, scenario="search", graphs=200)]
    scenarios = {"churn": {"about": "Unlike graphs."}, "search": {"about": "Moved trees."}}
    for output in everywhere(Results(cells=cells, scenarios=scenarios), tmp_path):
        assert re.search(r"churn \(.*40.0 ms.*16.0 ms.*24.0 ms.*Unlike graphs", output, re.DOTALL)
        assert re.search(r"search \(.*250 ms.*100 ms.*150 ms.*Moved trees", output, re.DOTALL)


def test_the_terminal_gives_a_cell_one_line_of_80_columns() -> None:
    results = whole_run()
    output = printed(results)
    assert max(map(len, output.splitlines())) <= 80 and "…" not in output
    rows = re.findall(r"^ *[\d?=]+ ([a-z-]+) .* [MG]B *$", output, re.MULTILINE)
    assert sorted(rows) == sorted(cell.engine for cell in results.cells if cell.total_s)


def test_the_terminal_gives_the_summary_once_and_last() -> None:
    said, lines = outline(whole_run()), printed(whole_run(), 2000).splitlines()
    summary = [" ".join(said.headline), *(f"{one.lead}: {one.text}" for one in said.answer + said.further)]
    assert lines[-len(summary) :] == summary and lines.count(summary[0]) == 1


def test_the_terminal_gives_only_the_summary_of_a_huge_run() -> None:
    output = printed(crowded_run(6))
    assert "rust-tuned" in output and "2,400" in output and len(output.splitlines()) < 60


def test_an_ascii_terminal() -> None:
    assert "90.0 us" in printed(named("日本語"), encoding="ascii")


def test_a_failure_shows_its_reason_and_no_time(tmp_path: Path) -> None:
    statuses = [status for status in STATUSES if status not in ("ok", "unverified")]
    cells = [cell(f"e{i}", 7.77, status=status, reason=f"cause {i}") for i, status in enumerate(statuses)]
    for output in everywhere(Results(cells=cells), tmp_path):
        assert "7.77" not in output
        assert all(re.search(rf"{one.status}\s*{one.engine}[^:]*?:?\s*{one.reason}", output) for one in cells)
    assert not (tmp_path / "plots").exists()


def test_doubtful_times_are_shown_and_marked(tmp_path: Path) -> None:
    cells = [
        cell("a", 7.77, estimated=True),
        cell("b", 3.33, status="unverified"),
        timeout(200),
        skipped(400),
    ]
    key = rankings.key(standings.races(Results(cells=cells)))
    for output in everywhere(Results(cells=cells), tmp_path)[1:]:
        assert "~7.77 s" in output and re.search(r"\?\W*b\b[^?]*3\.33 s", output) and "148 s" in output
        assert [line[0] for line in key] == ["~", "?"] and all(line in output for line in key)


def test_a_plot_tells_kinds_of_time_apart() -> None:
    cells = [
        cell("a", 1, size=10),
        cell("a", 2, size=20, estimated=True),
        cell("a", 3, size=30, status="unverified"),
        timeout(40),
        skipped(50),
        cell("b", size=60, status="wrong"),
    ]
    (race,) = standings.races(Results(cells=cells))
    with figures.styled():
        axes = scaling.total_against_size(race, figures.looks(cells, entrants.of_run(Results(cells=cells))))
    assert axes and axes.get_xscale() == axes.get_yscale() == "log"
    segments = [line for line in axes.lines if line.get_linestyle() != "None"]
    assert [line.get_linestyle() for line in segments] == ["-", ":", "--", "--"]
    hollow = [line for line in axes.lines if line.get_markerfacecolor() == figures.PAPER]
    assert [list(line.get_xdata()) for line in hollow] == [[20], [50]]
    assert max(max(line.get_xdata()) for line in axes.lines) == 50


@pytest.mark.parametrize("name", ["e", "python-indexed", "W" * 200])
def test_engines_keep_their_looks_and_legends_stay_clear(name: str) -> None:
    cells = [cell(f"{name}{i}", i + 1, size=size, estimated=True) for i in range(24) for size in (50, 100)]
    cells.append(cell(f"{name}7", mode="batch"))
    cells += [cell(f"{name}7", size=200, mode=mode) for mode in MODES]
    looks = figures.looks(cells, entrants.of_run(Results(cells=cells)))
    with figures.styled():
        crowded, lone = (scaling.total_against_size(race, looks) for race in standings.races(Results(cells=cells)))
        assert crowded and lone
        assert (lone.lines[-1].get_color(), lone.lines[-1].get_marker()) == looks[f"{name}7"]
        boxes = [crowded.get_tightbbox(), *(legend.get_window_extent() for legend in crowded.figure.legends)]
    page = crowded.figure.bbox
    for i, box in enumerate(boxes):
        assert page.contains(*box.min) and page.contains(*box.max)
        assert not any(box.overlaps(other) for other in boxes[:i])


def test_only_our_stale_plots_are_removed(tmp_path: Path) -> None:
    for name in ("a", "A!", "x" * 500):
        report.write(Results(cells=[cell(scenario=name, size=size) for size in (10, 20)]), tmp_path)
        assert len(list(tmp_path.glob("plots/total-*"))) == 1
    (tmp_path / "plots" / "total-mine.svg").touch()
    report.write(Results(), tmp_path)
    assert [path.name for path in (tmp_path / "plots").iterdir()] == ["total-mine.svg"]


def test_the_same_results_give_the_same_bytes_whatever_the_matplotlibrc(tmp_path: Path) -> None:
    report.write(named("a"), tmp_path / "first")
    with matplotlib.rc_context({"text.usetex": True, "axes.facecolor": "red"}):
        report.write(named("a"), tmp_path / "second")
        assert matplotlib.rcParams["text.usetex"]
    assert (tmp_path / "first/report.html").read_bytes() == (tmp_path / "second/report.html").read_bytes()


def undrawn(name: str) -> tuple[Page, Page]:
    """The pages without their plots, which take most of the time."""
    results = named(name)
    said = outline(results)
    return Page(html_page(results, said, Gallery())), Page(MARKDOWN.render(markdown_page(said, Gallery(), Path())))


@pytest.fixture(scope="module")
def ordinary() -> tuple[Page, Page]:
    return undrawn("NAME")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", AWKWARD, ids=ascii)
def test_names_stay_text(name: str, ordinary: tuple[Page, Page]) -> None:
    def kept(output: str, usual: str) -> bool:
        """A heading gives it a capital, and an empty reason or version is not quoted."""
        return output.lower().count(text.plain(name).lower()) >= (usual.count("NAME") if name else 10) >= 10

    for page, usual in zip(undrawn(name), ordinary, strict=True):
        assert page.tags == usual.tags
        assert kept(page.text, usual.text)
    output = printed(named(name), 400)
    assert kept(output, printed(named("NAME"), 400))
    assert output.replace("\n", "").isprintable()


@pytest.mark.filterwarnings("error")
def test_names_stay_text_in_every_plot(tmp_path: Path) -> None:
    where = dict.fromkeys(["scenario", "mode", "dtype"], "".join(AWKWARD[7:12]))
    figures = {"error": 1e-15, "peak_rss_bytes": 10**8}
    cells = [
        cell(name, 1 + i, size=size, threads=threads, **figures, **where)
        for i, name in enumerate(AWKWARD)
        for size, threads in ((10, 1), (20, 1), (10, 2))
    ]
    report.write(Results(cells=cells), tmp_path)
    plots = list((tmp_path / "plots").iterdir())
    assert len(plots) == 5 and all(re.fullmatch(r"[a-z0-9-]+\.svg", plot.name) for plot in plots)
    for plot in plots:
        shown = [label or "" for label in labels(plot)]
        names = AWKWARD[:1] if plot.name.startswith("winners") else AWKWARD
        assert [name for name in names if not any(text.plain(name)[:6] in label for label in shown)] == []


def test_github_finds_no_link_or_maths_in_a_reason() -> None:
    escaped = text.markdown("https://example.org www.example.org me@example.org $x$")
    assert escaped == r"https\://example.org www\.example.org me<!-- -->@example.org \$x\$"


TEXT = st.sampled_from(AWKWARD) | st.text() | st.text("\\`*_[]()<>|~&#$:;!-+=.@1a \n")
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=4,
)
RECORD = st.dictionaries(st.sampled_from(["planned", "memory_bytes", "ranked", "about"]) | TEXT, JSON, max_size=3)
NUMBER = st.none() | st.floats(1e-6, 1e3) | st.floats(0, allow_infinity=False)
COUNT = st.none() | st.integers(0, 10**18 - 1)
TRIAL = st.builds(trial, TEXT | JSON, st.dictionaries(TEXT, st.none() | TEXT, max_size=2) | JSON) | JSON
CELL = st.builds(
    Cell,
    kind=st.just("graph") | st.sampled_from(KINDS),
    scenario=st.just("s"),
    size=st.sampled_from([1, 100, 101, 1000, 10**18 - 1]),
    engine=st.sampled_from(["c", "torch"]) | TEXT,
    mode=st.sampled_from(MODES),
    dtype=st.just("float64"),
    threads=st.sampled_from([1, 1, 2]),
    status=st.sampled_from(["ok", "timeout", "skipped"]) | st.sampled_from(STATUSES),
    reason=st.none() | TEXT,
    phase=st.sampled_from(["compile", None]),
    estimated=st.booleans(),
    engine_version=st.none() | TEXT,
    engine_settings=st.none() | TEXT,
    **dict.fromkeys(["compile_s", "eval_s", "total_s", "spread", "error", "timeout_s"], NUMBER),
    **dict.fromkeys(["trace_s", "graphs_per_s", "epoch_s", "auc"], NUMBER),
    **dict.fromkeys(["peak_rss_bytes", "rss_early_bytes", "rss_late_bytes", "graphs", "evals_per_graph"], COUNT),
)


@settings(max_examples=300)
@given(TEXT)
def test_any_text_survives_markdown(raw: str) -> None:
    line = text.plain(raw)
    for layout in ("{}", "## {}", "- {}", "| {} |\n| --- |"):
        page = Page(MARKDOWN.render(layout.format(text.markdown(line))))
        assert page.tags == Page(MARKDOWN.render(layout.format("word"))).tags
        assert page.text.strip() == line


@settings(max_examples=25, deadline=None)
@given(st.lists(CELL, max_size=12), RECORD, RECORD, RECORD | JSON, st.lists(TRIAL, max_size=3))
def test_any_results_render(cells: list[Cell], machine: dict, flags: dict, scenario: object, trials: list) -> None:
    results = Results(cells=cells, machine=machine, settings=flags, scenarios={"s": scenario}, conformance=trials)
    with tempfile.TemporaryDirectory() as folder:
        for page in pages(results, Path(folder)):
            assert "Method" in page.text and page.tags.count("script") == (2 if "html" in page.tags else 0)
        assert all(labels(plot) for plot in Path(folder).glob("plots/*"))
    assert printed(results).replace("\n", "").isprintable()
