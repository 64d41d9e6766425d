"""The section on training runs: the time of an epoch, its speed-up with threads, and what the model learnt."""

from collections.abc import Iterator, Sequence

from gradrace.report import units
from gradrace.report.analysis import entrants, failures
from gradrace.report.analysis.sections import Field, Finding, Section, Table
from gradrace.report.analysis.standings import fact, grouped, passed
from gradrace.report.text import counted, plain
from gradrace.runs.results import Cell, Results

TITLE = "Training"

_REFERENCE = "torch"

_HEADS = ("Trainer", "Threads", "Epoch", "Speed-up", "Held-out AUC", f"Against {_REFERENCE}", "Epochs", "Compile")
_INTRODUCTION = (
    "A ranking model (BPR) is fitted to ratings, and scored on ratings that it has not seen: an AUC of 0.5 is "
    "chance, and 1 is perfect. An epoch's time is an average, and its speed-up is over the same trainer on one "
    f"thread. The reference for the AUC is the same model trained in {_REFERENCE}, on its fewest threads.",
)


def section(results: Results) -> Section | None:
    tables, findings = [], list[Finding]()
    for title, cells in grouped((cell for cell in results.cells if cell.kind == "training"), _title).items():
        fits = sorted(filter(passed, cells), key=lambda cell: (cell.engine == _REFERENCE, cell.engine, cell.threads))
        own = fact(results, cells[0].scenario, "own_data") is True
        source = "The ratings are the user's own." if own else "The ratings are generated, with a planted structure."
        rows = [_row(cell, fits) for cell in fits]
        tables.append(Table(title, _HEADS, rows, remarks=[source, *failures.mention(cells)], cells=fits))
        findings += _findings(title, fits)
    return Section(TITLE, _INTRODUCTION, tables, findings) if tables else None


def _title(cell: Cell) -> str:
    return f"{plain(cell.scenario)} ({counted(cell.size, 'example')}, {plain(cell.dtype)})"


def _speed_up(cell: Cell, fits: Sequence[Cell]) -> float | None:
    alone = next((other.epoch_s for other in fits if other.engine == cell.engine and other.threads == 1), None)
    return alone / cell.epoch_s if alone and cell.epoch_s and cell.threads > 1 else None


def _reference_auc(fits: Sequence[Cell]) -> float | None:
    return next((cell.auc for cell in fits if cell.engine == _REFERENCE), None)


def _auc(value: float | None) -> str:
    return units.MISSING if value is None or value > 1 else f"{value:.3f}"


def _row(cell: Cell, fits: Sequence[Cell]) -> list[Field]:
    reference, gap = _reference_auc(fits), units.MISSING
    if cell.engine != _REFERENCE and cell.auc is not None and reference is not None and max(cell.auc, reference) <= 1:
        gap = f"{cell.auc - reference:+z.3f}"
    texts = (
        f"{cell.threads:,}",
        units.seconds(cell.epoch_s),
        units.ratio(_speed_up(cell, fits)),
        _auc(cell.auc),
        gap,
        units.MISSING if cell.epochs is None else f"{cell.epochs:,}",
        units.seconds(cell.compile_s),
    )
    return [entrants.field(cell), *map(Field, texts)]


def _findings(title: str, fits: Sequence[Cell]) -> Iterator[Finding]:
    reference = _reference_auc(fits)
    for trainer, own in grouped(fits, lambda cell: cell.engine).items():
        if trainer == _REFERENCE:
            continue
        cell = own[-1]
        text = f"an epoch of {plain(trainer)} takes {units.seconds(cell.epoch_s)} on {counted(cell.threads, 'thread')}"
        if speed_up := _speed_up(cell, fits):
            text += f", {units.ratio(speed_up)} as fast as on one"
        text += f". Its held-out AUC is {_auc(cell.auc)}"
        text += "." if reference is None else f", and {_REFERENCE}'s is {_auc(reference)}."
        yield Finding(f"Training {title}", text)
