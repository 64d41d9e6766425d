"""Gathers what the report says, in the order in which it says it."""

from typing import NamedTuple

from gradrace.report.analysis import (
    about,
    churn,
    claims,
    conformance,
    crossover,
    entrants,
    failures,
    margins,
    sparse,
    standings,
    summary,
    training,
    verdict,
    yours,
)
from gradrace.report.analysis.entrants import Entrant
from gradrace.report.analysis.focus import Focus, choose
from gradrace.report.analysis.headline import Headline, headline
from gradrace.report.analysis.sections import Finding, Section
from gradrace.report.analysis.standings import Race, grouped
from gradrace.report.text import plain
from gradrace.runs.results import Results


class Scenario(NamedTuple):
    name: str
    about: str
    races: list[Race]


class Outline(NamedTuple):
    headline: Headline | None
    answer: list[Finding]  # the findings that stand beside the grid, and every warning
    further: list[Finding]  # the others, each of which also opens its section
    origin: str
    bias: str
    entrants: dict[str, Entrant]
    why_untried: str
    sections: list[Section]
    scenarios: list[Scenario]
    closing: list[Section]
    races: list[Race]
    focus: Focus | None


def outline(results: Results) -> Outline:
    races = standings.races(results)
    focus, entered = choose(races), entrants.of_run(results)
    possible = [
        margins.section(races),
        crossover.section(races, focus),
        sparse.section(results),
        churn.section(results),
        training.section(results),
        failures.section(results, races),
        claims.section(results),
        conformance.section(results),
    ]
    sections = [section for section in possible if section]
    findings = [*summary.progress(results), *summary.faults(results), *yours.findings(results, races)]
    findings += [*summary.losses(races), *verdict.findings(results, races)]
    findings += [finding for section in sections for finding in section.findings]
    answer = [finding for finding in findings if finding.leading or finding.warning or not races]
    return Outline(
        headline=headline(races),
        answer=answer,
        further=[finding for finding in findings if finding not in answer],
        origin=about.origin(results, races),
        bias=about.bias(results, entered.values()),
        entrants=entered,
        why_untried=entrants.why_untried(results),
        sections=sections,
        scenarios=[_scenario(own, results) for own in grouped(races, lambda race: race.scenario).values()],
        closing=about.sections(results),
        races=races,
        focus=focus,
    )


def _scenario(races: list[Race], results: Results) -> Scenario:
    stated = standings.fact(results, races[0].scenario, "about")
    lines = [plain(stated)] if isinstance(stated, str) and stated.strip() else []
    lines += ["For comparison only: this does not count towards the winner."] * (not races[0].in_summary)
    return Scenario(plain(races[0].scenario), " ".join(lines), races)
