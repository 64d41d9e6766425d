"""Imported first, to explain a clone that hides the installed package."""

from importlib.util import find_spec
from pathlib import Path

if not find_spec("gradrace._rust"):
    raise ImportError(
        f"{Path(__file__).parent} is gradrace's source, and its Rust part is not built. "
        "Start Python in another folder to use an installed gradrace, or run `pip install -e .` in the clone."
    )
