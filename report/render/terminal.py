"""Lays the report out for a terminal: a line for each timed cell, within 80 columns."""

from collections.abc import Sequence

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from gradrace.report.analysis import churn, failures, margins, rankings, sparse, standings, training
from gradrace.report.analysis.outline import Outline, outline
from gradrace.report.analysis.sections import Field, Section
from gradrace.report.text import counted, plain
from gradrace.runs.results import Results

#: The rankings of a larger run would overflow a terminal's history, and take longer to print than the pages to write.
_MOST_CELLS = 2000
_SHORT_HEADS = {"Per eval": "Eval", "Spread": "IQR"}
_SECTIONS = (sparse.TITLE, churn.TITLE, training.TITLE, margins.TITLE)
_LEFT_OUT = ("At the 100th", "At the end", "Epochs")  # their columns that do not fit
_STYLES = {"": "", "good": "green", "bad": "red", "quiet": "dim"}
_ASCII = str.maketrans({"µ": "u", "\N{MULTIPLICATION SIGN}": "x", "\N{EN DASH}": "-", "…": "."})


def show(results: Results, console: Console) -> None:
    """Print the rankings, the other kinds of cell and the failures, and last the summary, where it stays in sight."""
    parts = outline(results)
    sections, races = parts.sections, parts.races
    if len(results.cells) > _MOST_CELLS:
        _summary(parts, console)
        console.print(_text(f"The rankings of its {len(results.cells):,} cells are in the pages.", console, "dim"))
        return
    timed = [race for race in races if race.sizes]
    for race in timed:
        _race(race, console)
    if timed:
        console.print()
        for line in ["Eval is the time per eval, and IQR its spread.", *rankings.key(races)]:
            console.print(_text(line, console, "dim"))
    for section in sections:
        if section.title in _SECTIONS:
            _section(section, console)
        elif section.title == failures.TITLE:
            _failures(section.tables[0].rows, console)
    console.print()
    _summary(parts, console)


def _summary(parts: Outline, console: Console) -> None:
    if parts.headline:
        measured, outcome = parts.headline
        console.print(Text.assemble(_text(f"{measured} ", console), _text(outcome, console, "bold")))
    for finding in parts.answer + parts.further:
        lead = _text(f"{finding.lead}: ", console, "bold red" if finding.warning else "bold")
        console.print(Text.assemble(lead, _text(finding.text, console)))
        for line in finding.code:  # never wrapped or translated, so that it can be pasted
            text = line.encode(console.encoding, "backslashreplace").decode(console.encoding)
            console.print(Text(f"    {text}"), soft_wrap=True)
        if finding.code:
            console.print()


def _race(race: standings.Race, console: Console) -> None:
    """One grid for all sizes, so that their columns line up. Each size opens with its own header row."""
    grid, remarks = _grid(2 + len(rankings.COLUMNS), names=1, gap=1), []
    for size in race.sizes:
        grid.add_row(
            "", counted(size, "op"), *(_SHORT_HEADS.get(head, head) for head in rankings.COLUMNS), style="bold"
        )
        for table in rankings.tables(race, size):
            if table.title:
                grid.add_row("", f"{table.title}:", style="italic")
            for row in table.rows:
                grid.add_row(*(_text(field.text, console) for field in row), style=_STYLES[row[1].tone])
            remarks += [f"{counted(size, 'op')}. {remark}" for remark in table.remarks]
    _heading(race.title + ", for comparison only" * (not race.in_summary), console)
    console.print(grid)
    for remark in remarks:
        console.print(Padding(_text(remark, console), (0, 0, 0, 2), expand=False))


def _section(section: Section, console: Console) -> None:
    for table in section.tables:
        _heading(table.title, console)
        shown = [i for i, head in enumerate(table.heads) if head not in _LEFT_OUT]
        ranked = table.layout == "ranking"
        grid = _grid(len(shown), names=int(ranked), gap=1 if ranked else 2)
        heads = [_SHORT_HEADS.get(head, head) for head in table.heads] if ranked else table.heads
        grid.add_row(*(_text(heads[i], console) for i in shown), style="bold")
        for row in table.rows:
            grid.add_row(*(_text(row[i].text, console, _STYLES[row[i].tone]) for i in shown))
        if table.rows:
            console.print(grid)
        for remark in table.remarks:
            console.print(_text(remark, console, "dim"))


def _failures(rows: Sequence[Sequence[Field]], console: Console) -> None:
    _heading(failures.TITLE, console)
    for status, engines, where, reason in rows:
        story = f" {engines.text} on {where.text}, {where.note}: {plain(reason.text, 240)}"
        story += f" ({reason.note})" if reason.note else ""
        console.print(Text.assemble((status.text, _STYLES[status.tone] or "yellow"), _text(story, console)))


def _heading(title: str, console: Console) -> None:
    console.print()
    console.print(_text(title, console, "bold cyan"))


def _grid(columns: int, *, names: int, gap: int) -> Table:
    """The column of names may wrap, and the others hold figures."""
    grid = Table.grid(padding=(0, gap, 0, 0))
    for i in range(columns):
        grid.add_column(justify="left" if i == names else "right", overflow="fold", no_wrap=i != names)
    return grid


def _text(line: str, console: Console, style: str = "") -> Text:
    """Text that rich will not read as markup, and that the console's encoding can write."""
    if not console.encoding.startswith("utf"):
        line = line.translate(_ASCII).encode(console.encoding, "backslashreplace").decode(console.encoding)
    return Text(line, style)
