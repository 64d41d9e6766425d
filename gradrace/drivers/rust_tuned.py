"""gradrace's own sparse Jacobians and Hessians, on the engine `rust-tuned`, called as a user calls them.

Each result is a new scipy array, and a Hessian has both triangles.
"""

from collections.abc import Iterator
from typing import Any

import gradrace as gr
from gradrace.drivers.model import Entries, Form, Model, warm_up
from gradrace.engines import rust_tuned

VERSION = rust_tuned.VERSION


def setup() -> None:
    warm_up(forms)


def forms(model: Model, *, dtype: str, threads: int) -> Iterator[Form]:
    f = gr.compile(model.graph, "rust-tuned", dtype, threads)
    weights = None if model.weights is None else model.weights.astype(dtype)
    yield Form((lambda x: f.sparse_hessian(x, weights=weights)) if model.hessian else f.sparse_jacobian, _entries)


def _entries(matrix: Any) -> Entries:
    listed = matrix.tocoo()
    return Entries(listed.row, listed.col, listed.data)
