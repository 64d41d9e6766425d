"""The section on edge cases: how many each engine follows, and what it gave where it departs from the rule."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import msgspec

from gradrace.report.analysis import entrants
from gradrace.report.analysis.sections import Field, Finding, Section, Table, merged
from gradrace.report.analysis.standings import grouped
from gradrace.report.text import counted, plain, series
from gradrace.runs.results import Results

_INTRODUCTION = (
    "Each edge case has a literal value and gradient, which gradrace's own engines are to give. Adapters use their "
    "library's idiomatic ops, so a departure there is that library's convention, and does not affect its rank.",
)


class Trial(msgspec.Struct):
    """One engine's run through the cases, in one dtype and mode."""

    engine: str
    dtype: str
    mode: str
    status: str
    reason: str | None = None
    cases: dict[str, str | None] = {}
    n_cases: int = 0  # how many there were, with those that it could not be given


def section(results: Results) -> Section | None:
    if not results.conformance:
        return None
    trials = []
    for record in results.conformance:
        with suppress(msgspec.ValidationError, UnicodeError):  # the second is for a lone surrogate in a key
            trials.append(msgspec.convert(record, Trial))
    engines = grouped((trial for trial in trials if trial.cases), lambda trial: trial.engine)
    engines = dict(sorted(engines.items(), key=lambda item: (len(_departed(item[1])), item[0])))
    cases = list(dict.fromkeys(case for trial in trials for case in trial.cases))

    remarks = list(_unfinished(trials))
    if unread := len(results.conformance) - len(trials):
        remarks.append(f"Left out as malformed: {unread:,} of {counted(len(results.conformance), 'record')}.")
    found = [_scores(engines, remarks)]
    if departures := [row for case in cases for row in _departures(case, engines)]:
        found.append(Table("Departures", ("Case", "Engines", "What they gave"), departures, "prose"))
    return Section("Edge cases", _INTRODUCTION, found, list(_findings(engines, trials, entrants.users(results))))


def _tried(trials: Sequence[Trial]) -> set[str]:
    return {case for trial in trials for case in trial.cases}


def _departed(trials: Sequence[Trial]) -> set[str]:
    return {case for trial in trials for case, gave in trial.cases.items() if gave is not None}


def _settings(trials: Sequence[Trial]) -> str:
    """Such as "float64 loop and batch; float32 loop"."""
    return "; ".join(
        f"{plain(dtype)} {series(list(dict.fromkeys(plain(trial.mode) for trial in same)))}"
        for dtype, same in grouped(trials, lambda trial: trial.dtype).items()
    )


def _unfinished(trials: Sequence[Trial]) -> Iterator[str]:
    failed = grouped((trial for trial in trials if not trial.cases), lambda trial: (trial.status, trial.reason))
    for (status, reason), same in failed.items():
        by_engine = grouped(same, lambda trial: trial.engine)
        names = [f"{plain(engine)} ({_settings(own)})" for engine, own in by_engine.items()]
        yield f"No cases from {series(names)}: {plain(status)}, {plain(reason or 'no reason was recorded')}"


def _scores(engines: dict[str, list[Trial]], remarks: Sequence[str]) -> Table:
    scores = [
        (plain(engine), f"{len(_tried(own) - _departed(own)):,} of {len(_tried(own)):,}", _settings(own))
        for engine, own in engines.items()
    ]
    rows = [list(map(Field, row)) for row in merged(scores, 0)]
    return Table("By engine", ("Engines", "Cases followed", "Tried in"), rows, "prose", remarks)


def _departures(case: str, engines: dict[str, list[Trial]]) -> Iterator[list[Field]]:
    """A row for each different answer. An engine's dtypes and modes are named if it did not give it in all."""
    trials = [trial for own in engines.values() for trial in own if trial.cases.get(case) is not None]
    for gave, same in grouped(trials, lambda trial: trial.cases[case] or "").items():
        by_engine = grouped(same, lambda trial: trial.engine)
        where = [
            (plain(name), f"in {_settings(own)}: " * (len(own) < len(engines[name]))) for name, own in by_engine.items()
        ]
        names = [settings + alike for alike, settings in merged(where, 0)]
        yield [Field(plain(case)), Field(" / ".join(names)), Field(plain(gave))]


def _findings(engines: dict[str, list[Trial]], trials: Sequence[Trial], users: Sequence[str]) -> Iterator[Finding]:
    if not engines:
        return
    departing = [f"{plain(name)} in {len(cases):,}" for name, own in engines.items() if (cases := _departed(own))]
    every = max(len(_tried(trials)), *(trial.n_cases for trial in trials))
    partly = {
        name: len(_tried(own)) for name, own in engines.items() if len(_tried(own)) < every and not _departed(own)
    }
    unasked = [plain(name) for name in users if all(trial.engine != name for trial in trials)]
    text = f"every rule is followed by {len(engines) - len(departing) - len(partly):,} of "
    text += f"the {counted(len(engines), 'engine')} asked." if unasked else f"{counted(len(engines), 'engine')}."
    if unasked:
        text += f" Not asked: {series(unasked)}. To ask, add --conformance, or use `gradrace check`."
    for name, n in partly.items():
        text += f" {plain(name)} follows the {n:,} of {counted(every, 'case')} that it could be given."
    if departing:
        text += f" Cases that depart: {series(departing)}."
    if untried := [plain(name) for name in dict.fromkeys(trial.engine for trial in trials) if name not in engines]:
        text += f" No cases from {series(untried)}."
    yield Finding("Edge cases", text)
