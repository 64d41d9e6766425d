"""The section on training runs: the time of an epoch, its speed-up with threads, and what the model learnt."""

from collections.abc import Iterator, Sequence

from gradrace.report import tables, units
from gradrace.report.sections import Field, Finding, Section, Table
from gradrace.report.standings import grouped
from gradrace.report.text import counted, plain
from gradrace.runs.results import Cell, Results

_REFERENCE = "torch"

_HEADS = ("Trainer", "Threads", "Epoch", "Speed-up", "Held-out AUC", f"Against {_REFERENCE}", "Epochs", "Compile")
_INTRODUCTION = (
    "A ranking model (BPR) is fitted to ratings, and scored on ratings that it has not seen: an AUC of 0.5 is "
    "chance, and 1 is perfect. An epoch's time is an average, and its speed-up is over the same trainer on one "
    f"thread. The reference for the AUC is the same model trained in {_REFERENCE}, on its fewest threads.",
)


def section(results: Results) -> Section | None:
    runs = grouped((cell for cell in results.cells if cell.kind == "training"), _title)
    if not runs:
        return None
    found = [_table(title, cells, own_data(results, cells[0].scenario)) for title, cells in runs.items()]
    findings = [finding for title, cells in runs.items() for finding in _findings(title, cells)]
    return Section("training", "Training", _INTRODUCTION, found, findings)


def own_data(results: Results, scenario: str) -> bool:
    facts = results.scenarios.get(scenario)
    return isinstance(facts, dict) and facts.get("own_data") is True


def _title(cell: Cell) -> str:
    return f"{plain(cell.scenario)} ({counted(cell.size, 'example')}, {plain(cell.dtype)})"


def _passed(cell: Cell) -> bool:
    return cell.status == "ok" and bool(cell.epoch_s)


def _in_order(cells: Sequence[Cell]) -> list[Cell]:
    return sorted(filter(_passed, cells), key=lambda cell: (cell.engine == _REFERENCE, cell.engine, cell.threads))


def _speed_up(cell: Cell, passed: Sequence[Cell]) -> float | None:
    alone = next((other.epoch_s for other in passed if other.engine == cell.engine and other.threads == 1), None)
    return alone / cell.epoch_s if alone and cell.epoch_s and cell.threads > 1 else None


def _reference_auc(passed: Sequence[Cell]) -> float | None:
    return next((cell.auc for cell in passed if cell.engine == _REFERENCE), None)


def _auc(value: float | None) -> str:
    return units.MISSING if value is None or value > 1 else f"{value:.3f}"


def _table(title: str, cells: Sequence[Cell], own: bool) -> Table:
    passed = _in_order(cells)
    remarks = ["The ratings are the user's own." if own else "The ratings are generated, with a planted structure."]
    remarks += tables.failures(
        [cell for cell in cells if not _passed(cell)],
        lambda cell: f"{plain(cell.engine)} on {counted(cell.threads, 'thread')}",
    )
    return Table(title, _HEADS, [_row(cell, passed) for cell in passed], remarks=remarks)


def _row(cell: Cell, passed: Sequence[Cell]) -> list[Field]:
    reference, gap = _reference_auc(passed), units.MISSING
    if cell.engine != _REFERENCE and cell.auc is not None and reference is not None and max(cell.auc, reference) <= 1:
        gap = f"{cell.auc - reference:+z.3f}"
    texts = (
        plain(cell.engine),
        f"{cell.threads:,}",
        units.seconds(cell.epoch_s),
        units.ratio(_speed_up(cell, passed)),
        _auc(cell.auc),
        gap,
        units.MISSING if cell.epochs is None else f"{cell.epochs:,}",
        units.seconds(cell.compile_s),
    )
    return list(map(Field, texts))


def _findings(title: str, cells: Sequence[Cell]) -> Iterator[Finding]:
    passed = _in_order(cells)
    reference = _reference_auc(passed)
    for trainer, own in grouped(passed, lambda cell: cell.engine).items():
        if trainer == _REFERENCE:
            continue
        cell = own[-1]
        text = f"an epoch of {plain(trainer)} takes {units.seconds(cell.epoch_s)} on {counted(cell.threads, 'thread')}"
        if speed_up := _speed_up(cell, passed):
            text += f", {units.ratio(speed_up)} as fast as on one"
        text += f". Its held-out AUC is {_auc(cell.auc)}"
        text += "." if reference is None else f", and {_REFERENCE}'s is {_auc(reference)}."
        yield Finding(f"Training {title}", text)
