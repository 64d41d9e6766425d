"""Lays the report out as Markdown for GitHub. Whatever may hold users' text goes through `escaped`."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

from gradrace.report.analysis import rankings
from gradrace.report.analysis.entrants import OWNERS, PACKAGE, Entrant
from gradrace.report.analysis.headline import Headline
from gradrace.report.analysis.outline import Outline, Scenario
from gradrace.report.analysis.sections import Field, Finding, Section, Table
from gradrace.report.plots.gallery import Gallery, Plot
from gradrace.report.render.saving import PLOTS
from gradrace.report.seal import sealed
from gradrace.report.text import counted
from gradrace.report.text import markdown as escaped

#: A section's table of more rows than this is folded.
_LONG = 24
#: How a layout aligns its first column, its second, and the rest.
_ALIGNMENTS = {
    "figures": ("---", "---:", "---:"),
    "ranking": ("---:", "---", "---:"),
    "prose": ("---", "---", "---"),
}


def page(parts: Outline, plots: Gallery, folder: Path) -> str:
    """`folder` is where it will be saved, from which its links start."""
    engines = list(dict.fromkeys(c.engine for race in parts.races for c in race.cells if c.kind == "graph"))
    ranked = [block for scenario in parts.scenarios for block in _scenario(scenario, parts, engines)]
    why = [escaped(f"Where an engine was not tried, that is because {parts.why_untried}.")] * bool(ranked)
    body = [
        *_headed("Plots", _two_abreast(plots.further)),
        *_sections(parts.sections, parts),
        *_headed("Rankings", why + ranked),
        *_headed("Engines", _engines(parts.entrants, folder)),
        *_sections(parts.closing, parts),
    ]
    titles = [block.removeprefix("## ") for block in body if block.startswith("## ")]
    links = [f"[{title}](#{title.lower().replace(' ', '-')})" for title in titles]
    opening = [
        "# gradrace report",
        sentences(parts.headline) if parts.headline else "",
        listed([finding for finding in parts.answer if finding.warning]),
        *map(_picture, plots.opening),
        listed([finding for finding in parts.answer if not finding.warning]),
        f"**Our bias.** {escaped(parts.bias)} " * bool(parts.bias) + escaped(parts.origin),
        f"Contents: {', '.join(links)}.\n"
        "report.html, beside this file, has the grid for any size and number of evals, and opens each cell.",
    ]
    return sealed("\n\n".join(filter(None, opening + body)) + "\n")


def sentences(headline: Headline) -> str:
    return f"{escaped(headline.measured)}\n**{escaped(headline.outcome)}**"


def tabulated(table: Table, entrants: Mapping[str, Entrant]) -> str:
    """Its heads and rows."""
    if not table.rows:
        return ""
    first, second, rest = _ALIGNMENTS[table.layout]
    gap = "<br>" if table.layout == "prose" else " "
    lines = [list(map(escaped, table.heads)), [first, second, *[rest] * (len(table.heads) - 2)]]
    lines += [[_field(field, gap, entrants) for field in row] for row in table.rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _field(field: Field, gap: str, entrants: Mapping[str, Entrant]) -> str:
    text = f"**{escaped(field.text)}**" if field.tone in ("good", "bad") else escaped(field.text)
    if field.entrant:
        text = f"{entrants[field.entrant].sign} [{text}](#{field.entrant})"
    return text + (gap + escaped(field.note) if field.note else "")


def _sections(sections: Sequence[Section], parts: Outline) -> Iterator[str]:
    for section in sections:
        yield f"## {section.title}"
        yield listed([finding for finding in section.findings if finding in parts.further])
        yield from map(escaped, section.introduction)
        for table in section.tables:
            rows = tabulated(table, parts.entrants)
            yield f"### {escaped(table.title)}"
            yield _folded(counted(len(table.rows), "row"), [rows]) if len(table.rows) > _LONG else rows
            yield from map(escaped, table.remarks)


def _scenario(scenario: Scenario, parts: Outline, engines: Sequence[str]) -> list[str]:
    blocks = []
    for race in scenario.races:
        blocks.append(f"#### {escaped(race.title)}")
        for size in race.sizes:
            blocks.append(f"**{counted(size, 'op')}**")
            for table in rankings.tables(race, size):
                blocks += [table.title, tabulated(table, parts.entrants), *map(escaped, table.remarks)]
            if untried := rankings.untried(race, size, engines):
                blocks.append(escaped(f"Not tried: {untried}."))
        blocks.append(escaped(" ".join(rankings.remarks(race))))
    return [f"### {escaped(scenario.name)}", escaped(scenario.about), _folded("Rankings", blocks)]


def _engines(entrants: Mapping[str, Entrant], folder: Path) -> list[str]:
    owners = {entrant.owner for entrant in entrants.values()}
    key = [f"{sign} is {meaning}." for owner, (sign, meaning) in OWNERS.items() if owner in owners]
    lines = [
        f'- <a id="{one.anchor}"></a>{one.sign} **{escaped(one.name)}**: {escaped(f"{one.about} {one.ran}")}'
        + _adapter(one, folder.resolve())
        for one in entrants.values()
    ]
    return [" ".join(key), "\n".join(lines)]


def _adapter(entrant: Entrant, folder: Path) -> str:
    """Inside a clone the link is to the file. From elsewhere a path would name the user's folders, and break."""
    if entrant.adapter is None:
        return ""
    target = f"report.html#{entrant.anchor}"
    if folder.is_relative_to(PACKAGE.parent.resolve()):
        target = quote(Path(os.path.relpath(entrant.adapter.resolve(), folder)).as_posix())
    return f" [Its adapter]({target})."


def _headed(title: str, blocks: list[str]) -> list[str]:
    return [f"## {title}", *blocks] if any(blocks) else []


def _folded(summary: str, blocks: Iterable[str]) -> str:
    return "\n\n".join([f"<details><summary>{summary}</summary>", *filter(None, blocks), "</details>"])


def listed(findings: Sequence[Finding]) -> str:
    return "\n".join(f"- **{escaped(one.lead)}**: {escaped(one.text)}{_fenced(one.code)}" for one in findings)


def _fenced(code: Sequence[str]) -> str:
    """Inside an item of a list. No run of backticks in the code is as long as the fence."""
    fence = "```" + "`" * max((line.count("`") for line in code), default=0)
    return "".join(f"\n  {line}" for line in [f"{fence}python", *code, fence]) if code else ""


def _picture(plot: Plot) -> str:
    return f"![{plot.alt}]({PLOTS}/{plot.name})"


def _two_abreast(plots: Sequence[Plot]) -> list[str]:
    tags = [f'<img src="{PLOTS}/{plot.name}" alt="{plot.alt}" width="400">' for plot in plots]
    return [" ".join(tags[i : i + 2]) for i in range(0, len(tags), 2)]
