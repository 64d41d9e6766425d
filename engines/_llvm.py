"""Importing Dr.Jit with an LLVM that it can use, and with an empty cache of kernels that ends with the process."""

import importlib
import os
import sys
import tempfile
from ctypes.util import find_library
from itertools import chain
from pathlib import Path
from typing import Any
from unittest.mock import patch

from gradrace import Unavailable

#: Dr.Jit accepts 15, Debian 12's default, which then aborts the process on a `maximum`.
LEAST = 19

_INSTALL = "brew install llvm" if sys.platform == "darwin" else f"sudo apt install libllvm{LEAST}"

_kernels = tempfile.TemporaryDirectory(prefix="gradrace-drjit-")


def library() -> str | None:
    """The user's own choice, else the system's LLVM, else that of this environment, where nox and conda put one.

    Of several it is the oldest that will do, as a later one may be newer than Dr.Jit.
    """
    names = [f"LLVM-{major}" for major in range(LEAST, LEAST + 4)]
    local = (str(path) for name in names for path in Path(sys.prefix, "lib").glob(f"lib{name}.*") if path.exists())
    found = filter(None, chain([os.environ.get("DRJIT_LIBLLVM_PATH")], map(find_library, names), local))
    # A link is resolved, since the library finds what it depends on beside its own path.
    return next((os.path.realpath(one) if os.path.isabs(one) else one for one in found), None)


def import_drjit() -> Any:
    """Dr.Jit reads both settings once, as it is first imported."""
    settings = {"DRJIT_CACHE_DIR": _kernels.name}
    if found := library():
        settings["DRJIT_LIBLLVM_PATH"] = found
    with patch.dict(os.environ, settings):
        dr = importlib.import_module("drjit")
    major = dr.detail.llvm_version()[0]
    if not dr.has_backend(dr.JitBackend.LLVM) or major < LEAST:
        loaded = f"LLVM {major}" if major > 0 else "none that it can use"
        raise Unavailable(
            f"Dr.Jit needs LLVM {LEAST} or later, and loaded {loaded}; install it with: {_INSTALL}, "
            "or name the library in DRJIT_LIBLLVM_PATH"
        )
    return dr
