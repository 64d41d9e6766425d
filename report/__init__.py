"""Turns a results file into terminal tables, report.md and report.html.

Data flows one way: `analysis` works out what the report says, `plots` draws it, and `render` lays both out.
They share `text`, `units` and `seal`.
"""

from pathlib import Path

from rich.console import Console

from gradrace.runs.results import Results


def write(results: Results, folder: Path) -> None:
    """Write folder/report.md, folder/plots/ and folder/report.html, replacing an earlier report."""
    # matplotlib is slow to load, and the commands that import only `units` and `text` do not need it.
    from gradrace.report.analysis.outline import outline
    from gradrace.report.plots import gallery
    from gradrace.report.render import html, markdown, saving

    parts = outline(results)
    plots = gallery.draw(results, parts)
    pages = {"report.md": markdown.page(parts, plots, folder), "report.html": html.page(results, parts, plots)}
    saving.save({f"{saving.PLOTS}/{plot.name}": plot.svg for part in plots for plot in part} | pages, folder)


def show(results: Results, console: Console) -> None:
    from gradrace.report.render import terminal

    terminal.show(results, console)
