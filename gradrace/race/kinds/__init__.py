"""The kinds of cell. Each module holds a Kind, which the runner uses, and the Task that it sends to a worker."""

from pathlib import Path

from gradrace.compiled import loader
from gradrace.errors import InputError, unknown
from gradrace.race import own
from gradrace.race.kinds.graph import GraphKind
from gradrace.race.kinds.kind import Kind
from gradrace.race.kinds.sparse import HessianKind, JacobianKind
from gradrace.race.kinds.stream import StreamKind
from gradrace.race.kinds.tensor import TensorKind
from gradrace.race.kinds.training import TrainingKind
from gradrace.user_text import as_name

KINDS: dict[str, type[Kind]] = {
    "graph": GraphKind,
    "tensor": TensorKind,
    "stream": StreamKind,
    "training": TrainingKind,
    "jacobian": JacobianKind,
    "hessian": HessianKind,
}

#: Every scenario of every kind, with a line about it.
SCENARIOS = {name: about for kind in KINDS.values() for name, about in kind.scenarios.items()}
#: What `--engines` takes besides engines: tensor references, trainers and sparse drivers.
ENTRANTS = list(dict.fromkeys(name for kind in KINDS.values() for name in kind.entrants))


def usual_kinds(scenario: str) -> list[str]:
    return [name for name, kind in KINDS.items() if kind.usual and kind.has(scenario)]


def resolve_scenario(spec: str, folder: Path = Path()) -> str:
    """A built-in scenario's name, or a user's own with its absolute path."""
    if (name := as_name(spec)) in SCENARIOS:
        return name
    if found := own.resolve(spec.strip(), folder):
        return found
    raise unknown("scenario", spec, SCENARIOS)


def resolve(spec: str) -> str:
    """As `loader.resolve`, for entrants too."""
    if (name := as_name(spec)) in ENTRANTS:
        return name
    try:
        return loader.resolve(spec)
    except InputError:
        if name.endswith(".py"):
            raise
        known = dict.fromkeys([*loader.builtin_names(), *loader.entry_points(), *ENTRANTS])
        raise unknown("engine", spec, known) from None


__all__ = ["ENTRANTS", "KINDS", "SCENARIOS", "Kind", "resolve", "resolve_scenario", "usual_kinds"]
