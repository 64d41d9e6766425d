"""Lays the report out as one page, with its plots, style and script inside it."""

import base64
import hashlib
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template

from gradrace.report.analysis.entrants import OWNERS
from gradrace.report.analysis.outline import Outline
from gradrace.report.plots.gallery import Gallery
from gradrace.report.render import page_data
from gradrace.report.seal import sealed
from gradrace.runs.results import Results

_TEMPLATES = Path(__file__).with_name("templates")
_SCRIPTS = ("common.js", "tables.js", "detail.js", "grid.js", "rankings.js", "view.js")


def page(results: Results, parts: Outline, plots: Gallery) -> str:
    script = "\n".join((_TEMPLATES / name).read_text("utf-8") for name in _SCRIPTS)
    numbers = {id(cell): number for number, cell in enumerate(results.cells)}
    text = _template().render(
        parts._asdict(),
        plots=plots,
        data=page_data.data(results, parts),
        number=lambda cell: numbers[id(cell)],
        all_failed=all(cell.status != "ok" for cell in results.cells),
        script=script,
        script_hash=_base64(hashlib.sha256(script.encode()).digest()),  # the page's policy lets only this script run
    )
    return sealed(text)


@cache
def _template() -> Template:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals.update(OWNERS=OWNERS, base64=_base64)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template("report.html.jinja")


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
