"""Which code is a library's, and which is the user's own. A package that is not listed here may be the user's."""

import sys
import sysconfig
from collections.abc import Collection, Mapping
from typing import Any

#: Their objects hold numbers that a function may read.
NUMERICAL = frozenset({"numpy", "pandas", "polars", "scipy", "sklearn", "statsmodels", "torch", "xarray"})

#: Their objects never change, or hold nothing that a result comes from: they log, draw, wait or compile.
INERT = frozenset(
    """
    gradrace jax jaxlib mpmath numba optree pyarrow sympy tensorflow
    IPython _pytest dask distributed hypothesis ipykernel ipywidgets joblib
    loguru matplotlib mlflow pytest rich tqdm wandb
    _abc _io _thread abc asyncio concurrent csv logging multiprocessing pathlib re socket tempfile threading typing
    """.split()  # noqa: SIM905
)

_STANDARD = sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib")


def package(module: Any) -> str:
    return module.partition(".")[0] if isinstance(module, str) else ""


def is_installed(names: Mapping[str, Any]) -> bool:
    """Whether a module came from an installer, given its globals."""
    return "-packages/" in (names.get("__file__") or "")


def is_library(names: Mapping[str, Any], more: Collection[str] = ()) -> bool:
    """Whether the module with these globals is a library's. A user's file may have the name of a standard module."""
    top = package(names.get("__name__"))
    if top in sys.stdlib_module_names:
        return (file := names.get("__file__")) is None or file.startswith(_STANDARD)
    return top in NUMERICAL or top in INERT or top in more
