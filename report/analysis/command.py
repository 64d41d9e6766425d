"""The command that runs one cell again."""

import shlex
from pathlib import PurePath

from gradrace.report.analysis.standings import fact
from gradrace.runs.results import SPARSE, Cell, Results


def reproduce(cell: Cell, results: Results) -> str:
    """Quoted for a POSIX shell. The results name a user's files without their folders, so run it beside them."""
    settings, own = results.settings, fact(results, cell.scenario, "own") is True
    stated = fact(results, cell.scenario, "flags")
    own_flags = stated if isinstance(stated, dict) else settings
    flags: dict[str, object] = {
        "kinds": cell.kind,
        "engines": engine_spec(cell.engine, results),
        "scenarios": cell.scenario,
        "sizes": None if own else cell.size,
        "modes": cell.mode,
        "dtype": cell.dtype,
        "threads": cell.threads,
        # A stream's and a trainer's own count follows from the flag, and is not its value.
        "evals": cell.evals if cell.kind in ("graph", "tensor", *SPARSE) else settings.get("evals"),
        "seed": settings.get("seed", cell.seed),
        "repeats": settings.get("repeats"),
        "seconds": settings.get("seconds"),
        "timeout": cell.timeout_s,
        "memory": settings.get("memory") if cell.status == "oom" else None,
        **{name: own_flags.get(name) for name in ("inputs", "points", "data") if own},
    }
    words = ["gradrace", "bench"]
    for name, value in flags.items():
        if type(value) in (str, int, float):
            # A value that starts with a dash would be read as a flag.
            words += [f"--{name}={value}"] if str(value).startswith("-") else [f"--{name}", str(value)]
    return shlex.join(words)


def engine_spec(name: str, results: Results) -> str:
    """What --engines takes for it. Results without `engines` have only the flag to tell that from."""
    if isinstance(entry := results.engines.get(name), dict) and isinstance(entry.get("spec"), str):
        return entry["spec"]
    asked = results.settings.get("engines")
    if not isinstance(asked, list) or name in asked:
        return name
    files = {PurePath(item).stem: item for item in asked if isinstance(item, str) and item.endswith(".py")}
    unmatched = files.keys() - {cell.engine for cell in results.cells}
    return files.get(name) or (files[unmatched.pop()] if len(unmatched) == 1 else name)
