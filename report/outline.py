"""Gathers what the report says, in the order in which it says it."""

from typing import NamedTuple

from gradrace.report import churn, claims, conformance, crossover, failures, margins, overview, standings, training
from gradrace.report.focus import Focus, choose
from gradrace.report.sections import Finding, Section
from gradrace.report.standings import Race
from gradrace.report.summary import summarise
from gradrace.runs.results import Results


class Outline(NamedTuple):
    answer: list[Finding]
    further: list[Finding]
    focus: Focus | None
    sections: list[Section]
    races: list[Race]

    @property
    def findings(self) -> list[Finding]:
        return self.answer + self.further


def outline(results: Results, *, narrow: bool = False) -> Outline:
    """`narrow` merges the conformance table's columns."""
    races = standings.races(results)
    focus = choose(races)
    possible = [
        overview.section(races),
        margins.section(races),
        crossover.section(races, focus),
        churn.section(results),
        training.section(results),
        failures.section(results),
        claims.section(results),
        conformance.section(results, merged=narrow),
    ]
    sections = [section for section in possible if section]
    findings = [*summarise(results, races), *(finding for section in sections for finding in section.findings)]
    answer = [finding for finding in findings if finding.leading or finding.warning] or findings
    return Outline(answer, [finding for finding in findings if finding not in answer], focus, sections, races)
