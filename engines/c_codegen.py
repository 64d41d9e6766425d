"""A generator that writes each graph as straight-line C, for tcc or the machine's C compiler to build.

That removes the dispatch and the index loads of `c`, and costs a compiler run for every graph. A run of gcc
outweighs 10,000 gradients, so every choice here keeps that run short. Functions hold few ops, since a compiler's time
grows faster than a function's length. Only arithmetic is written out; the longer rules are calls into
c_engine/steps.c, which the machine's compiler builds once. The source holds nothing of the graph but whole numbers.

tcc builds the graph wherever it is installed and works, unless CC names a compiler. Its code takes up to 1.8 times as
long as that of gcc at -O0, but its total is the smaller at every size. The kernel's `settings` say which was used.
"""

import os
import tempfile
import weakref
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import cffi

from gradrace import Graph, trace
from gradrace.engines import _cc, _native, _tcc
from gradrace.engines._rules import FLAT
from gradrace.graph.ops import ARITY, CORE_OPS, DTYPES

FLAGS = ["-O0", "-pipe"]
VERSION = _cc.version(FLAGS)

OPS_PER_FUNCTION = 64
FUNCTIONS_PER_FILE = 256  # bounds the compiler's memory, and gives threads files to share
LONGEST_WRITTEN_OUT = 8  # operands of a sum or dot

#: Ops that are shorter written out than called: the value, and what each operand's adjoint gains.
_ARITHMETIC = {
    "add": ("{a}+{b}", "+=g", "+=g"),
    "sub": ("{a}-{b}", "+=g", "-=g"),
    "mul": ("{a}*{b}", "+=g*{b}", "+=g*{a}"),
}

# `ffi.dlopen` keeps a record of every library for ever, even of a closed one, so graphs are loaded without it.
ffi: Any = cffi.FFI()
ffi.cdef("""
    void *dlopen(const char *path, int flags);
    void *dlsym(void *library, const char *name);
    int dlclose(void *library);
    char *dlerror(void);
""")
_dl = ffi.dlopen(None)
_dlerror = _dl.dlerror  # looking a function up clears the error
_RUN = ffi.typeof("void (*)(void *work, long long n_points, const void *x, void *ys, void *grads)")


def setup() -> None:
    for dtype in DTYPES:
        _cc.cached_build("steps.c", dtype, shared=False)
        _takes_tcc(dtype)


def compile(graph: Graph, *, dtype: str, threads: int) -> _native.Kernel:
    return _compile(_native.validated(graph), dtype, threads, tcc=_takes_tcc(dtype))


def _takes_tcc(dtype: str) -> bool:
    return not os.environ.get("CC", "").strip() and _tcc.version() is not None and _tcc_links(dtype)


@cache
def _tcc_links(dtype: str) -> bool:
    """tcc's own linker may not know all that a newer compiler has put in the object file of steps.c."""
    try:
        _compile(trace(lambda x: x[0] / x[1], 2), dtype, 1, tcc=True)
    except (RuntimeError, OSError):
        return False
    return True


def _compile(graph: Graph, dtype: str, threads: int, *, tcc: bool) -> _native.Kernel:
    writer, steps = Writer(graph), _cc.cached_build("steps.c", dtype, shared=False)
    with tempfile.TemporaryDirectory(prefix="gradrace-") as scratch:
        sources, path = [], Path(scratch) / "graph.so"
        for k, text in enumerate(writer.files(_cc.C_TYPES[dtype])):
            sources.append(Path(scratch) / f"part{k}.c")
            sources[-1].write_text(text)
        if tcc:
            _tcc.build([*sources, steps], path)
        else:
            with ThreadPoolExecutor(threads) as pool:
                objects = list(pool.map(_object_file, sources))
            _cc.run([*FLAGS, "-shared", *objects, steps, "-o", path, "-lm"])
        library = _dl.dlopen(bytes(path), os.RTLD_NOW)
        if not library:
            raise _cc.load_error(path, os.fsdecode(ffi.string(_dlerror())), "TMPDIR")
    native_run = ffi.cast(_RUN, _dl.dlsym(library, b"run"))

    def run(work: Any, n_points: int, *arrays: Any) -> None:
        native_run(ffi.from_buffer(work), n_points, *map(ffi.from_buffer, arrays))

    weakref.finalize(run, _dl.dlclose, library)
    kernel = _native.Kernel(run, graph, writer.work_size, dtype, threads)
    kernel.settings = f"graph built by {_tcc.version() if tcc else os.path.basename(_cc.command()[0])}"
    return kernel


def _object_file(source: Path) -> Path:
    _cc.run([*FLAGS, "-fPIC", "-c", source, "-o", source.with_suffix(".o")])
    return source.with_suffix(".o")


