"""Lays the report out as Markdown for GitHub. Whatever may hold users' text goes through `escaped`."""

from collections.abc import Iterable, Iterator, Sequence

from gradrace.report.analysis import rankings
from gradrace.report.analysis.outline import Outline, Scenario
from gradrace.report.analysis.sections import Field, Finding, Section, Table
from gradrace.report.analysis.standings import grouped
from gradrace.report.plots.gallery import Plot, of_kind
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
    "marks": ("---", ":---:", ":---:"),
}


def page(parts: Outline, plots: Sequence[Plot]) -> str:
    titles = [section.title for section in parts.sections] + ["Scenarios"] * bool(parts.scenarios) + ["Method"]
    links = [f"[{title}](#{title.lower().replace(' ', '-')})" for title in titles]
    blocks = [
        "# gradrace report",
        escaped(parts.question),
        _listed(parts.answer),
        f"**Our bias.** {escaped(parts.bias)}",
        *map(_picture, of_kind(plots, "headline")),
        *_two_abreast(of_kind(plots, "winners")),
        f"Contents: {', '.join(links)}.\n"
        "report.html, beside this file, ranks the engines for any number of evals and opens each cell.",
        *_headed("More findings", [_listed(parts.further)]),
        *_headed("More plots", _two_abreast(of_kind(plots, "per-op", "accuracy", "memory", "threads"))),
        *_sections(parts.sections),
        *_headed("Scenarios", [block for scenario in parts.scenarios for block in _scenario(scenario, plots)]),
        *_sections(parts.closing),
    ]
    return sealed("\n\n".join(filter(None, blocks)) + "\n")


def grid(table: Table) -> str:
    """Its heads and rows."""
    if not table.rows:
        return ""
    if table.layout == "marks":
        table = _narrowed(table)
    first, second, rest = _ALIGNMENTS[table.layout]
    lines = [list(map(escaped, table.heads)), [first, second, *[rest] * (len(table.heads) - 2)]]
    lines += [[_field(field, "<br>" if table.layout == "prose" else " ") for field in row] for row in table.rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _narrowed(table: Table) -> Table:
    """Columns that have the same marks become one, as Markdown cannot set a heading on end."""
    columns = grouped(range(len(table.heads)), lambda i: (i == 0, *(row[i] for row in table.rows))).values()
    heads = [", ".join(table.heads[i] for i in same) for same in columns]
    return table._replace(heads=heads, rows=[[row[same[0]] for same in columns] for row in table.rows])


def _field(field: Field, gap: str) -> str:
    text = f"**{escaped(field.text)}**" if field.tone in ("good", "bad") else escaped(field.text)
    return text + (gap + escaped(field.note) if field.note else "")


def _sections(sections: Sequence[Section]) -> Iterator[str]:
    for section in sections:
        yield f"## {section.title}"
        yield from map(escaped, section.introduction)
        for table in section.tables:
            yield f"### {escaped(table.title)}"
            yield _folded(counted(len(table.rows), "row"), [grid(table)]) if len(table.rows) > _LONG else grid(table)
            yield from map(escaped, table.remarks)


def _scenario(scenario: Scenario, plots: Sequence[Plot]) -> list[str]:
    blocks = []
    for race in scenario.races:
        blocks += [f"#### {escaped(race.title)}", *map(_picture, of_kind(plots, "total", subject=race.slug))]
        for size in race.sizes:
            blocks.append(f"**{counted(size, 'op')}**")
            for table in rankings.tables(race, size):
                blocks += [table.title, grid(table), *map(escaped, table.remarks)]
        blocks.append(escaped(" ".join(rankings.remarks(race))))
    return [f"### {escaped(scenario.name)}", escaped(scenario.about), _folded("Rankings", blocks)]


def _headed(title: str, blocks: list[str]) -> list[str]:
    return [f"## {title}", *blocks] if any(blocks) else []


def _folded(summary: str, blocks: Iterable[str]) -> str:
    return "\n\n".join([f"<details><summary>{summary}</summary>", *filter(None, blocks), "</details>"])


def _listed(findings: Sequence[Finding]) -> str:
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
