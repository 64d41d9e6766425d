"""Gathers what the report says, in the order in which it says it."""

from typing import NamedTuple

from gradrace.report.analysis import (
    about,
    churn,
    claims,
    conformance,
    crossover,
    failures,
    margins,
    overview,
    sparse,
    standings,
    summary,
    training,
    verdict,
    yours,
)
from gradrace.report.analysis.focus import Focus, choose
from gradrace.report.analysis.sections import Finding, Section
from gradrace.report.analysis.standings import Race, grouped
from gradrace.report.text import counted, plain
from gradrace.runs.results import Results


class Scenario(NamedTuple):
    name: str
    about: str
    races: list[Race]


class Outline(NamedTuple):
    question: str
    answer: list[Finding]
    bias: str
    further: list[Finding]
    sections: list[Section]
    scenarios: list[Scenario]
    closing: list[Section]
    races: list[Race]
    focus: Focus | None


def outline(results: Results) -> Outline:
    races = standings.races(results)
    focus = choose(races)
    possible = [
        overview.section(races),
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
    findings = [*summary.progress(results), *summary.winners(races), *yours.findings(results, races)]
    findings += [*summary.tensors(races), *summary.faults(results)]
    findings += verdict.findings(results, races)
    findings += [finding for section in sections for finding in section.findings]
    answer = [finding for finding in findings if finding.leading or finding.warning] or findings
    question = "Which autograd engine compiles a scalar graph and takes its gradients soonest?"
    return Outline(
        question=f"{question} {counted(len(results.cells), 'cell')}, on {about.machine(results)}.",
        answer=answer,
        bias=about.bias(results),
        further=[finding for finding in findings if finding not in answer],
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