class Writer:
    """The C for one graph. `v` holds the values, then the adjoints (also known as `d`), then the slopes."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.constants = range(graph.n_inputs, graph.results[0])
        self.work_size = 2 * graph.n_values
        self.table: list[int] = []  # the rows that steps.c reads

    def files(self, real: str) -> Iterator[str]:
        steps = [self.step(*op, y) for op, y in zip(self.graph, self.graph.results.tolist(), strict=False)]
        lines = [forward for forward, _ in steps] + [backward for _, backward in reversed(steps)]
        bodies = ["\n".join(lines[i : i + OPS_PER_FUNCTION]) for i in range(0, len(lines), OPS_PER_FUNCTION)]
        heads = [f"void chunk{i}(register real *v, register real *d)" for i in range(len(bodies))]
        functions = [
            f"{head} {{ real g = 0; (void)g, (void)v, (void)d;\n{body}\n}}"
            for head, body in zip(heads, bodies, strict=True)
        ]
        shape = f"{self.graph.n_inputs}, {self.graph.n_values}, {self.graph.outputs[0]}"
        functions.append(
            f"""
            {"".join(f"{head};" for head in heads)}
            const int table[] = {{{"".join(f"{number}," for number in self.table)} 0}};
            static chunk *const chunks[] = {{{"".join(f"chunk{i}," for i in range(len(heads)))} 0}};
            __attribute__((visibility("default")))
            void run(real *work, long long n_points, const real *x, real *ys, real *grads) {{
                run_chunks(chunks, (const int[]){{{shape}}}, work, n_points, x, ys, grads);
            }}"""
        )
        for i in range(0, len(functions), FUNCTIONS_PER_FILE):
            yield "\n".join([_declarations(real), *functions[i : i + FUNCTIONS_PER_FILE], ""])

    def step(self, op: str, args: tuple[int, ...], y: int) -> tuple[str, str]:
        """An op's line in the forward pass and in the backward pass."""
        values, slope = [f"v[{arg}]" for arg in args], self.work_size
        if op in FLAT:
            return f"v[{y}]={op}_step({values[0]});", ""
        if ARITY[op] == 1:
            self.work_size += 1
            return f"v[{y}]={op}_step({values[0]},v+{slope});", self.gains(y, args, [f"+=g*v[{slope}]"])
        if op in _ARITHMETIC:
            value, *gains = [text.format(a=values[0], b=values[1]) for text in _ARITHMETIC[op]]
            return f"v[{y}]={value};", self.gains(y, args, gains)
        if ARITY[op] == 2:
            return f"v[{y}]={op}_step({values[0]},{values[1]});", f"{op}_back(v,d,{args[0]},{args[1]},{y});"
        if op == "where":
            chosen = f"{values[0]}!=0?{args[1]}:{args[2]}"
            return f"v[{y}]=v[{chosen}];", f"d[{chosen}]+=d[{y}];"
        if op == "sum" and len(args) <= LONGEST_WRITTEN_OUT:
            return f"v[{y}]={'+'.join(values)};", self.gains(y, args, ["+=g"] * len(args))
        if op == "dot" and len(args) <= LONGEST_WRITTEN_OUT:
            left, right = values[: len(args) // 2], values[len(args) // 2 :]
            products = "+".join(f"{a}*{b}" for a, b in zip(left, right, strict=True))
            return f"v[{y}]={products};", self.gains(y, args, [f"+=g*{other}" for other in right + left])
        row = len(self.table)
        self.table += [len(args), y, slope, *args]
        self.work_size += len(args) if op == "logsumexp" else 0
        return f"{op}_step(v,table+{row});", f"{op}_back(v,d,table+{row});"

    def gains(self, y: int, args: tuple[int, ...], gains: list[str]) -> str:
        """Add to the operands' adjoints. A product is skipped if the adjoint is 0, as its slope may be NaN."""
        body = "".join(f"d[{arg}]{gain};" for arg, gain in zip(args, gains, strict=True) if arg not in self.constants)
        return f"g=d[{y}];if(g!=0){{{body}}}" if "*" in body else f"g=d[{y}];{body}"


def _declarations(real: str) -> str:
    signatures = {
        1: "real {op}_step(real, real *);",
        2: "real {op}_step(real, real); void {op}_back(const real *, real *, int, int, int);",
        None: "void {op}_step(real *, const int *); void {op}_back(const real *, real *, const int *);",
    }
    return "\n".join(
        [
            "#pragma GCC visibility push(hidden)",
            f"typedef {real} real; typedef void chunk(real *, real *); extern const int table[];",
            "void run_chunks(chunk *const *, const int *, real *, long long, const real *, real *, real *);",
            *(signatures.get(ARITY[op], "").format(op=op) for op in CORE_OPS if op not in FLAT),
            *(f"real {op}_step(real);" for op in FLAT),
        ]
    )
