"""An engine that is handed over as an object: a module, a class, an instance or a namespace."""

import importlib
import inspect
import pickle
import sys
from types import ModuleType
from typing import Any, Protocol, Self

_CONTRACT = "compile(graph, *, dtype, threads)"


class Engine(Protocol):
    @property
    def compile(self) -> Any: ...


class Given:
    """It stands where an engine's name would, so it prints as one, and it pickles a module, which pickle does not."""

    def __init__(self, engine: Any) -> None:
        self.engine = engine
        if not callable(compile := getattr(engine, "compile", None)):
            advice = f"give a name from `gradrace list`, a .py file, or a module or object that has {_CONTRACT}"
            if inspect.isroutine(engine):
                advice = f"for a lone {_CONTRACT}, give types.SimpleNamespace(compile=...)"
            raise TypeError(f"{self} is not an engine: {advice}")
        try:
            inspect.signature(compile, follow_wrapped=False).bind(None, dtype="float64", threads=1)
        except ValueError:
            pass  # native code may have no signature
        except TypeError as error:
            advice = ". If it takes self, give an instance of the class" * isinstance(engine, type)
            raise TypeError(f"{self} is not an engine: it must have {_CONTRACT} ({error}){advice}") from None

    def __str__(self) -> str:
        name = getattr(self.engine, "NAME", None) or getattr(self.engine, "__name__", None)
        return str(name or f"<{type(self.engine).__name__}>")

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        if not isinstance(self.engine, ModuleType):
            return Given, (self.engine,)
        if not _is_importable(self.engine):
            raise pickle.PicklingError(
                f"the engine {self} is a module that another process cannot import: save it as a .py file, and give "
                "that file's path as the engine"
            )
        return _imported, (self.engine.__name__,)


def _imported(name: str) -> Given:
    return Given(importlib.import_module(name))


def _is_importable(module: ModuleType) -> bool:
    """Whether a fresh import of its name would find its file."""
    name, spec = module.__name__, module.__spec__
    if spec is None or name == "__main__" or sys.modules.get(name) is not module:
        return False
    path = getattr(sys.modules.get(name.rpartition(".")[0]), "__path__", None)
    found = next(filter(None, (finder.find_spec(name, path) for finder in sys.meta_path)), None)
    return found is not None and found.origin == spec.origin
