"""The section on streams of graphs: how many a second, where the time goes, and whether memory grows."""

from collections.abc import Iterator, Sequence

from gradrace.report import tables, units
from gradrace.report.sections import Field, Finding, Section, Table
from gradrace.report.standings import grouped
from gradrace.report.text import counted, plain, series
from gradrace.runs.results import Cell, Results

#: Memory that rises by less than this after the hundredth graph counts as steady.
_STEADY = 0.05

_HEADS = ("Engine", "Graphs/s", "Trace", "Compile", "Run", "Graphs", "At the 100th", "At the end", "Growth")
_INTRODUCTION = (
    "A stream of different graphs in one process, each traced, compiled, run and dropped. Trace, compile and run "
    "are averages for one graph, each with its share of the three. Memory is the resident size after the hundredth "
    f"graph and after the last, and is said to grow if it rises by {_STEADY:.0%} or more.",
)


def section(results: Results) -> Section | None:
    streams = grouped((cell for cell in results.cells if cell.kind == "stream"), _title)
    if not streams:
        return None
    found = [_table(title, cells) for title, cells in streams.items()]
    findings = [finding for title, cells in streams.items() for finding in _findings(title, cells)]
    return Section("churn", "Churn", _INTRODUCTION, found, findings)


def growth(cell: Cell) -> float | None:
    """None unless the stream went on past its hundredth graph."""
    if not cell.rss_early_bytes or cell.rss_late_bytes is None or (cell.graphs or 0) <= 100:
        return None
    return cell.rss_late_bytes / cell.rss_early_bytes - 1


def _title(cell: Cell) -> str:
    details = [counted(cell.size, "op"), plain(cell.dtype), counted(cell.threads, "thread")]
    return f"{plain(cell.scenario)} ({', '.join(details)})"


def _passed(cell: Cell) -> bool:
    return cell.status == "ok" and bool(cell.graphs_per_s)


def _fastest_first(cells: Sequence[Cell]) -> list[Cell]:
    return sorted(filter(_passed, cells), key=lambda cell: -(cell.graphs_per_s or 0))


def _table(title: str, cells: Sequence[Cell]) -> Table:
    passed = _fastest_first(cells)
    counts = sorted({cell.evals_per_graph for cell in passed if cell.evals_per_graph})
    remarks = [f"Evals of each graph: {series([f'{count:,}' for count in counts])}."] if counts else []
    if any(cell.estimated for cell in passed):
        remarks.append(f"{tables.ESTIMATED} marks a rate from a stream that was cut short.")
    remarks += tables.failures([cell for cell in cells if not _passed(cell)], lambda cell: plain(cell.engine))
    return Table(title, _HEADS, [_row(cell) for cell in passed], remarks=remarks)


def _row(cell: Cell) -> list[Field]:
    run_s = cell.eval_s * cell.evals_per_graph if cell.eval_s is not None and cell.evals_per_graph else None
    parts = [cell.trace_s, cell.compile_s, run_s]
    whole = sum(part or 0 for part in parts)
    rise = growth(cell)
    return [
        Field(plain(cell.engine)),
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
    return tables.ESTIMATED * cell.estimated + units.number(cell.graphs_per_s)


def _findings(title: str, cells: Sequence[Cell]) -> Iterator[Finding]:
    if not (passed := _fastest_first(cells)):
        return
    rises = [(plain(cell.engine), rise) for cell in passed if (rise := growth(cell)) is not None]
    growing = [f"{engine} ({units.change(rise)})" for engine, rise in rises if rise >= _STEADY]
    text = f"{plain(passed[0].engine)} gets through {_rate(passed[0])} graphs a second"
    text += ", the most of any engine. " if len(passed) > 1 else ". "
    if growing:
        text += f"Memory grows in {series(growing)}."
    elif rises:
        text += f"Memory is steady in the {counted(len(rises), 'engine')} that passed the hundredth graph."
    else:
        text += "No stream was long enough to show whether memory grows."
    yield Finding(f"Stream {title}", text)
