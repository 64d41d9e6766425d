"""`rust-tuned` in loop mode beside the gradients of by_hand.c, on the same data and points.

Both are called from Python once for each point. The C has the lighter call: its pointers are made beforehand, and it
writes each gradient over the last.
"""

import platform
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import cffi
import numpy as np
from warm import POINTS, check, draw, fastest

import gradrace as gr
from gradrace.engines import _cc
from gradrace.scenarios import SCENARIOS, Workload

TURNS = 50
#: This CPU's own instructions save the C about a tenth. Arm's vectors need no flag.
FLAGS = [*_cc.FLAGS, "-Wall", "-Wextra", "-Werror", *(["-march=native"] if platform.machine() == "x86_64" else [])]

ffi: Any = cffi.FFI()
ffi.cdef("""
    double lse(int n, double *x, double *grad);
    double kmeans(int n, int k, int d, double *points, double *centroids, double *grad);
    double garch(int n, double first_variance, double *returns, double *work, double *x, double *grad);
""")
pointer = partial(ffi.from_buffer, "double[]")

#: What each function takes before the point and the gradient.
ARGUMENTS: dict[str, Callable[[Workload], tuple[Any, ...]]] = {
    "lse": lambda w: (len(w.centre),),
    "kmeans": lambda w: (len(w.data["points"]), *w.shapes["centroids"], pointer(w.data["points"])),
    "garch": lambda w: (
        len(w.data["returns"]),
        float(w.data["first_variance"]),
        pointer(w.data["returns"]),
        pointer(np.empty(2 * len(w.data["returns"]))),
    ),
}


@cache
def library() -> Any:
    with tempfile.TemporaryDirectory() as folder:
        source, path = Path(__file__).with_suffix(".c"), Path(folder, "by_hand.so")
        _cc.run([*FLAGS, "-fPIC", "-shared", source, "-o", path, "-lm"])
        return ffi.dlopen(str(path))


def eval_s(name: str, size: int) -> dict[str, float]:
    """The seconds for a gradient: "ours", and "by hand"."""
    workload = SCENARIOS[name].build(size, 0)
    points, grad = list(draw(workload, POINTS["loop"])), np.empty(len(workload.centre))
    ours, theirs = gr.compile(workload.trace()), partial(getattr(library(), name), *ARGUMENTS[name](workload))
    pointers, out = [pointer(x) for x in points], pointer(grad)
    check(f"{name} by hand", (theirs(pointers[0], out), grad), ours(points[0]))

    def run_ours() -> None:
        for x in points:
            ours(x)

    def run_theirs() -> None:
        for x in pointers:
            theirs(x, out)

    times = fastest({"ours": run_ours, "by hand": run_theirs}, TURNS)
    return {who: seconds / len(points) for who, seconds in times.items()}
