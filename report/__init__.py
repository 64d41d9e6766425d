"""Turns a results file into terminal tables, report.md and report.html.

`standings` sorts the cells into rankings, and `summary`, `tables` and `about` say what to show of them. `overview`,
`margins`, `crossover`, `churn`, `training`, `failures`, `claims` and `conformance` each make a section, and `outline`
puts all in order. `gallery` gathers the plots of `bars`, `winners`, `scaling` and `accuracy`, and `explorer` the data
for the page's script. `terminal`, `pages` and `readme` lay it out, each escaping users' text for its own medium.
`place` writes the files, and knows gradrace's own by their `seal`.
`history` stands apart: it plots many runs, for `gradrace history`.
"""

from pathlib import Path

from rich.console import Console

from gradrace.runs.results import Results


def write(results: Results, folder: Path) -> None:
    from gradrace.report import pages  # pandas and matplotlib are slow to load, and `units` and `text` need neither

    pages.write(results, folder)


def show(results: Results, console: Console) -> None:
    from gradrace.report import terminal

    terminal.show(results, console)
