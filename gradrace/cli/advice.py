"""What ends a race on a user's own work: the best engine, and the Python that uses it."""

import json
import os
from collections.abc import Iterator

from gradrace.race.own import Own
from gradrace.race.runner import Race
from gradrace.runs.results import Cell, Results


def lines(race: Race, record: Results) -> Iterator[str]:
    from gradrace.report import units
    from gradrace.report.analysis.standings import Conditions, grouped
    from gradrace.report.text import plain

    for own in race.own.values():
        cells = [cell for cell in record.cells if cell.scenario == own.name]
        for conditions, rivals in grouped(cells, Conditions.of).items():
            passed = [cell for cell in rivals if cell.status == "ok"]
            yield ""
            if not passed:
                yield f"No best engine for {plain(own.name)} in {conditions}: none passed the check."
                continue
            best = min(passed, key=lambda cell: cell.total_s or 0.0)
            total = ("about " if best.estimated else "") + units.seconds(best.total_s)
            yield f"Best for {plain(own.name)} in {conditions}: {plain(best.engine)}, {total} in all."
            yield f"    {_python(own, best, race.specs.get(best.engine, best.engine))}"


def _python(own: Own, cell: Cell, engine: str) -> str:
    settings = f"engine={_literal(engine)}"
    settings += f', dtype="{cell.dtype}"' * (cell.dtype != "float64") + f", threads={cell.threads}" * (cell.threads > 1)
    n_inputs, n_data = own.graph.n_inputs, own.graph.n_data
    if own.function is None:
        made = f"gr.compile(gr.load({_literal(own.spec)}), {settings})"
    elif n_data and cell.mode == "batch":
        made = f"gr.compile(gr.trace({own.function}, {n_inputs}, n_data={n_data}), {settings})"
    else:
        made = f"gr.value_and_grad({own.function}, {settings})"
    data = ", data" if n_data else ""
    call = f"values, grads = f.batch(X{data})" if cell.mode == "batch" else f"value, grad = f(x{data})"
    return f"f = {made}  # {call}"


def _literal(spec: str) -> str:
    """A name, or a path from the current folder if it lies under it."""
    text = spec.removeprefix(os.path.join(os.getcwd(), ""))
    return json.dumps(text, ensure_ascii=False) if text.isprintable() else ascii(text)
