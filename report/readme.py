"""Rewrites a README's figures from a rendered run: python -m gradrace.report.readme results/reference README.md"""

import argparse
import os
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from gradrace.files import write_atomically
from gradrace.report.analysis import churn, margins, sparse
from gradrace.report.analysis.outline import Outline, outline
from gradrace.report.render.markdown import listed, sentences, tabulated
from gradrace.report.render.saving import PLOTS
from gradrace.report.text import markdown
from gradrace.runs.results import InputError, load

START, END = "<!-- headline -->", "<!-- /headline -->"

_BETWEEN = re.compile(r"^<!-- (headline|margins) -->\n.*?^<!-- /\1 -->$", re.DOTALL | re.MULTILINE)


def headline(parts: Outline, run: str) -> str:
    """The report's own two sentences and picture. `run` is the path from the README's folder to the run's."""
    if not parts.headline or not any(race.in_summary and race.rankings for race in parts.races):
        raise InputError("the run has no ranking of a ranked scenario")
    picture = f"![Each engine's total time on each scenario, over the fastest]({quote(run)}/{PLOTS}/headline.svg)"
    return f"{sentences(parts.headline)}\n\n{picture}"


def detail(parts: Outline, run: str) -> str:
    """The headline by mode and size, where the winner loses, and the other kinds of race."""
    sections = {section.title: section for section in parts.sections}
    blocks = []
    if section := sections.get(margins.TITLE):
        table = section.tables[0]
        blocks += [
            markdown(f"{section.introduction[0]} The winner is {table.title}."),
            tabulated(table, parts.entrants),
        ]
        blocks += map(markdown, table.remarks)
    others = [one for title in (churn.TITLE, sparse.TITLE) if title in sections for one in sections[title].findings]
    link = f"[The report]({quote(run)}/report.md) has every figure."
    return "\n\n".join(filter(None, [*blocks, listed(parts.answer + others), f"{markdown(parts.origin)} {link}"]))


def updated(readme: Path, run: Path) -> str:
    """The README's text, with its headline made afresh, and its margins if it has marks for them."""
    text = readme.read_text("utf-8")
    if [found[1] for found in _BETWEEN.finditer(text)].count("headline") != 1:
        raise InputError(f"{readme} needs one line {START}, and after it one line {END}")
    parts, folder = outline(load(run)), run if run.is_dir() else run.parent
    path = Path(os.path.relpath(folder, readme.parent)).as_posix()
    fresh = {"headline": headline(parts, path), "margins": detail(parts, path)}
    return _BETWEEN.sub(lambda found: f"<!-- {found[1]} -->\n{fresh[found[1]]}\n<!-- /{found[1]} -->", text)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m gradrace.report.readme", description="Rewrite a README's headline."
    )
    parser.add_argument("run", metavar="DIR", type=Path, help="a run's folder, rendered by `gradrace report`")
    parser.add_argument("readme", metavar="README", type=Path, help=f"a file with the lines {START} and {END}")
    args = parser.parse_args(arguments)
    try:
        write_atomically(args.readme.resolve(), updated(args.readme, args.run))
    except (InputError, OSError, UnicodeError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
