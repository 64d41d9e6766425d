"""The section on streams of graphs: how many a second, where the time goes, and whether memory grows."""

from collections.abc import Sequence

from gradrace.report import units
from gradrace.report.analysis import entrants, failures, rankings
from gradrace.report.analysis.sections import Field, Finding, Section, Table
from gradrace.report.analysis.standings import fact, grouped, passed, within_noise
from gradrace.report.text import counted, plain, series
from gradrace.runs.results import Cell, Results

TITLE = "Streams"

#: Memory that rises by less than this after the hundredth graph counts as steady.
_STEADY = 0.05

_HEADS = ("Engine", "Graphs/s", "Trace", "Compile", "Run", "Graphs", "At the 100th", "At the end", "Growth")
_INTRODUCTION = (
    "A stream of different graphs in one process, each traced, compiled, run and dropped. Trace, compile and run "
    "are averages for one graph, each with its share of the three. Memory is the resident size after the hundredth "
    f"graph and after the last, and is said to grow if it rises by {_STEADY:.0%} or more.",
)


def section(results: Results) -> Section | None:
    tables, findings = [], list[Finding]()
    streams = [cell for cell in results.cells if cell.kind == "stream"]
    for title, cells in grouped(streams, _title).items():
        ranked = sorted(filter(passed, cells), key=lambda cell: -(cell.graphs_per_s or 0))
        about = fact(results, cells[0].scenario, "about")
        remarks = [plain(about)] if isinstance(about, str) and about.strip() else []
        remarks += _remarks(ranked) + failures.mention(cells)
        tables.append(Table(title, _HEADS, list(map(_row, ranked)), remarks=remarks, cells=ranked))
        findings += [Finding(f"Stream {title}", _finding(ranked))] if ranked else []
    return Section(TITLE, _INTRODUCTION, tables, findings) if tables else None


def growth(cell: Cell) -> float | None:
    """None unless the stream went on past its hundredth graph."""
    if not cell.rss_early_bytes or cell.rss_late_bytes is None or (cell.graphs or 0) <= 100:
        return None
    return cell.rss_late_bytes / cell.rss_early_bytes - 1


def _title(cell: Cell) -> str:
    details = [counted(cell.size, "op"), plain(cell.dtype), counted(cell.threads, "thread")]
    return f"{plain(cell.scenario)} ({', '.join(details)})"


def _remarks(ranked: Sequence[Cell]) -> list[str]:
    counts = sorted({cell.evals_per_graph for cell in ranked if cell.evals_per_graph})
    remarks = [f"Evals of each graph: {series([f'{count:,}' for count in counts])}."] if counts else []
    if any(cell.estimated for cell in ranked):
        remarks.append(f"{rankings.ESTIMATED} marks a rate from a stream that was cut short.")
    return remarks


def _row(cell: Cell) -> list[Field]:
    run_s = cell.eval_s * cell.evals_per_graph if cell.eval_s is not None and cell.evals_per_graph else None
    parts = [cell.trace_s, cell.compile_s, run_s]
    whole = sum(part or 0 for part in parts)
    rise = growth(cell)
    return [
        entrants.field(cell),
        Field(_rate(cell)),
        *(
            Field(units.seconds(part), f"({units.percent(part / whole)})" if part is not None and whole else "")
            for part in parts
        ),
        Field(units.MISSING if cell.graphs is None else f"{cell.graphs:,}"),
        Field(units.memory(cell.rss_early_bytes)),
        Field(units.memory(cell.rss_late_bytes)),
        Field(units.change(rise), "grows", "bad") if rise and rise >= _STEADY else Field(units.change(rise)),
    ]


def _rate(cell: Cell) -> str:
    return rankings.ESTIMATED * cell.estimated + units.number(cell.graphs_per_s)


def _finding(ranked: Sequence[Cell]) -> str:
    rises = [(plain(cell.engine), rise) for cell in ranked if (rise := growth(cell)) is not None]
    growing = [f"{engine} ({units.change(rise)})" for engine, rise in rises if rise >= _STEADY]
    text = f"{plain(ranked[0].engine)} gets through {_rate(ranked[0])} graphs a second"
    best = ranked[0].graphs_per_s or 0.0
    if tied := [plain(cell.engine) for cell in ranked[1:] if within_noise(best, cell.graphs_per_s or 0.0)]:
        text += f", in a tie with {series(tied)}. "
    else:
        text += f", ahead of {plain(ranked[1].engine)} with {_rate(ranked[1])}. " if len(ranked) > 1 else ". "
    if growing:
        return f"{text}Memory grows in {series(growing)}."
    if rises:
        return f"{text}Memory is steady in the {counted(len(rises), 'engine')} that passed the hundredth graph."
    return f"{text}No stream was long enough to show whether memory grows."
