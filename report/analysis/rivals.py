"""Who is measured against whom: the engine that we tuned, its yardstick, and the outside libraries."""

TUNED = "rust-tuned"
BASELINE = "c"
#: The libraries that come closest to it. A margin over "the best library" that lacks one of these flatters us.
STRONGEST = ("casadi", "cppad", "symjit")

#: Our own engines are named for what they are written in. Listing them, and not the libraries, means that a new
#: adapter or a user's plug-in counts against us with no edit here.
_OUR_FAMILIES = ("c", "numba", "numpy", "python", "rust", "wasm")


def is_tuned(engine: str) -> bool:
    return engine == TUNED


def is_library(engine: str) -> bool:
    return engine.partition("-")[0] not in _OUR_FAMILIES
