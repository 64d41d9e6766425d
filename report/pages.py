"""Writes report.md with its plot files, and report.html with the same plots inside it."""

import base64
import hashlib
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined, select_autoescape

from gradrace.report import about, explorer, gallery, place, standings, tables, text
from gradrace.report.outline import outline
from gradrace.report.seal import sealed
from gradrace.runs.results import Results

_TEMPLATES = Path(__file__).with_name("templates")
_SCRIPTS = ("common.js", "tables.js", "detail.js", "evals.js", "explorer.js", "scenarios.js")


def write(results: Results, folder: Path) -> None:
    """Write folder/report.md, folder/plots/ and folder/report.html, replacing an earlier report."""
    whole = outline(results)
    plots = gallery.draw(results, whole)
    script = "\n".join((_TEMPLATES / name).read_text("utf-8") for name in _SCRIPTS)
    content = {
        "scenarios": standings.grouped(whole.races, lambda race: race.scenario),
        "plots": plots,
        "cells": len(results.cells),
        "machine": about.machine(results),
        "facts": about.facts(results),
        "method": about.METHOD,
        "bias": about.BIAS,
        "tables": tables,
        "counted": text.counted,
        "plain": text.plain,
    }
    interactive = {
        "data": explorer.data(results, whole.focus),
        "timed": any(race.sizes for race in whole.races),
        "all_failed": all(cell.status != "ok" for cell in results.cells),
        "numbers": {id(cell): number for number, cell in enumerate(results.cells)},
        "script": script,
        # The page's policy lets only this script run.
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }

    pages = {"report.md": outline(results, narrow=True)._asdict(), "report.html": whole._asdict() | interactive}
    texts = {name: _templates().get_template(f"{name}.jinja").render(content | parts) for name, parts in pages.items()}
    place.save(plots.files | {name: sealed(page) for name, page in texts.items()}, folder)


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=select_autoescape(["html.jinja"]),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["md"] = text.markdown
    environment.filters["identity"] = id
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment
