"""Who took part: whose each entrant is, what it is, where its adapter is, and where it ran."""

import ast
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from gradrace.report.analysis.command import engine_spec
from gradrace.report.analysis.rivals import is_library
from gradrace.report.analysis.sections import Field, Tone
from gradrace.report.analysis.standings import grouped
from gradrace.report.text import counted, plain, series, slug
from gradrace.runs.results import SPARSE, Cell, Results

Owner = Literal["ours", "library", "yours"]

#: Each owner's sign, which tells them apart without colour, and what it stands for.
OWNERS: dict[Owner, tuple[str, str]] = {
    "ours": ("\N{BLACK CIRCLE}", "written by gradrace's authors"),
    "library": ("\N{BLACK DIAMOND}", "an outside library"),
    "yours": ("\N{BLACK SQUARE}", "brought to this run"),
}
PACKAGE = Path(__file__).parents[2]


class _Role(NamedTuple):
    suffix: str
    folder: str  # of the package, where its adapters are


_ENGINE = _Role("", "engines")
_ROLES = {
    "tensor": _Role(" as tensors", "scenarios/tensor"),
    "training": _Role(" as a trainer", "training"),
    **dict.fromkeys(SPARSE, _Role(" as a sparse driver", "drivers")),
}


class Entrant(NamedTuple):
    """One library may enter as an engine, as tensor code, as a trainer and as a sparse driver, with four adapters."""

    anchor: str
    name: str
    owner: Owner
    about: str
    adapter: Path | None  # in the installed package; a user's own file is never read
    ran: str

    @property
    def sign(self) -> str:
        return OWNERS[self.owner][0]

    @property
    def adapter_name(self) -> str:
        return self.adapter.relative_to(PACKAGE.parent).as_posix() if self.adapter else ""

    @property
    def source(self) -> str:
        return self.adapter.read_text("utf-8") if self.adapter else ""


def anchor(cell: Cell) -> str:
    """What tells a cell's entrant from the others, and names its place on a page."""
    role = _ROLES.get(cell.kind, _ENGINE)
    return slug(f"about {cell.engine[:20]}", (cell.engine, role.suffix))


def field(cell: Cell, note: str = "", tone: Tone = "") -> Field:
    """Its entrant's name in a table, which a page links to the line about it."""
    return Field(plain(cell.engine), note, tone, anchor(cell))


def of_run(results: Results) -> dict[str, Entrant]:
    """By anchor, and in the order of their owners."""
    brought = users(results)
    found = [_entrant(cells, results, brought) for cells in grouped(results.cells, anchor).values()]
    return {one.anchor: one for one in sorted(found, key=lambda one: (list(OWNERS).index(one.owner), one.name))}


def users(results: Results) -> list[str]:
    """The engines from a user's file or package, even if the run has not reached them."""
    names = dict.fromkeys([*(cell.engine for cell in results.cells), *results.engines])
    return [
        name
        for name in names
        if "from" in results.engines.get(name, {}) or engine_spec(name, results).lower().endswith(".py")
    ]


def why_untried(results: Results) -> str:
    """Why the run has no cell for an engine on some graph. It completes "because ..."."""
    settings = results.settings
    why = "the run's suite and flags did not ask for that"
    if settings.get("suite") in ("smoke", "default", "full") and not settings.get("engines"):
        why = "the suite keeps to a time budget, and gives only its strongest engines every graph"
    return why + ", or the run stopped before it" * (settings.get("planned", len(results.cells)) != len(results.cells))


def _entrant(cells: Sequence[Cell], results: Results, brought: Sequence[str]) -> Entrant:
    name, role = cells[0].engine, _ROLES.get(cells[0].kind, _ENGINE)
    adapters = {path.stem.replace("_", "-"): path for path in (PACKAGE / role.folder).glob("[a-z]*.py")}
    owner: Owner = "yours" if name in brought else "library" if is_library(name) else "ours"
    adapter = None if owner == "yours" else adapters.get(name)
    about = f"Loaded from {plain(engine_spec(name, results))}." if owner == "yours" else "Not part of this gradrace."
    if adapter:
        about = _first_sentence(adapter)
    return Entrant(anchor(cells[0]), plain(name) + role.suffix, owner, about, adapter, _ran(cells))


def _first_sentence(adapter: Path) -> str:
    docstring = ast.get_docstring(ast.parse(adapter.read_bytes())) or ""
    return plain(docstring.partition("\n\n")[0].replace("`", ""))


def _ran(cells: Sequence[Cell]) -> str:
    scenarios = [plain(name) for name in dict.fromkeys(cell.scenario for cell in cells)]
    modes = [plain(mode) for mode in dict.fromkeys(cell.mode for cell in cells)]
    where = series(scenarios) if len(scenarios) <= 3 else counted(len(scenarios), "scenario")
    sizes = series([f"{size:,}" for size in sorted({cell.size for cell in cells})])
    return f"Ran {where} at size {sizes}, in {series(modes)} mode."
