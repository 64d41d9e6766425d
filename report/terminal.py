"""Lays the report out for a terminal: a line for each timed cell, within 80 columns."""

from collections.abc import Sequence

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from gradrace.report import standings, tables
from gradrace.report.outline import outline
from gradrace.report.sections import Finding, Section
from gradrace.report.text import counted, plain
from gradrace.runs.results import Results

#: The rankings of a larger run would overflow a terminal's history, and take longer to print than the pages to write.
_MOST_CELLS = 2000
_SHORT_HEADS = {"Per eval": "Eval", "Spread": "IQR"}
_SECTIONS = ("churn", "training")
_LEFT_OUT = ("At the 100th", "At the end", "Epochs")  # their columns that do not fit
_ASCII = str.maketrans({"µ": "u", "\N{MULTIPLICATION SIGN}": "x", "\N{EN DASH}": "-", "…": "."})


def show(results: Results, console: Console) -> None:
    """Print every ranking, the streams and training runs, and last the summary, where it stays in sight."""
    parts = outline(results)
    findings, sections, races = parts.findings, parts.sections, parts.races
    if len(results.cells) > _MOST_CELLS:
        _findings(findings, console)
        console.print(_text(f"The rankings of its {len(results.cells):,} cells are in the pages.", console, "dim"))
        return
    for race in races:
        _race(race, console)
    if any(race.sizes for race in races):
        console.print()
        for line in ["Eval is the time per eval, and IQR its spread.", *tables.key(races)]:
            console.print(_text(line, console, "dim"))
    for section in sections:
        if section.slug in _SECTIONS:
            _section(section, console)
    console.print()
    _findings(findings, console)


def _findings(findings: Sequence[Finding], console: Console) -> None:
    for finding in findings:
        lead = _text(f"{finding.lead}: ", console, "bold red" if finding.warning else "bold")
        console.print(Text.assemble(lead, _text(finding.text, console)))


def _race(race: standings.Race, console: Console) -> None:
    console.print()
    aside = "" if race.in_summary else ", for comparison only"
    console.print(_text(race.title + aside, console, "bold cyan"))
    if race.sizes:
        console.print(_rankings(race, console))
    for size in race.references:
        verdict = _text(f"{counted(size, 'op')}. {tables.tensor_verdict(race, size)}", console)
        console.print(Padding(verdict, (0, 0, 0, 2), expand=False))
    for note in tables.notes(race):
        status = _text(f"{plain(note.status)} ", console, "red" if note.fault else "yellow")
        story = f"{note.engines} at {note.sizes} ops: {plain(note.reason, 240)}"
        story += f" ({note.extrapolation})" if note.extrapolation else ""
        console.print(Padding(Text.assemble(status, _text(story, console)), (0, 0, 0, 2), expand=False))


def _rankings(race: standings.Race, console: Console) -> Table:
    """One grid for all sizes, so that their columns line up. Each size opens with its own header row."""
    table = Table.grid(padding=(0, 1, 0, 0))
    table.add_column(justify="right", no_wrap=True)
    table.add_column(overflow="fold")
    for _ in tables.COLUMNS:
        table.add_column(justify="right", no_wrap=True)
    heads = [_SHORT_HEADS.get(head, head) for head in tables.COLUMNS]

    def add(entries: Sequence[standings.Entry]) -> None:
        for row in tables.rows(entries):
            style = "dim" if row.unverified else "green" if row.first else ""
            table.add_row(*(_text(text, console) for text in (row.rank, row.engine, *row.figures)), style=style)

    for size in race.sizes:
        table.add_row("", counted(size, "op"), *heads, style="bold")
        add(race.rankings.get(size, []))
        if size in race.references:
            table.add_row("", "As tensors:", style="italic")
            add(race.references[size])
    return table


def _section(section: Section, console: Console) -> None:
    for table in section.tables:
        console.print()
        console.print(_text(table.title, console, "bold cyan"))
        shown = [i for i, head in enumerate(table.heads) if head not in _LEFT_OUT]
        grid = Table.grid(padding=(0, 2, 0, 0))
        grid.add_column(overflow="fold")
        for _ in shown[1:]:
            grid.add_column(justify="right", no_wrap=True)
        grid.add_row(*(table.heads[i] for i in shown), style="bold")
        for row in table.rows:
            grid.add_row(*(_text(row[i].text, console, "red" if row[i].tone == "bad" else "") for i in shown))
        if table.rows:
            console.print(grid)
        for remark in table.remarks:
            console.print(_text(remark, console, "dim"))


def _text(line: str, console: Console, style: str = "") -> Text:
    """Text that rich will not read as markup, and that the console's encoding can write."""
    if not console.encoding.startswith("utf"):
        line = line.translate(_ASCII).encode(console.encoding, "backslashreplace").decode(console.encoding)
    return Text(line, style)
